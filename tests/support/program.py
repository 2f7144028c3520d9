"""Runs the program and reads its events, for the tests, the benchmarks and the GPU check."""

import json
import os
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Options = dict[str, Any]
Event = dict[str, Any]
Process = subprocess.Popen[Any]


def program_in(prefix: Path) -> Path:
    return prefix / "bin/trainer"


REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRAINER_BUILD", REPOSITORY / "build/cpu"))
PROGRAM = program_in(BUILD)

DONE, FAILED, REFUSED, PREEMPTED = 0, 1, 2, 75
# Only so that a hang ends; nothing is timed.
DEADLINE_SECONDS = 300


class CommandError(RuntimeError):
    """A command did not end as it should have."""


def as_flags(options: Options) -> list[str]:
    """An option whose value is None is left out."""
    return [
        f"--{key}={value if isinstance(value, str | Path) else json.dumps(value)}"
        for key, value in options.items()
        if value is not None
    ]


@contextmanager
def started(*command: object, env: dict[str, str] | None = None, **popen: Any) -> Iterator[Process]:
    """Gives the process, and kills it if it outlives the block.

    A dictionary in the command stands for its flags. `env` adds to the environment.
    """
    words = [
        word for one in command for word in (as_flags(one) if isinstance(one, dict) else [one])
    ]
    process = subprocess.Popen(list(map(str, words)), env=os.environ | (env or {}), **popen)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def execute(
    *command: object,
    expect: int | None = DONE,
    input: str | None = None,
    seconds: float | None = DEADLINE_SECONDS,
    **settings: Any,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. `expect` is its exit code, or None for any."""
    stdin, pipe = None if input is None else subprocess.PIPE, subprocess.PIPE
    with started(*command, text=True, stdin=stdin, stdout=pipe, stderr=pipe, **settings) as process:
        output, errors = process.communicate(input, seconds)
    if expect not in (None, process.returncode):
        raise CommandError(f"exit code {process.returncode}\n{output}{errors}")
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def trainer(*arguments: object, **settings: Any) -> subprocess.CompletedProcess[str]:
    return execute(PROGRAM, *arguments, **settings)


def json_from(*arguments: object, **settings: Any) -> Any:
    """What the program prints when it is asked for JSON."""
    return json.loads(trainer(*arguments, "--json", **settings).stdout)


@dataclass(frozen=True)
class Usage:
    output: str
    seconds: float
    peak_bytes: int


def measure(*command: object, **settings: Any) -> Usage:
    """Runs a command that must succeed, however long it takes. The output has both streams."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        start = time.perf_counter()
        with started(*command, stdout=output, stderr=output, **settings) as process:
            _, status, resources = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        output.seek(0)
        if process.returncode != DONE:
            raise CommandError(f"{command[0]} ended with {process.returncode}:\n{output.read()}")
        return Usage(output.read(), seconds, 1024 * resources.ru_maxrss)


def wait_until(
    condition: Callable[[], object],
    process: Process | None = None,
    seconds: float = DEADLINE_SECONDS,
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if process and process.poll() is not None and not condition():
            raise CommandError("the program ended first")
        if time.monotonic() > deadline:
            raise CommandError(f"nothing happened for {seconds} seconds")
        time.sleep(0.005)


class RunFolder:
    """What a run has written so far."""

    def __init__(self, folder: str | Path) -> None:
        self.dir = Path(folder)
        self._events: list[Event] = []
        self._last_line, self._last_offset = b"", 0

    def events(self, name: str | None = None) -> list[Event]:
        """Parses only new lines, since a caller that polls would take a core from the run."""
        with suppress(FileNotFoundError), (self.dir / "metrics.jsonl").open("rb") as file:
            file.seek(self._last_offset)
            if file.read(len(self._last_line)) != self._last_line:  # The file was replaced.
                self._events, self._last_line, self._last_offset = [], b"", 0
                file.seek(0)
            for line in file.read().split(b"\n")[:-1]:  # The last may not be whole yet.
                self._events.append(json.loads(line))
                self._last_offset += len(self._last_line)
                self._last_line = line + b"\n"
            return [event for event in self._events if name is None or event["event"] == name]
        return []

    def last(self, name: str) -> Event:
        return self.events(name)[-1]

    def values(self, name: str, field: str) -> list[Any]:
        return [event[field] for event in self.events(name)]

    def steps_of(self, name: str) -> list[int]:
        return self.values(name, "step")

    def series(self, field: str) -> list[Any]:
        """One value for each step; after a resume the later line wins."""
        by_step = {event["step"]: event[field] for event in self.events("step")}
        if sorted(by_step) != list(range(1, len(by_step) + 1)):
            raise LookupError(f"{self.dir} lacks a step; it has {sorted(by_step)}")
        return [by_step[step] for step in sorted(by_step)]

    def digest(self) -> str:
        return str(self.last("done")["state_digest"])

    def config(self) -> dict[str, Any]:
        return tomllib.loads((self.dir / "config.toml").read_text())

    def log(self) -> str:
        return (self.dir / "train.log").read_text()


def events(folder: str | Path, name: str) -> list[Event]:
    return RunFolder(folder).events(name)
