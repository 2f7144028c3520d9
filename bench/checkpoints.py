"""Times checkpoints of 0.5 GB beside Orbax, PyTorch and a plain write, and the local tier."""

import argparse
import re
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

from presets import WARM_UP_STEPS
from program import BUILD, PROGRAM, REPOSITORY, Options, RunFolder, json_from
from run import describe_machine, positive, print_heading, print_row, run, scratch, with_range

LAYERS = 6
MODEL = {"model.preset": "gpt2", "model.layers": LAYERS, "model.vocab_size": 256}
PEERS = {"orbax": "orbax", "torch": "torch", "disk": "torch"}
LOCAL_TIERS = {"orbax": "emergency", "mdl": "mdl-emergency"}
FIGURES = ["stall", "durable", "restore"]
Table = dict[str, dict[str, list[float]]]
JOB = {"backend": "cpu", "data.train": "synthetic", "checkpoint.final": False}


def train_in(folder: Path, options: Options) -> RunFolder:
    run(PROGRAM, JOB | options | {"run.dir": folder})
    return RunFolder(folder)


def added_seconds(ours: RunFolder, every: int, affected: int) -> tuple[float, float]:
    """What a save adds to the `affected` steps after it, and the time of the other steps.

    Both come from one run, since the speed of a machine drifts from one to the next.
    """
    ends = {event["step"]: event["time"] for event in ours.events("step")}
    seconds = {step: ends[step] - ends[step - 1] for step in ends if step > WARM_UP_STEPS}
    after_a_save = [step for step in seconds if step > every and (step - 1) % every < affected]
    quiet = mean(seconds[step] for step in seconds if step not in after_a_save)
    return affected * (mean(seconds[step] for step in after_a_save) - quiet), quiet


def time_peers(peer: Path, folder: Path, table: Table) -> None:
    line = r"^(.+): [\d.]+ GB, stall ([\d.]+) s, durable ([\d.]+) s, warm restore ([\d.]+) s"
    for library, environment in PEERS.items():
        python = REPOSITORY / ".env" / environment / "bin/python"
        text = run(python, peer, library, folder / library, LAYERS).output
        for name, *seconds in re.findall(line, text, re.MULTILINE):
            for figure, value in zip(FIGURES, seconds, strict=True):
                table[name][figure].append(float(value))


def time_ours(name: str, folder: Path, table: Table) -> None:
    """Like the peers', each figure of a save is the best of three."""
    every = 5
    job = MODEL | {
        "ckpt": name,
        "data.batch_size": 2,
        "checkpoint.every": every,
        "checkpoint.keep": 1,
    }
    last_save = 3 * every
    saving = train_in(folder / "run", job | {"run.steps": last_save + 4})
    ours = table[f"{name}, during training"]
    ours["stall"].append(min(saving.values("checkpoint", "stall_seconds")))
    ours["durable"].append(min(saving.values("checkpoint", "durable_seconds")))
    ours["added"].append(added_seconds(saving, every, affected=2)[0])
    for _ in range(3):
        saving = train_in(folder / "run", job | {"run.steps": last_save + 1})
    ours["restore"].append(min(saving.values("restore", "seconds")))

    alone = MODEL | {"ckpt": name, "backend": "cpu", "run.dir": folder / "alone"}
    (tier,) = json_from("ckpt", "bench", alone, seconds=None)
    for figure in FIGURES:
        table[f"{name}, ckpt bench"][figure].append(tier[f"{figure}_seconds"])
    table[f"{name}, not in the page cache"]["restore"].append(tier["cold_restore_seconds"])


def print_table(table: Table) -> None:
    print_heading("Seconds", "Stall", "Until durable", "Restore", "Added to the run")
    for name, figures in table.items():
        columns = (figures[figure] for figure in [*FIGURES, "added"])
        print_row(name, *(with_range(values, ".4f") if any(values) else "" for values in columns))


def time_local_tier(name: str, folder: Path, saves: int) -> None:
    every = 10
    job = {"model.preset": "small", "ckpt": name, "checkpoint.local_every": every}
    saving = train_in(folder / "local", job | {"run.steps": every * saves + 5})
    added, step = added_seconds(saving, every, affected=1)
    work = median(saving.values("checkpoint", "cpu_seconds"))
    stall = median(saving.values("checkpoint", "stall_seconds"))
    print(
        f"\nsmall, saved by {name} every {every} steps of {step:.3f} s: "
        f"a save adds {added:.3f} s, or {added / (every * step + added):.1%} of the time "
        f"(stall {stall:.4f} s, one core for {work:.3f} s)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench checkpoints", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--local-saves", type=positive, default=15)
    parser.add_argument("--dir", type=Path, default=BUILD, help="a folder on the disk to time")
    parser.add_argument(
        "--peer",
        type=Path,
        default=REPOSITORY / "bench/checkpoint_peers.py",
        help="another script with the arguments and the output of this one",
    )
    arguments = parser.parse_args()
    print(describe_machine())
    table: Table = defaultdict(lambda: defaultdict(list))
    for _ in range(arguments.rounds):
        with scratch(arguments.dir) as folder:
            time_peers(arguments.peer, folder, table)
        for name in LOCAL_TIERS:
            with scratch(arguments.dir) as folder:
                time_ours(name, folder, table)
    print_table(table)
    for name in LOCAL_TIERS.values():
        with scratch(arguments.dir) as folder:
            time_local_tier(name, folder, arguments.local_saves)


if __name__ == "__main__":
    main()
