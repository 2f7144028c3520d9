"""nanoGPT's recipe for a CPU in PyTorch, on bytes, with one evaluation of the last tenth."""

import argparse
import dataclasses
import math
from pathlib import Path

import torch
from presets import PRESETS
from pytorch_peer import Decoder, train_step
from torch import Tensor, nn

PRESET = dataclasses.replace(PRESETS["tiny"], biases=False)
STEPS, WARM_UP, PEAK = 2000, 100, 1e-3
NO_TARGET = -100


def make_model() -> Decoder:
    model = Decoder(PRESET)
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            depth = 2 * PRESET.layers if name.endswith("_output") else 1
            nn.init.normal_(module.weight, std=0.02 / math.sqrt(depth))
    return model


def share_of_peak(step: int) -> float:
    if step < WARM_UP:
        return (step + 1) / (WARM_UP + 1)
    return 0.55 + 0.45 * math.cos(math.pi * (step - WARM_UP) / (STEPS - WARM_UP))


def train(model: nn.Module, text: Tensor) -> None:
    groups = [
        {"params": [one for one in model.parameters() if one.dim() == rank], "weight_decay": decay}
        for rank, decay in [(2, 0.1), (1, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, PEAK, betas=(0.9, 0.99), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)
    windows = text.unfold(0, PRESET.tokens + 1, 1)
    for _ in range(STEPS):
        rows = windows[torch.randint(len(windows), (PRESET.rows,))]
        train_step(model, [optimizer], torch.stack([rows[:, :-1], rows[:, 1:]]), bf16=False)
        scheduler.step()


def evaluate(model: nn.Module, text: Tensor) -> float:
    padding = (0, -(len(text) - 1) % PRESET.tokens)
    tokens = nn.functional.pad(text[:-1], padding).view(-1, PRESET.tokens)
    targets = nn.functional.pad(text[1:], padding, value=NO_TARGET).view(-1, PRESET.tokens)
    total = 0.0
    for inputs, answers in zip(tokens.split(32), targets.split(32), strict=True):
        total += float(model.forward(inputs, answers) * (answers != NO_TARGET).sum())
    return total / (len(text) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="the training step")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    text = torch.frombuffer(bytearray(arguments.text.read_bytes()), dtype=torch.uint8).long()
    split = len(text) - len(text) // 10
    model = make_model()
    if arguments.compile:
        model.compile()
    train(model, text[:split])
    with torch.no_grad():
        print(f"evaluation loss {evaluate(model, text[split:])}")


if __name__ == "__main__":
    main()
