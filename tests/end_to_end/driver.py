"""The small job of the end-to-end tests, and the ways in which they harm and inspect it."""

import os
import random
import re
from array import array
from pathlib import Path

import pytest
from program import BUILD, PROGRAM, REFUSED, RunFolder, as_flags, started, trainer

PROBES = BUILD / "tests/lib/probes.so"
measures_memory = pytest.mark.skipif(
    bool(os.environ.get("TRAINER_SANITIZE")), reason="a sanitizer takes memory of its own"
)

SMALL_JOB = {
    "run.steps": 30,
    "run.threads": 1,
    "model.layers": 2,
    "model.width": 32,
    "model.heads": 2,
    "model.dropout": 0.1,
    "data.train": "text.txt",
    "data.sequence_length": 16,
    "data.batch_size": 4,
    # Its own length, so that run.steps can stop a run without bending the schedule.
    "scheduler.steps": 30,
}
INDEX_FILES = {"checkpoints_index.yaml", "checkpoints_index.yaml.lock"}
ENDLESS = {"run.steps": 10**9}
ON_HOST = {"backend.name": "cuda-on-host"}
PLAIN_MODEL = {key: None for key in SMALL_JOB if key.startswith("model.")} | {"model.name": "plain"}
# Makes ten steps an epoch, with a tenth held out.
TEXT_BYTES = 720


def make_text(size=TEXT_BYTES, seed=0):
    words = ["the", "king", "and", "queen", "shall", "not", "speak", "of", "love", "today.\n"]
    return " ".join(random.Random(seed).choices(words, k=size))[:size]


def scripted(*targets):
    """The options for rows with these numbers of targets."""
    return {"data.train": None, "data.name": "scripted", "data.targets": list(targets)}


def signal_at(step, number):
    return {"transform.saboteur.signal_at": step, "transform.saboteur.signal": int(number)}


def doom(workspace, *ranks):
    """These workers die at the saboteur's `die_at` or `die_after`, once."""
    for rank in ranks:
        (workspace / f"victim-{rank}").touch()


def disk_fault(fault, path, after=0):
    """The environment for helpers/disk_faults.cpp."""
    return {
        # LD_PRELOAD would split a path at a space.
        "LD_LIBRARY_PATH": str(BUILD / "tests/end_to_end"),
        "LD_PRELOAD": "libdisk_faults.so",
        "DISK_FAULT": str(fault),
        "DISK_FAULT_PATH": path,
        "DISK_FAULT_AFTER": str(after),
    }


def flip_a_byte(checkpoint):
    """In the middle of the largest file, which holds the arrays. Returns that file."""
    file = max([*checkpoint.rglob("*")] or [checkpoint], key=lambda path: path.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    return file


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(*arguments, cwd, **settings):
    """The message of a command that must be refused, and change nothing in `cwd`."""
    before = snapshot(cwd)
    result = trainer(*arguments, cwd=cwd, expect=REFUSED, **settings)
    assert snapshot(cwd) == before
    assert result.stdout == ""
    return result.stderr[result.stderr.index("error: ") :]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def read_tensors(folder):
    """What the transform `recorder` wrote at one moment."""
    tensors = {file.name: array("f", file.read_bytes()) for file in sorted(folder.iterdir())}
    assert tensors
    return tensors


class Run(RunFolder):
    """A small job with dropout. Options are dictionaries of overrides; None removes one."""

    def __init__(self, workspace, name="run", options=None):
        super().__init__(workspace / name)
        self.workspace = workspace
        self.options = SMALL_JOB | {"run.dir": self.dir} | (options or {})
        if not (workspace / "text.txt").exists():
            (workspace / "text.txt").write_text(make_text())

    def arguments(self, options=None):
        return [f"--plugin={PROBES.parent}", *as_flags(self.options | (options or {}))]

    def train(self, options=None, **settings):
        return trainer(*self.arguments(options), cwd=self.workspace, **settings)

    def refusal(self, options=None, **settings):
        return refusal(*self.arguments(options), cwd=self.workspace, **settings)

    def in_background(self, options=None, under=(), config=None, **settings):
        """Gives the process, and kills it if it outlives the block. `under` starts the program."""
        command = [*under, PROGRAM, *([config] if config else []), *self.arguments(options)]
        return started(*command, cwd=self.workspace, **settings)

    def outcome(self):
        """All that must be identical to a straight run's."""
        return [self.digest(), *map(self.series, ["first_row", "loss", "lr", "grad_norm"])]

    def saves_files(self):
        return self.options.get("ckpt", "").startswith("mdl")

    def checkpoint(self, step):
        return (
            self.dir
            / "checkpoints"
            / (f"checkpoint_{step}.mdl" if self.saves_files() else str(step))
        )

    def checkpoint_names(self):
        """With checkpoint_5.mdl shortened to 5."""
        names = (path.name for path in (self.dir / "checkpoints").glob("[!.]*"))
        return {re.sub(r"checkpoint_(\d+)\.mdl", r"\1", name) for name in names} - INDEX_FILES
