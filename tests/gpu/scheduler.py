"""Runs each case in a process group of its own, so that a hang or a crash costs only that case."""

import multiprocessing
import os
import signal
import sys
import tempfile
import textwrap
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from program import CommandError
from runs import Case, CheckError, Setup, SkippedError

PASS, FAIL, SKIPPED, NO_TIME = "pass", "FAIL", "SKIPPED", "NO TIME"
MOST_LINES = 60


class Report:
    """Each result goes to the console and to the file at once, and so outlives this process."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.verdicts: dict[str, str] = {}

    def write(self, text: str) -> None:
        for stream in (self.file, sys.stdout):
            print(text, file=stream, flush=True)

    def add(self, name: str, verdict: str, finding: str, printed: str = "") -> None:
        self.verdicts[name] = verdict
        first, _, rest = finding.partition("\n")
        lines = (printed + rest).splitlines()
        if len(lines) > MOST_LINES:
            lines[MOST_LINES // 2 : -MOST_LINES // 2] = ["..."]
        details = textwrap.indent("".join(f"\n{line}" for line in lines), "    ")
        self.write(f"{name}: {verdict}: {first}{details}")

    def summary(self) -> str:
        counts = Counter(self.verdicts.values())
        return ", ".join(f"{count} {verdict}" for verdict, count in counts.items())


def run_in_child(case: Case, setup: Setup, folder: Path) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with (folder / "printed").open("w") as printed:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(printed.fileno(), stream.fileno())
    sys.stdout = sys.stderr  # It is written line by line, so a kill loses nothing.
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    (folder / "work").mkdir()
    try:
        outcome = f"{PASS}\n{case(setup, folder / 'work')}"
    except SkippedError as reason:
        outcome = f"{SKIPPED}\n{reason}"
    except (CheckError, CommandError) as error:
        outcome = f"{FAIL}\n{error}"
    except Exception as error:
        outcome = f"{FAIL}\n{error!r}\n{traceback.format_exc()}"
    (folder / "outcome").write_text(outcome)


class Running:
    def __init__(self, name: str, case: Case, setup: Setup) -> None:
        self.name = name
        self.began = time.monotonic()
        self.temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.folder = Path(self.temporary.name)
        for file in ("printed", "outcome"):
            (self.folder / file).touch()
        self.process = multiprocessing.get_context("fork").Process(
            target=run_in_child, args=(case, setup, self.folder)
        )
        self.process.start()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def end(self, report: Report, verdict: str, reason: str) -> None:
        """Reports the case's own outcome if it has one, and otherwise this."""
        assert self.process.pid
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        if outcome := (self.folder / "outcome").read_text():
            verdict, reason = outcome.split("\n", 1)
        printed = (self.folder / "printed").read_text(errors="replace")
        report.add(self.name, verdict, f"({self.seconds:.0f} s) {reason}", printed)
        self.temporary.cleanup()


def run_cases(
    cases: dict[str, Case],
    setup: Setup,
    report: Report,
    at_once: int,
    case_seconds: float,
    deadline: float,
) -> None:
    """Starts them in their order. The deadline is a time of `time.monotonic`."""
    waiting = list(cases)
    running: list[Running] = []
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < at_once:
                name = waiting.pop(0)
                running.append(Running(name, cases[name], setup))
            time.sleep(0.05)
            for one in list(running):
                status = one.process.exitcode
                if status is not None or one.seconds > case_seconds:
                    running.remove(one)
                    one.end(report, FAIL, "it hung" if status is None else f"it died with {status}")
    finally:
        for one in running:
            one.end(report, NO_TIME, "it was cut short")
    for name in waiting:
        report.add(name, NO_TIME, "it was not started")
