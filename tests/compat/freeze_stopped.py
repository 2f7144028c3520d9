"""Keeps runs that the built version has stopped half-way, with their defaults, in stopped/.

Run once for each release, after ./dev build:
    PYTHONPATH=tests/support python3 tests/compat/freeze_stopped.py
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from freeze import anonymous
from program import PREEMPTED, events, json_from, trainer

SMALL = [
    *("--model.layers=1", "--model.width=8", "--model.heads=2", "--model.mlp_width=8"),
    *("--data.sequence_length=16", "--data.batch_size=4", "--optimizer.lr=0.01"),
    *("--precision.dtype=fp32", "--run.threads=1", "--log.tensorboard=false"),
]
TEXT = ["--data.train=squares.txt", "--run.steps=8"]
RUNS = {
    "lora": [*TEXT, "--run.init_from=base", "--transform.lora.rank=4"],
    "sparse": [*TEXT, "--run.init_from=base", "--transform.sparsity.sparsity=0.3"],
    "epochs": ["--data.train=sums.jsonl", "--run.epochs=3", "--eval.every=epoch"],
    "mixture": [
        *("--data.mix.0.train=squares.txt", "--data.mix.0.weight=3"),
        *("--data.mix.1.train=tokens", "--data.mix.1.weight=1", "--run.steps=8"),
    ],
    "splits": ["--data.train=splits", "--run.steps=8"],
}


def write_data(folder):
    (folder / "squares.txt").write_text("".join(f"{n} squared is {n * n}.\n" for n in range(60)))
    (folder / "cubes.txt").write_text("".join(f"{n} cubed is {n**3}.\n" for n in range(60)))
    sums = [json.dumps({"prompt": f"{n}+{n}=", "completion": str(2 * n)}) for n in range(60)]
    (folder / "sums.jsonl").write_text("\n".join(sums[:16]))
    (folder / "splits").mkdir()
    for first, split in enumerate(["train", "validation", "test"]):
        (folder / f"splits/{split}.jsonl").write_text("\n".join(sums[first::3]))
    trainer("data", "tokenize", "cubes.txt", "--tokenizer=bytes", "--out=tokens", cwd=folder)
    trainer(*SMALL, *TEXT, "--run.dir=base", cwd=folder)


def keep_run(name, flags, folder):
    trainer(*flags, "--run.dir=straight", cwd=folder)
    for _ in range(3):  # Each start takes one step.
        trainer(
            *flags,
            f"--run.dir={name}",
            "--run.time_limit_seconds=1e-9",
            cwd=folder,
            expect=PREEMPTED,
        )
    expected = {
        "flags": flags,
        "losses": [event["loss"] for event in events(folder / "straight", "step")],
        "evaluations": [[one["step"], one["loss"]] for one in events(folder / "straight", "eval")],
    }
    shutil.rmtree(folder / "straight")
    return expected


def main():
    with tempfile.TemporaryDirectory(prefix="trainer-") as temporary:
        folder = Path(temporary)
        write_data(folder)
        expected = {
            f"{name}-{ckpt}": keep_run(f"{name}-{ckpt}", [*SMALL, *flags, f"--ckpt={ckpt}"], folder)
            for name, flags in RUNS.items()
            for ckpt in ("orbax", "mdl")
        }
        (folder / "expected.json").write_text(json.dumps(expected, indent=1))
        for log in folder.glob("*/train.log"):
            log.unlink()  # It names the place of the build.
        version = json_from("--version", cwd=folder)["trainer"]
        with tarfile.open(Path(__file__).parent / f"stopped/{version}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    main()
