"""Times the same training step in PyTorch, with its fused attention and fused AdamW."""

import argparse
import dataclasses
import statistics
import time

import torch
from presets import PRESETS, WARM_UP_STEPS, Preset
from torch import Tensor, distributed, nn
from torch.nn import functional


def make_norm(preset: Preset) -> nn.Module:
    return (
        nn.RMSNorm(preset.width) if preset.llama else nn.LayerNorm(preset.width, bias=preset.biases)
    )


def rotate(heads: Tensor, rotation: Tensor) -> Tensor:
    (low, high), (cosine, sine) = heads.chunk(2, -1), rotation
    halves = low * cosine - high * sine, high * cosine + low * sine
    return torch.cat([half.to(heads.dtype) for half in halves], -1)


class Layer(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset = preset
        self.head_counts = [preset.heads, preset.kv_heads, preset.kv_heads]
        width, bias = preset.width, preset.biases and not preset.llama
        self.attention_norm, self.mlp_norm = make_norm(preset), make_norm(preset)
        self.qkv = nn.Linear(width, sum(self.head_counts) * preset.head_dim, bias)
        self.attention_output = nn.Linear(width, width, bias)
        self.mlp_input = nn.Linear(width, preset.mlp_width * (2 if preset.llama else 1), bias)
        self.mlp_output = nn.Linear(preset.mlp_width, width, bias)

    def attend(self, normed: Tensor, rotation: Tensor) -> Tensor:
        heads = self.qkv(normed).unflatten(-1, (-1, self.preset.head_dim))
        # Transposing last saves a copy in each direction.
        queries, keys, values = heads.split(self.head_counts, 2)
        if self.preset.llama:
            queries, keys = rotate(queries, rotation), rotate(keys, rotation)
        queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
        grouped = self.preset.kv_heads != self.preset.heads
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=True, enable_gqa=grouped
        )
        return mixed.transpose(1, 2).flatten(2)

    def activate(self, hidden: Tensor) -> Tensor:
        if not self.preset.llama:
            return functional.gelu(hidden, approximate="tanh")
        gate, value = hidden.chunk(2, -1)
        return functional.silu(gate) * value

    def forward(self, stream: Tensor, rotation: Tensor) -> Tensor:
        stream = stream + self.attention_output(self.attend(self.attention_norm(stream), rotation))
        return stream + self.mlp_output(self.activate(self.mlp_input(self.mlp_norm(stream))))


class Decoder(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.02 * torch.randn(preset.vocabulary, preset.width))
        learned = nn.Parameter(0.02 * torch.randn(preset.tokens, preset.width))
        self.positions = None if preset.llama else learned
        self.layers = nn.ModuleList([Layer(preset) for _ in range(preset.layers)])
        self.norm = make_norm(preset)
        frequencies = 10000 ** (torch.arange(0, preset.head_dim, 2) / -preset.head_dim)
        angles = torch.arange(preset.tokens).outer(frequencies).unsqueeze(1)
        self.register_buffer("rotation", torch.stack([angles.cos(), angles.sin()]))

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        stream = functional.embedding(tokens, self.embedding)
        if self.positions is not None:
            stream = stream + self.positions
        for layer in self.layers:
            stream = layer(stream, self.rotation)
        logits = self.norm(stream).flatten(0, 1) @ self.embedding.T
        return functional.cross_entropy(logits, targets.flatten())


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def train_step(
    model: nn.Module, optimizers: list[torch.optim.Optimizer], batch: Tensor, bf16: bool
) -> None:
    with torch.autocast(batch.device.type, torch.bfloat16, enabled=bf16):
        loss = model(*batch)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def use_int8_matmuls(model: nn.Module) -> None:
    """torchao's recipe, which leaves the head alone."""
    from torchao.prototype.quantized_training import Int8MixedPrecisionTrainingConfig
    from torchao.quantization import quantize_

    quantize_(model, Int8MixedPrecisionTrainingConfig(module_swap=True))


def median_step_seconds(
    preset: Preset, steps: int, bf16: bool, compiled: bool, int8: bool
) -> float:
    model: nn.Module = Decoder(preset)
    if int8:
        use_int8_matmuls(model)
    if distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, broadcast_buffers=False
        )
    if compiled:
        model.compile()
    optimizer = make_optimizer(model)
    seconds = []
    for _ in range(WARM_UP_STEPS + steps):
        batch = torch.randint(preset.vocabulary, (2, preset.rows, preset.tokens))
        start = time.perf_counter()
        train_step(model, [optimizer], batch, bf16)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch", type=int, nargs=2, metavar=("ROWS", "TOKENS"))
    parser.add_argument("--ddp", nargs=3, metavar=("STORE_FILE", "RANK", "WORKERS"), help="on Gloo")
    arguments = parser.parse_args()
    if arguments.ddp:
        file, rank, workers = arguments.ddp
        distributed.init_process_group(
            "gloo", f"file://{file}", rank=int(rank), world_size=int(workers)
        )
    preset = PRESETS[arguments.preset]
    if arguments.batch:
        preset = dataclasses.replace(preset, rows=arguments.batch[0], tokens=arguments.batch[1])
    seconds = median_step_seconds(
        preset, arguments.steps, arguments.bf16, arguments.compile, arguments.int8
    )
    print(f"median {preset.rows * preset.tokens / seconds:.1f} tok/s")
    if arguments.ddp:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
