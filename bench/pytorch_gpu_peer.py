"""Times the training step of pytorch_peer.py on a GPU, in bf16."""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Callable, Iterable

import torch
from presets import GPU_SHAPES, miniature
from pytorch_peer import Decoder, make_optimizer, train_step

WARM_UP_SAMPLES = 2
SAMPLES = 9


def parse_arguments(description: str | None, shapes: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shape", choices=list(shapes))
    parser.add_argument("mode", nargs="?", default="eager", help="or a mode of torch.compile")
    parser.add_argument(
        "--miniature",
        action="store_const",
        dest="device",
        const="cpu",
        default="cuda",
        help="try the code on the CPU, with a very small model",
    )
    return parser.parse_args()


def print_speed(step: Callable[[], None], tokens: int, steps_in_a_sample: int, device: str) -> None:
    seconds = []
    for sample in range(WARM_UP_SAMPLES + SAMPLES):
        if sample == WARM_UP_SAMPLES and device == "cuda":
            torch.cuda.reset_peak_memory_stats()  # What compiling took does not count.
        start = time.perf_counter()
        for _ in range(steps_in_a_sample):
            step()
        torch.get_device_module(device).synchronize()
        seconds.append((time.perf_counter() - start) / steps_in_a_sample)
    speed = tokens / statistics.median(seconds[WARM_UP_SAMPLES:])
    reserved = torch.cuda.max_memory_reserved() if device == "cuda" else 0
    print(f"{speed:.0f} tok/s reserved {reserved / 2**30:.2f} GiB")


def muon_with_adamw(model: Decoder) -> list[torch.optim.Optimizer]:
    matrices = {weight for weight in model.layers.parameters() if weight.dim() == 2}
    others = [weight for weight in model.parameters() if weight not in matrices]
    return [torch.optim.Muon(list(matrices), lr=1e-4), torch.optim.AdamW(others, 1e-4, fused=True)]


def main() -> None:
    arguments = parse_arguments(__doc__, GPU_SHAPES)
    device, preset = arguments.device, GPU_SHAPES[arguments.shape]
    preset = miniature(preset) if device == "cpu" else preset
    # Matmuls with an unaligned vocabulary are several times slower.
    preset = dataclasses.replace(preset, vocabulary=-(-preset.vocabulary // 64) * 64)
    with torch.device(device):
        model = Decoder(preset)
    optimizers = muon_with_adamw(model) if arguments.shape == "muon" else [make_optimizer(model)]
    forward = model if arguments.mode == "eager" else torch.compile(model, mode=arguments.mode)

    def step() -> None:
        batch = torch.randint(preset.vocabulary, (2, preset.rows, preset.tokens), device=device)
        train_step(forward, optimizers, batch, bf16=True)

    print_speed(step, preset.rows * preset.tokens, 5, device)


if __name__ == "__main__":
    main()
