"""The jobs that are timed on a GPU, and audited without one."""

import json
import random
from pathlib import Path

from presets import GPU_SHAPES, LORA_SHAPES, Preset, Qwen3, miniature
from program import Options
from run import synthetic

WARM_UP_STEPS = 5
# An event is written a step late, except the last, which therefore comes early.
CLOSING_STEPS = 2
# In the order of their importance.
JOBS = ["gpt2", "qwen", "lora-0.6b", "lora-8b", "muon", "tiny", "small"]
# These are timed against themselves in bf16.
FP8_JOBS = ["fp8-8b", "fp8-1b"]


def of_any_shape(shape: Preset | Qwen3) -> Options:
    return {
        "ckpt": "none",
        "precision.dtype": "bf16",
        "run.steps": WARM_UP_STEPS + shape.timed_steps + CLOSING_STEPS,
        "optimizer.lr": 1e-4,
        "data.sequence_length": shape.tokens,
        "data.micro_batch_size": shape.rows,  # As in PyTorch, or memory would not compare.
        "model.layers": shape.layers,
        "model.width": shape.width,
        "model.heads": shape.heads,
        "model.kv_heads": shape.kv_heads,
        "model.mlp_width": shape.mlp_width,
        "model.vocab_size": shape.vocabulary,
    }


def lora_job(shape: Qwen3, folder: Path) -> Options:
    dice, examples = random.Random(0), folder / "examples.jsonl"
    with examples.open("w") as file:
        for _ in range(64):
            # The tokenizer is that of bytes. The time of a step does not depend on the ids.
            ids = dice.choices(range(256), k=shape.document_tokens + 1)
            print(json.dumps({"input_ids": ids}), file=file)
    return of_any_shape(shape) | {
        "model.arch": "llama",
        "model.head_dim": shape.head_dim,
        "model.qk_norm": True,
        "model.tie_embeddings": shape.is_tied,
        "transform.lora.rank": shape.rank,
        "precision.frozen_dtype": "bf16",
        "data.train": examples,
        "data.eval_fraction": 0,
        "data.packing": True,
        "data.batch_size": shape.micro_batches * shape.rows,
    }


def job_named(name: str, folder: Path, is_miniature: bool = False) -> Options:
    """Its data, if it needs any, goes into the folder."""
    if name in LORA_SHAPES:
        return lora_job(miniature(LORA_SHAPES[name]) if is_miniature else LORA_SHAPES[name], folder)
    shape = miniature(GPU_SHAPES[name]) if is_miniature else GPU_SHAPES[name]
    job = (
        synthetic(shape) | of_any_shape(shape) | {"model.arch": "llama" if shape.llama else "gpt2"}
    )
    if name in FP8_JOBS:
        return job | {"precision.matmul": "fp8"}
    return job | ({"optimizer.name": "muon"} if name == "muon" else {})
