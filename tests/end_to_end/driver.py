"""Runs the real program, and reads what it leaves behind."""

import json
import os
import random
import re
import subprocess
import time
import tomllib
from array import array
from contextlib import contextmanager
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRAINER_BUILD", REPOSITORY / "build/cpu"))
PROGRAM = BUILD / "bin/trainer"
PROBES = BUILD / "tests/lib/probes.so"

DONE, FAILED, REFUSED, PREEMPTED = 0, 1, 2, 75
# Only so that a hang ends; nothing is timed.
DEADLINE_SECONDS = 300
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


def trainer(*arguments, cwd, expect=DONE, env=None, **popen):
    """Runs a command to its end. `expect` is its exit code, or None for any."""
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
        **popen,
    )
    assert expect in (None, result.returncode), f"exit {result.returncode}\n{result.stderr}"
    return result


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


def wait_until(condition, process=None):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert not process or process.poll() is None or condition(), "the program ended first"
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read_tensors(folder):
    """What the transform `recorder` wrote at one moment."""
    tensors = {file.name: array("f", file.read_bytes()) for file in sorted(folder.iterdir())}
    assert tensors
    return tensors


class Run:
    """A small job with dropout. Options are dictionaries of overrides; None removes one."""

    def __init__(self, workspace, name="run", options=None):
        self.workspace = workspace
        self.dir = workspace / name
        self.options = SMALL_JOB | {"run.dir": self.dir} | (options or {})
        if not (workspace / "text.txt").exists():
            (workspace / "text.txt").write_text(make_text())

    def arguments(self, options=None):
        return [f"--plugin={PROBES.parent}"] + [
            f"--{key}={value if isinstance(value, str | Path) else json.dumps(value)}"
            for key, value in (self.options | (options or {})).items()
            if value is not None
        ]

    def train(self, options=None, **settings):
        return trainer(*self.arguments(options), cwd=self.workspace, **settings)

    def refusal(self, options=None, **settings):
        return refusal(*self.arguments(options), cwd=self.workspace, **settings)

    @contextmanager
    def in_background(self, options=None, env=None, under=(), config=None, **popen):
        """Gives the process, and kills it if it outlives the block. `under` starts the program."""
        command = [*under, PROGRAM, *([config] if config else []), *self.arguments(options)]
        process = subprocess.Popen(
            command, cwd=self.workspace, env=os.environ | (env or {}), **popen
        )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def events(self, name=None):
        file = self.dir / "metrics.jsonl"
        whole_lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [event for event in map(json.loads, whole_lines) if name in (None, event["event"])]

    def last(self, name):
        return self.events(name)[-1]

    def steps_of(self, name):
        return [event["step"] for event in self.events(name)]

    def series(self, field):
        """One value for each step; after a resume the later line wins."""
        by_step = {event["step"]: event[field] for event in self.events("step")}
        assert sorted(by_step) == list(range(1, len(by_step) + 1))
        return [by_step[step] for step in sorted(by_step)]

    def digest(self):
        return self.last("done")["state_digest"]

    def outcome(self):
        """All that must be identical to a straight run's."""
        return [self.digest(), *map(self.series, ["first_row", "loss", "lr", "grad_norm"])]

    def config(self):
        return tomllib.loads((self.dir / "config.toml").read_text())

    def log(self):
        return (self.dir / "train.log").read_text()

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
