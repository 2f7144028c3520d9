"""Times QLoRA beside our bf16 LoRA and peft with bitsandbytes, and generation from nf4."""

import argparse
import re
import sys
from pathlib import Path
from statistics import median

import torch
import transformers
from presets import WARM_UP_STEPS
from program import PROGRAM, Options
from run import (
    PYTORCH_ENVIRONMENT,
    describe_machine,
    positive,
    print_heading,
    print_row,
    run,
    scratch,
    time_peer,
    time_trainer,
    with_range,
)

# SmolLM2-360M.
SHAPE = {"hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 32}
SHAPE |= {"num_attention_heads": 15, "num_key_value_heads": 5, "vocab_size": 49152}
RANK, TIMED_STEPS = 16, 3


def save_random_model(folder: Path) -> None:
    config = transformers.LlamaConfig(**SHAPE, tie_word_embeddings=True)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(
        folder
    )


def generation_speed(model: Path, frozen_dtype: str) -> float:
    flags = ["--prompt=Once upon a time", "--tokens=64", "--temperature=0", "--ignore-end"]
    options = {
        "data.tokenizer": "bytes",
        "precision.frozen_dtype": frozen_dtype,
        "log.level": "info",
    }
    log = run(PROGRAM, "generate", model, *flags, options | {"backend": "cpu"}).output
    times = re.search(r"and (\d+) more took ([\d.]+) s", log)
    if times is None:
        sys.exit(f"bench: trainer did not log its times:\n{log}")
    return int(times[1]) / float(times[2])


def print_speeds(speeds: dict[str, list[float]], peaks: dict[str, float]) -> None:
    ours = next(iter(speeds.values()))
    for name, theirs in speeds.items():
        ratios = [mine / its for mine, its in zip(ours, theirs, strict=True)]
        peak = [f"{peaks[name]:.2f}"] if peaks else []
        print_row(
            name, f"{median(theirs):.1f}", with_range(ratios) if theirs is not ours else "", *peak
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench qlora", description=__doc__)
    parser.add_argument(
        "--batch", type=positive, nargs=2, default=[2, 512], metavar=("SEQUENCES", "TOKENS")
    )
    parser.add_argument("--rounds", type=positive, default=3)
    arguments = parser.parse_args()
    sequences, tokens = arguments.batch
    print(f"{describe_machine()}; SmolLM2-360M's shape, with {sequences} × {tokens} tokens a step")
    with scratch() as model:
        save_random_model(model)
        job: Options = {
            "run.init_from": model,
            "backend": "cpu",
            "ckpt": "none",
            "optimizer.lr": 1e-4,
        }
        job |= {
            "data.train": "synthetic",
            "data.batch_size": sequences,
            "data.sequence_length": tokens,
        }
        job |= {"transform.lora.rank": RANK, "run.steps": WARM_UP_STEPS + TIMED_STEPS}
        peer = [
            Path(__file__).with_name("qlora_peer.py"),
            model,
            RANK,
            sequences,
            tokens,
            TIMED_STEPS,
        ]
        rounds = [
            {
                "`trainer`, nf4": time_trainer(job | {"precision.frozen_dtype": "nf4"}),
                "`trainer`, bf16": time_trainer(job),
                "`peft` with `bitsandbytes`": time_peer(*peer, env=PYTORCH_ENVIRONMENT),
            }
            for _ in range(arguments.rounds)
        ]
        print_heading("LoRA in", "Tokens/s", "QLoRA over it (range)", "Peak GB")
        print_speeds(
            {name: [each[name].tokens_per_second for each in rounds] for name in rounds[0]},
            {name: max(each[name].peak_gigabytes for each in rounds) for name in rounds[0]},
        )
        speeds: dict[str, list[float]] = {name: [] for name in ("nf4", "int8", "bf16")}
        for _ in range(arguments.rounds):
            for name, so_far in speeds.items():
                so_far.append(generation_speed(model, name))
        print_heading("Generating from", "Tokens/s", "nf4 over it (range)")
        print_speeds(speeds, {})


if __name__ == "__main__":
    main()
