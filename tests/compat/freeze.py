"""Keeps the built version's example plugins, options and some stored runs in releases/.

Run once for each release, after ./dev build:
    PATH=$PWD/.env/cpu/bin:$PATH PYTHONPATH=tests/support python3 tests/compat/freeze.py
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from interface import KINDS, defaults
from program import events, json_from, trainer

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


def keep_interface(kept):
    (kept / "examples").mkdir(parents=True)
    for kind in KINDS:
        trainer("plugins", "new", kind, f"old_{kind}", cwd=kept / "examples")
    (kept / "defaults.json").write_text(json.dumps(defaults(), indent=0))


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


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    with tempfile.TemporaryDirectory(prefix="trainer-") as folder:
        kept = Path(folder, "kept")
        keep_interface(kept)
        keep_runs(kept / "stored")
        version = json_from("--version", cwd=folder)["trainer"]
        with tarfile.open(Path(__file__).parent / f"releases/{version}.tar.xz", "x:xz") as archive:
            archive.add(kept, ".", filter=anonymous)


if __name__ == "__main__":
    main()
