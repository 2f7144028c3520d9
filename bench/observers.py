"""What default logging costs `tiny`, and how close the memory plan comes to the measured peak."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

from presets import PRESETS
from run import BUILD, describe_machine, positive, run, step_speed, train

PROGRAM = BUILD / "bin/trainer"
QUIET = ["--log.tensorboard=false", "--log.level=error", "--log.every=1000000"]
PLANS = [
    ("small", []),
    ("small", ["--ckpt=none", "--model.recompute=layer"]),
    ("gpt2", []),
    ("gpt2", ["--ckpt=none"]),
    ("gpt2", ["--transform.lora.rank=8", "--transform.lora.targets=*"]),
]


def tiny_speed(overrides: list[str]) -> float:
    preset = PRESETS["tiny"]
    return step_speed(train(PROGRAM, preset, {"run.steps": preset.timed_steps}, overrides)[0])


def logging_share() -> float:
    """Of a step, by the profiler: steadier than two speeds, and too high if anything."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--data.train=synthetic", "--ckpt=none", "--run.steps=110", "--profile.steps=100"]
        run([PROGRAM, f"--run.dir={folder}", *flags], {})
        spans = json.loads(next(Path(folder).glob("profile/*.json")).read_text())["traceEvents"]
    log, step = (
        sum(span["dur"] for span in spans if span["name"] == name) for name in ("log", "step")
    )
    return float(log / step)


def compare_plan(preset: str, overrides: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        flags = [f"--model.preset={preset}", "--data.train=synthetic", "--run.steps=3", *overrides]
        _, peak = run([PROGRAM, f"--run.dir={folder}", *flags], {})
        events = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        plan = next(event["planned_bytes"] for event in events if "planned_bytes" in event) / 1e9
    return [" ".join([preset, *overrides]), f"{plan:.2f}", f"{peak:.2f}", f"{plan / peak - 1:+.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench observers", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=31)
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n\n| Run | Planned GB | Peak GB | Error |\n|---|---|---|---|")
    for preset, overrides in PLANS:
        print(f"| {' | '.join(compare_plan(preset, overrides))} |", flush=True)
    print(f"\nAll logging takes {logging_share():.2%} of a step of tiny.")
    losses = [1 - tiny_speed([]) / tiny_speed(QUIET) for _ in range(arguments.rounds)]
    print(f"Against a quiet run: {median(losses):.1%} ({min(losses):.1%} to {max(losses):.1%}).")


if __name__ == "__main__":
    main()
