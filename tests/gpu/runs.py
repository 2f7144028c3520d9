"""What the parts share: two small models, a run of the program, and judging cases."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import TimeoutExpired
from typing import NoReturn

from program import PROGRAM, REPOSITORY, CommandError, Options, RunFolder, started, wait_until
from run import add_overrides

# Only so that a hang ends; nothing is timed.
DEADLINE_SECONDS = 120
# Where the backend left its fast path, which a run survives but a check must not.
FALLBACK = re.compile(r"\bwarning: (.*(?:kernel|switched off|graph|captur).*)", re.IGNORECASE)

JOB: Options = {
    "model.layers": 2,
    "model.width": 128,
    "model.heads": 4,
    "model.vocab_size": 259,  # One that needs padding.
    "model.dropout": 0.1,
    "data.train": REPOSITORY / "docs/*.md",
    "data.batch_size": 8,
    "data.sequence_length": 512,  # Attention's sums can vary only with several blocks of keys.
    "eval.batches": 2,
}
MODELS: dict[str, Options] = {
    "gpt2": {"model.arch": "gpt2", "data.micro_batch_size": 8},
    "llama": {"model.arch": "llama", "model.kv_heads": 2, "data.micro_batch_size": 4},
}


class CheckError(Exception):
    pass


def forbid_fallbacks(who: str, log: str) -> None:
    if warnings := dict.fromkeys(FALLBACK.findall(log)):
        raise CheckError(f"{who} warned: {'; '.join(warnings)}")


class Run(RunFolder):
    def start(
        self, job: Options, env: dict[str, str] | None = None, kill_when: Callable[[], bool] = bool
    ) -> None:
        who, command = f"the {self.dir.name} run", [PROGRAM, job, {"run.dir": self.dir}]
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            ending = None
            with started(*command, env=env, stdout=output, stderr=output) as process:
                try:
                    wait_until(
                        lambda: process.poll() is not None or kill_when(), None, DEADLINE_SECONDS
                    )
                except CommandError:
                    ending = "hung"
                if process.returncode:
                    ending = f"ended with status {process.returncode}"
            output.seek(0)
            log = output.read()
        if ending:
            raise CheckError(f"{who} {ending}:\n{log}")
        forbid_fallbacks(who, log)

    def kill_at(self, job: Options, step: int) -> None:
        earlier = len(self.events("step"))
        self.start(job, kill_when=lambda: any(at >= step for at in self.steps_of("step")[earlier:]))

    def losses(self) -> dict[int, float]:
        return {event["step"]: float(event["loss"]) for event in self.events("step")}

    def must_equal(self, straight: "Run") -> None:
        if self.digest() == straight.digest():
            return
        ours, theirs = self.losses(), straight.losses()
        first = next((step for step in theirs if ours.get(step) != theirs[step]), None)
        raise CheckError(
            f"the {self.dir.name} run ended with {self.digest()}, the straight one with "
            f"{straight.digest()}; "
            + (f"the losses part at step {first}" if first else "the losses are the same")
        )

    def compare_losses(self, other: "Run", tolerance: float) -> float:
        """Gives the largest relative difference, over the steps and the last evaluation."""
        ours, theirs = ([*run.losses().values(), run.last("eval")["loss"]] for run in (self, other))
        errors: list[float] = [abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)]
        if not all(error <= tolerance for error in errors):
            raise CheckError(f"the losses of the {self.dir.name} run differ by {errors}")
        return max(errors)


def parser_for(part: str, description: str | None, at_once: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"./dev gpu-check {part}", description=description)
    parser.add_argument("--at-once", type=int, default=at_once, help="cases to run side by side")
    add_overrides(parser)
    return parser


def backend_options(arguments: argparse.Namespace) -> Options:
    return {"backend": "cuda"} | dict(arguments.set)


def judge(
    part: str, cases: Iterable[str], check: Callable[[str, Path], str], at_once: int
) -> NoReturn:
    """`check` gets a case and an empty folder, and says what it found."""

    def passes(case: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(f"{part}: {case}: pass: {check(case, Path(folder))}\n", end="")
            # The last two mean that events are missing.
            except (CheckError, CommandError, TimeoutExpired, LookupError, ValueError) as error:
                print(f"{part}: {case}: FAIL: {error}\n", end="")
                return False
        return True

    with ThreadPoolExecutor(at_once) as pool:
        verdicts = list(pool.map(passes, cases))
    sys.exit(0 if all(verdicts) else 1)
