"""Keeps the built version's example plugins, options and some stored runs in releases/, and runs
that it has stopped half-way, with their defaults, in stopped/.

Run once for each release, after ./dev build:
    PATH=$PWD/.env/cpu/bin:$PATH PYTHONPATH=tests/support python3 tests/compat/freeze.py
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from interface import KINDS, defaults
from program import PREEMPTED, events, json_from, trainer

JOB = """
run = { steps = 4, threads = 1 }
model = { layers = 1, width = 8, heads = 2, mlp_width = 8, dropout = 0.1, arch = "llama" }
data = { train = "tokens", sequence_length = 16, batch_size = 4 }
optimizer.lr = 0.01
scheduler.steps = 8
precision.dtype = "fp32"
"""
STORED_RUNS = {
    "orbax": [],
    "orbax-zarr2": ["--checkpoint.use_ocdbt=false", "--checkpoint.use_zarr3=false"],
    "orbax-sharded": ["--workers=2", "--mesh.fsdp=2", "--checkpoint.compression=zstd"],
    "mdl": ["--ckpt=mdl", "--precision.loss_scale=dynamic"],
    "mdl-lora": ["--ckpt=mdl", "--transform.lora.rank=2"],
    "emergency-sparse": ["--ckpt=emergency", "--transform.sparsity.sparsity=0.5"],
}
SMALL = [
    *("--model.layers=1", "--model.width=8", "--model.heads=2", "--model.mlp_width=8"),
    *("--data.sequence_length=16", "--data.batch_size=4", "--optimizer.lr=0.01"),
    *("--precision.dtype=fp32", "--run.threads=1", "--log.tensorboard=false"),
]
TEXT = ["--data.train=squares.txt", "--run.steps=8"]
STOPPED_RUNS = {
    "lora": [*TEXT, "--run.init_from=base", "--transform.lora.rank=4"],
    "sparse": [*TEXT, "--run.init_from=base", "--transform.sparsity.sparsity=0.3"],
    "epochs": ["--data.train=sums.jsonl", "--run.epochs=3", "--eval.every=epoch"],
    "mixture": [
        *("--data.mix.0.train=squares.txt", "--data.mix.0.weight=3"),
        *("--data.mix.1.train=tokens", "--data.mix.1.weight=1", "--run.steps=8"),
    ],
    "splits": ["--data.train=splits", "--run.steps=8"],
}


def keep_release(kept):
    (kept / "examples").mkdir(parents=True)
    for kind in KINDS:
        trainer("plugins", "new", kind, f"old_{kind}", cwd=kept / "examples")
    (kept / "defaults.json").write_text(json.dumps(defaults(), indent=0))
    keep_runs(kept / "stored")


def keep_runs(stored):
    def store(*arguments):
        trainer(*arguments, cwd=stored)

    stored.mkdir()
    (stored / "job.toml").write_text(JOB)
    (stored / "text.txt").write_text("".join(f"{n} squared is {n * n}.\n" for n in range(100)))
    store("data", "tokenize", "text.txt", "--tokenizer=bytes", "--out=tokens")
    expected = {}
    for name, flags in STORED_RUNS.items():
        store("job.toml", *flags, f"--run.dir={name}")
        store("job.toml", *flags, "--run.dir=straight", "--run.steps=8")
        expected[name] = {
            "flags": flags,
            "tensors": json_from("ckpt", "show", name, cwd=stored)["tensors"],
            "losses": [event["loss"] for event in events(stored / "straight", "step")],
        }
        shutil.rmtree(stored / "straight")
    store("ckpt", "convert", "orbax", "hf", "--to=hf")
    (stored / "expected.json").write_text(json.dumps(expected, indent=1))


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


def stop_run(name, flags, folder):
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


def keep_stopped_runs(folder):
    write_data(folder)
    expected = {
        f"{name}-{ckpt}": stop_run(f"{name}-{ckpt}", [*SMALL, *flags, f"--ckpt={ckpt}"], folder)
        for name, flags in STOPPED_RUNS.items()
        for ckpt in ("orbax", "mdl")
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))
    for log in folder.glob("*/train.log"):
        log.unlink()  # It names the place of the build.


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    name = json_from("--version")["trainer"] + ".tar.xz"
    for place, keep in {"releases": keep_release, "stopped": keep_stopped_runs}.items():
        with tempfile.TemporaryDirectory(prefix="trainer-") as folder:
            keep(Path(folder))
            with tarfile.open(Path(__file__).parent / place / name, "x:xz") as archive:
                archive.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    main()
