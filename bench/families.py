"""Trains each family of models, at about 100M parameters, in trainer and in `transformers`."""

import argparse
import re
from pathlib import Path
from statistics import median
from typing import Any

import transformers
from presets import WARM_UP_STEPS
from program import REPOSITORY, Options
from run import (
    PYTORCH_ENVIRONMENT,
    describe_machine,
    measure_product,
    positive,
    print_heading,
    print_row,
    scratch,
    time_peer,
    time_trainer,
    train,
    with_range,
)

SEQUENCES, TOKENS, TIMED_STEPS = 1, 1024, 3
SIZES = {
    "num_hidden_layers": 12,
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "intermediate_size": 2048,
    "vocab_size": 32000,
    "tie_word_embeddings": True,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
WINDOW = {"sliding_window": 512}
HEADS = {"head_dim": 64}
GEMMA = WINDOW | HEADS | {"query_pre_attn_scalar": 64}
QWEN_WINDOW = WINDOW | {"use_sliding_window": True, "max_window_layers": 6}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
FAMILIES: dict[str, dict[str, Any]] = {
    "gemma2": GEMMA,
    "gemma3_text": GEMMA,
    "phi3": {"partial_rotary_factor": 0.75},
    "olmo2": {},
    "olmo3": WINDOW,
    "smollm3": {},
    "granite": {"embedding_multiplier": 12, "residual_multiplier": 0.22, "logits_scaling": 8},
    "mistral": WINDOW,
    "ministral": WINDOW | HEADS | {"layer_types": ["full_attention", "sliding_attention"] * 6},
    "qwen2": QWEN_WINDOW,
    "qwen3": HEADS | {"rope_parameters": YARN},
    "qwen3_5_text": {
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 4,
    },
}


def save_model(family: str, folder: Path) -> int:
    """Returns the number of its parameters."""
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    return int(model.num_parameters())


def job(dtype: str, sequences: int, tokens: int) -> Options:
    return {
        "backend": "cpu",
        "ckpt": "none",
        "precision.dtype": dtype,
        "run.steps": WARM_UP_STEPS + TIMED_STEPS,
        "data.train": "synthetic",
        "data.batch_size": sequences,
        "data.sequence_length": tokens,
        "optimizer.lr": 1e-4,
    }


def time_transformers(folder: Path, dtype: str, mode: str) -> float:
    flags = [f"--steps={TIMED_STEPS}", "--batch", str(SEQUENCES), str(TOKENS)]
    flags += ["--bf16"] * (dtype == "bf16") + ["--compile"] * (mode == "compiled")
    peer = REPOSITORY / "bench/family_peer.py"
    return time_peer(peer, folder, *flags, env=PYTORCH_ENVIRONMENT).tokens_per_second


def compare(family: str, dtype: str, modes: list[str], rounds: int) -> None:
    ours: list[float] = []
    theirs: dict[str, list[float]] = {mode: [] for mode in modes}
    with scratch() as folder:
        parameters = save_model(family, folder)
        for _ in range(rounds):
            options = job(dtype, SEQUENCES, TOKENS) | {"run.init_from": folder}
            ours.append(time_trainer(options).tokens_per_second)
            for mode, speeds in theirs.items():
                speeds.append(time_transformers(folder, dtype, mode))
    best = max(theirs.values(), key=median)
    print_row(
        family,
        f"{parameters / 1e6:.0f}M",
        *(f"{median(speeds):,.0f}" for speeds in (ours, *theirs.values())),
        with_range([mine / peer for mine, peer in zip(ours, best, strict=True)]),
    )


def attention_milliseconds(dtype: str, window: Options) -> float:
    """In one step of one layer, forward and backward, by the backend's own timers."""
    layer: Options = {"model.arch": "llama", "model.layers": 1, "model.width": 768}
    layer |= {"model.heads": 12, "model.kv_heads": 4, "backend.time_ops": TIMED_STEPS}
    _, usage = train(job(dtype, 1, 8192) | layer | window)
    times = re.findall(r"^  attention(?: backward)? +\d+ +([\d.]+)", usage.output, re.MULTILINE)
    return sum(map(float, times))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench families", description=__doc__)
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--dtype", choices=["fp32", "bf16"], help="by default the faster one")
    parser.add_argument("--rounds", type=positive, default=1, help="turns for each side")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    dtype = arguments.dtype or ("bf16" if measure_product("bf16") else "fp32")
    modes = ["eager"] if arguments.eager_only else ["eager", "compiled"]
    print(f"{describe_machine()}, in {dtype}, {SEQUENCES} × {TOKENS} tokens")
    print_heading("Family", "Parameters", "Tokens/s", *modes, "Ratio (range)")
    for family in arguments.families:
        compare(family, dtype, modes, arguments.rounds)

    print_heading("Attention at 8192 tokens, ms", "With a window of 512", "Share")
    whole = attention_milliseconds(dtype, {})
    windowed = attention_milliseconds(dtype, {"model.sliding_window": 512})
    print_row(f"{whole:.0f}", f"{windowed:.0f}", f"{windowed / whole:.2f}")


if __name__ == "__main__":
    main()
