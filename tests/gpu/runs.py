"""What the parts share: two small models, a run of the program, and judging cases."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from fallbacks import fallbacks

Options = dict[str, object]

ROOT = Path(__file__).resolve().parents[2]
# Only so that a hang ends; nothing is timed.
DEADLINE_SECONDS = 120

JOB = {
    "model.layers": 2,
    "model.width": 128,
    "model.heads": 4,
    "model.vocab_size": 259,  # One that needs padding.
    "model.dropout": 0.1,
    "data.train": ROOT / "docs/*.md",
    "data.batch_size": 8,
    "data.sequence_length": 512,  # Attention's sums can vary only with several blocks of keys.
    "eval.batches": 2,
}
MODELS = {
    "gpt2": {"model.arch": "gpt2", "data.micro_batch_size": 8},
    "llama": {"model.arch": "llama", "model.kv_heads": 2, "data.micro_batch_size": 4},
}


class CheckError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    command: list[str]
    folder: Path

    def events(self, name: str) -> list[dict[str, Any]]:
        file = self.folder / "metrics.jsonl"
        whole_lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
        return [event for event in map(json.loads, whole_lines) if event["event"] == name]

    def start(self, kill_when: Callable[[], bool] | None = None) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            command = [*self.command, f"--run.dir={self.folder}"]
            process = subprocess.Popen(command, stdout=output, stderr=output)
            deadline = time.monotonic() + DEADLINE_SECONDS
            hung = False
            try:
                while process.poll() is None and not hung and not (kill_when and kill_when()):
                    time.sleep(0.002)
                    hung = time.monotonic() > deadline
            finally:
                process.kill()
                status = process.wait()
            output.seek(0)
            log = output.read()
        if hung:
            raise CheckError(f"the {self.folder.name} run hung:\n{log}")
        if status != 0 and not (kill_when and status == -signal.SIGKILL):
            raise CheckError(f"the {self.folder.name} run ended with status {status}:\n{log}")
        if warnings := fallbacks(log):
            raise CheckError(f"the {self.folder.name} run warned: {'; '.join(warnings)}")

    def kill_at(self, step: int) -> None:
        earlier = len(self.events("step"))
        self.start(lambda: any(each["step"] >= step for each in self.events("step")[earlier:]))

    def losses(self) -> dict[int, float]:
        return {event["step"]: float(event["loss"]) for event in self.events("step")}

    def digest(self) -> str:
        return str(self.events("done")[-1]["state_digest"])

    def must_equal(self, straight: "Run") -> None:
        if self.digest() == straight.digest():
            return
        ours, theirs = self.losses(), straight.losses()
        first = next((step for step in theirs if ours.get(step) != theirs[step]), None)
        raise CheckError(
            f"the {self.folder.name} run ended with {self.digest()}, the straight one with "
            f"{straight.digest()}; "
            + (f"the losses part at step {first}" if first else "the losses are the same")
        )


def command_for(program: Path, options: Options) -> list[str]:
    return [str(program), *(f"--{key}={value}" for key, value in options.items())]


def compare_losses(ours: Path, theirs: Path, tolerance: float) -> float:
    """Gives the largest relative difference, over the steps and the last evaluation."""

    def losses_in(folder: Path) -> list[float]:
        run = Run([], folder)
        return [*run.losses().values(), run.events("eval")[-1]["loss"]]

    errors = [abs(a / b - 1) for a, b in zip(losses_in(ours), losses_in(theirs), strict=True)]
    if not all(error <= tolerance for error in errors):
        raise CheckError(f"the losses of the {ours.name} run differ by {json.dumps(errors)}")
    return max(errors)


def parser_for(part: str, description: str | None, at_once: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"./dev gpu-check {part}", description=description)
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--at-once", type=int, default=at_once, help="cases to run side by side")
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="for trainer"
    )
    return parser


def backend_options(arguments: argparse.Namespace) -> Options:
    return dict(one.partition("=")[::2] for one in ["backend=cuda", *arguments.set])


def judge(
    part: str, cases: Iterable[str], check: Callable[[str, Path], str], at_once: int
) -> NoReturn:
    """`check` gets a case and an empty folder, and says what it found."""

    def passes(case: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(f"{part}: {case}: pass: {check(case, Path(folder))}\n", end="")
            except (CheckError, LookupError, ValueError) as error:  # Those: events are missing.
                print(f"{part}: {case}: FAIL: {error}\n", end="")
                return False
        return True

    with ThreadPoolExecutor(at_once) as pool:
        verdicts = list(pool.map(passes, cases))
    sys.exit(0 if all(verdicts) else 1)
