"""What default logging costs `tiny`, and how close the memory plan comes to the measured peak."""

import argparse
import json

from presets import PRESETS
from program import PROGRAM
from run import (
    describe_machine,
    positive,
    print_heading,
    print_row,
    run,
    scratch,
    synthetic,
    time_trainer,
    train,
    with_range,
)

QUIET = ["--log.tensorboard=false", "--log.level=error", "--log.every=1000000"]
PLANS = [
    ("small", []),
    ("small", ["--ckpt=none", "--model.recompute=layer"]),
    ("gpt2", []),
    ("gpt2", ["--ckpt=none"]),
    ("gpt2", ["--transform.lora.rank=8", "--transform.lora.targets=*"]),
]


def tiny_speed(overrides: list[str]) -> float:
    return time_trainer(synthetic(PRESETS["tiny"]), *overrides).tokens_per_second


def logging_share() -> float:
    """Of a step, by the profiler: steadier than two speeds, and too high if anything."""
    with scratch() as folder:
        flags = ["--data.train=synthetic", "--ckpt=none", "--run.steps=110", "--profile.steps=100"]
        run(PROGRAM, f"--run.dir={folder}", *flags)
        spans = json.loads(next(folder.glob("profile/*.json")).read_text())["traceEvents"]
    log, step = (
        sum(span["dur"] for span in spans if span["name"] == name) for name in ("log", "step")
    )
    return float(log / step)


def compare_plan(preset: str, overrides: list[str]) -> list[str]:
    flags = [f"--model.preset={preset}", "--data.train=synthetic", "--run.steps=3", *overrides]
    found, usage = train(*flags)
    plan = next(one["planned_bytes"] for one in found["memory"] if "planned_bytes" in one) / 1e9
    peak = usage.peak_bytes / 1e9
    return [" ".join([preset, *overrides]), f"{plan:.2f}", f"{peak:.2f}", f"{plan / peak - 1:+.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench observers", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=31)
    arguments = parser.parse_args()
    print(describe_machine())
    print_heading("Run", "Planned GB", "Peak GB", "Error")
    for preset, overrides in PLANS:
        print_row(*compare_plan(preset, overrides))
    print(f"\nAll logging takes {logging_share():.2%} of a step of tiny.")
    losses = [1 - tiny_speed([]) / tiny_speed(QUIET) for _ in range(arguments.rounds)]
    print(f"Against a quiet run: {with_range(losses, '.1%')}.")


if __name__ == "__main__":
    main()
