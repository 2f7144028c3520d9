"""The decoder's presets, with their default batches on a CPU, and the shapes timed on a GPU."""

from dataclasses import dataclass, replace
from typing import TypeVar


@dataclass(frozen=True)
class Preset:
    llama: bool
    layers: int
    width: int
    heads: int
    kv_heads: int
    mlp_width: int
    vocabulary: int
    rows: int
    tokens: int
    timed_steps: int
    # Llama never has any.
    biases: bool = True

    @property
    def head_dim(self) -> int:
        return self.width // self.heads

    @property
    def flops_per_token(self) -> int:
        """In matrix products, forward and backward; of attention only the causal half counts."""
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        mlp = (3 if self.llama else 2) * self.mlp_width
        return 6 * self.width * (self.layers * (attention + mlp + self.tokens) + self.vocabulary)


PRESETS = {
    "tiny": Preset(False, 4, 128, 4, 4, 512, 256, rows=12, tokens=64, timed_steps=150),
    "small": Preset(True, 6, 384, 6, 2, 1024, 8192, rows=8, tokens=256, timed_steps=7),
    "gpt2": Preset(False, 12, 768, 12, 12, 3072, 50257, rows=4, tokens=256, timed_steps=3),
}
WARM_UP_STEPS = 2

GPU_SHAPES = {
    "tiny": replace(PRESETS["tiny"], timed_steps=4500),
    "small": replace(PRESETS["small"], timed_steps=1800),
    "gpt2": replace(PRESETS["gpt2"], rows=32, tokens=1024, timed_steps=45),
    # Qwen2.5-0.5B, without the bias of its queries, keys and values.
    "qwen": Preset(True, 24, 896, 14, 2, 4864, 151936, rows=16, tokens=1024, timed_steps=45),
}
# Llama 3.2 1B; and a quarter of Llama 3 8B's layers and vocabulary, so that it trains on one GPU.
GPU_SHAPES["fp8-1b"] = Preset(
    True, 16, 2048, 32, 8, 8192, 128256, rows=8, tokens=2048, timed_steps=18
)
GPU_SHAPES["fp8-8b"] = Preset(
    True, 8, 4096, 32, 8, 14336, 32064, rows=8, tokens=2048, timed_steps=18
)
GPU_SHAPES["muon"] = GPU_SHAPES["gpt2"]


@dataclass(frozen=True)
class Qwen3:
    """A model of Qwen3's form, and how it is tuned with LoRA."""

    layers: int
    width: int
    heads: int
    mlp_width: int
    is_tied: bool
    timed_steps: int
    kv_heads: int = 8
    head_dim: int = 128
    vocabulary: int = 151936
    rank: int = 16
    micro_batches: int = 4
    # Of a micro-batch.
    rows: int = 2
    tokens: int = 2048

    @property
    def document_tokens(self) -> int:
        """All are equally long, so that a peer needs neither padding nor a mask for them."""
        return self.tokens // 2


LORA_SHAPES = {
    "lora-0.6b": Qwen3(28, 1024, 16, 3072, is_tied=True, timed_steps=27),
    "lora-8b": Qwen3(36, 4096, 32, 12288, is_tied=False, timed_steps=9),
}

Shape = TypeVar("Shape", Preset, Qwen3)


def miniature(shape: Shape) -> Shape:
    """The same form, small enough to try a benchmark's code with no GPU."""
    shape = replace(shape, layers=1, width=32, heads=2, kv_heads=2, mlp_width=32)
    return replace(shape, vocabulary=300, rows=2, tokens=16, timed_steps=18)
