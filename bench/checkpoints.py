"""Times checkpoints of 0.5 GB beside Orbax, PyTorch and a plain write, and the local tier."""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean, median
from typing import Any

from presets import WARM_UP_STEPS
from run import BUILD, ROOT, describe_machine, positive, run

LAYERS = 6
MODEL = {"model.preset": "gpt2", "model.layers": LAYERS, "model.vocab_size": 256}
PEERS = {"orbax": "orbax", "torch": "torch", "disk": "torch"}
LOCAL_TIERS = {"orbax": "emergency", "mdl": "mdl-emergency"}
FIGURES = ["stall", "durable", "restore"]
Events = list[dict[str, Any]]
Table = dict[str, dict[str, list[float]]]


def flags(options: dict[str, Any]) -> list[str]:
    return [f"--{key}={value}" for key, value in options.items()]


def train(folder: Path, options: dict[str, Any]) -> Events:
    options = {"backend": "cpu", "data.train": "synthetic", "run.dir": folder} | options
    run([BUILD / "bin/trainer", *flags(options)], {})
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def field(events: Events, event: str, name: str) -> list[float]:
    return [line[name] for line in events if line["event"] == event]


def added_seconds(events: Events, every: int, affected: int) -> tuple[float, float]:
    """What a save adds to the `affected` steps after it, and the time of the other steps.

    Both come from one run, since the speed of a machine drifts from one to the next.
    """
    ends = dict(zip(field(events, "step", "step"), field(events, "step", "time"), strict=True))
    seconds = {step: ends[step] - ends[step - 1] for step in ends if step > WARM_UP_STEPS}
    after_a_save = [step for step in seconds if step > every and (step - 1) % every < affected]
    quiet = mean(seconds[step] for step in seconds if step not in after_a_save)
    return affected * (mean(seconds[step] for step in after_a_save) - quiet), quiet


def time_peers(peer: Path, scratch: Path, table: Table) -> None:
    line = r"^(.+): [\d.]+ GB, stall ([\d.]+) s, durable ([\d.]+) s, warm restore ([\d.]+) s"
    for library, environment in PEERS.items():
        python = ROOT / ".env" / environment / "bin/python"
        text, _ = run([python, peer, library, scratch / library, str(LAYERS)], {})
        for name, *seconds in re.findall(line, text, re.MULTILINE):
            for figure, value in zip(FIGURES, seconds, strict=True):
                table[name][figure].append(float(value))


def time_ours(name: str, scratch: Path, table: Table) -> None:
    """Like the peers', each figure of a save is the best of three."""
    every = 5
    job = MODEL | {
        "ckpt": name,
        "data.batch_size": 2,
        "checkpoint.every": every,
        "checkpoint.keep": 1,
    }
    last_save = 3 * every
    events = train(scratch / "run", job | {"run.steps": last_save + 4, "checkpoint.final": False})
    ours = table[f"{name}, during training"]
    ours["stall"].append(min(field(events, "checkpoint", "stall_seconds")))
    ours["durable"].append(min(field(events, "checkpoint", "durable_seconds")))
    ours["added"].append(added_seconds(events, every, affected=2)[0])
    for _ in range(3):
        events = train(
            scratch / "run", job | {"run.steps": last_save + 1, "checkpoint.final": False}
        )
    ours["restore"].append(min(field(events, "restore", "seconds")))

    alone = MODEL | {"ckpt": name, "backend": "cpu", "run.dir": scratch / "alone"}
    (tier,) = json.loads(
        run([BUILD / "bin/trainer", "ckpt", "bench", "--json", *flags(alone)], {})[0]
    )
    for figure in FIGURES:
        table[f"{name}, ckpt bench"][figure].append(tier[f"{figure}_seconds"])
    table[f"{name}, not in the page cache"]["restore"].append(tier["cold_restore_seconds"])


def print_table(table: Table) -> None:
    print("| Seconds | Stall | Until durable | Restore | Added to the run |\n|---|---|---|---|---|")
    for name, figures in table.items():
        cells = [
            f"{median(values):.4f} ({min(values):.4f} to {max(values):.4f})" if any(values) else ""
            for values in (figures[figure] for figure in [*FIGURES, "added"])
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def time_local_tier(name: str, scratch: Path, saves: int) -> None:
    every = 10
    job = {"model.preset": "small", "ckpt": name, "checkpoint.local_every": every}
    events = train(
        scratch / "local", job | {"run.steps": every * saves + 5, "checkpoint.final": False}
    )
    added, step = added_seconds(events, every, affected=1)
    work = median(field(events, "checkpoint", "cpu_seconds"))
    stall = median(field(events, "checkpoint", "stall_seconds"))
    print(
        f"\nsmall, saved by {name} every {every} steps of {step:.3f} s: "
        f"a save adds {added:.3f} s, or {added / (every * step + added):.1%} of the time "
        f"(stall {stall:.4f} s, one core for {work:.3f} s)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench checkpoints", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--local-saves", type=positive, default=15)
    parser.add_argument("--dir", type=Path, help="a folder on the disk to time")
    parser.add_argument(
        "--peer",
        type=Path,
        default=ROOT / "bench/checkpoint_peers.py",
        help="another script with the arguments and the output of this one",
    )
    arguments = parser.parse_args()
    print(describe_machine())
    table: Table = defaultdict(lambda: defaultdict(list))
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory(dir=arguments.dir or ROOT / "build") as scratch:
            time_peers(arguments.peer, Path(scratch), table)
        for name in LOCAL_TIERS:
            with tempfile.TemporaryDirectory(dir=arguments.dir or ROOT / "build") as scratch:
                time_ours(name, Path(scratch), table)
    print_table(table)
    for name in LOCAL_TIERS.values():
        with tempfile.TemporaryDirectory(dir=arguments.dir or ROOT / "build") as scratch:
            time_local_tier(name, Path(scratch), arguments.local_saves)


if __name__ == "__main__":
    main()
