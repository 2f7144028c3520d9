"""What the cases share: the device, two small models, and a run of the program."""

import re
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from program import PROGRAM, REPOSITORY, Options, RunFolder, started, wait_until

# Where the backend left its fast path, which a run survives but a check must not.
FALLBACK = re.compile(r"\bwarning: (.*(?:kernel|switched off|graph|captur).*)", re.IGNORECASE)
DECLINED = re.compile(r"op \S+ runs in plain ATen: the backend (?:declined|does not support).*")
# The whole case has a time limit, which ends a run that hangs.
NO_DEADLINE = float("inf")

JOB: Options = {
    "model.layers": 2,
    "model.width": 128,
    "model.heads": 4,
    "model.vocab_size": 259,  # One that needs padding.
    "model.dropout": 0.1,
    "data.train": REPOSITORY / "docs/*/*.md",
    "data.batch_size": 8,
    "data.sequence_length": 512,  # Attention's sums can vary only with several blocks of keys.
    "eval.batches": 2,
    "log.level": "debug",
    "run.threads": 1,  # Many cases run side by side.
}
MODELS: dict[str, Options] = {
    "gpt2": {"model.arch": "gpt2", "data.micro_batch_size": 8},
    "llama": {"model.arch": "llama", "model.kv_heads": 2, "data.micro_batch_size": 4},
}


@dataclass(frozen=True)
class Setup:
    """What a case is told."""

    # The options that choose the backend, and the user's overrides.
    backend: Options
    # The host runs the kernels' source in the GPU's place, so jobs must be very small.
    is_simulated: bool
    gpus: int
    seed: int
    peer: Path | None
    doctest_arguments: list[str]

    def job(self, model: str, options: Options) -> Options:
        """For any backend."""
        smaller = {"model.width": 32, "data.sequence_length": 16} if self.is_simulated else {}
        return JOB | MODELS[model] | options | smaller


# It gets an empty folder, and says what it found. What it prints goes into the report too.
Case = Callable[[Setup, Path], str]


class CheckError(Exception):
    pass


class SkippedError(Exception):
    pass


def forbid_fallbacks(who: str, log: str) -> None:
    if warnings := dict.fromkeys(FALLBACK.findall(log)):
        raise CheckError(f"{who} warned: {'; '.join(warnings)}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Run(RunFolder):
    def start(
        self, job: Options, env: dict[str, str] | None = None, kill_when: Callable[[], bool] = bool
    ) -> None:
        who, command = f"the {self.dir.name} run", [PROGRAM, job, {"run.dir": self.dir}]
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            with started(*command, env=env, stdout=output, stderr=output) as process:
                wait_until(lambda: process.poll() is not None or kill_when(), None, NO_DEADLINE)
                status = process.returncode
            output.seek(0)
            log = output.read()
        if status:
            raise CheckError(f"{who} ended with status {status}:\n{log}")
        forbid_fallbacks(who, log)
        if str(job.get("backend.kernels")) != "false" and (declined := DECLINED.search(log)):
            raise CheckError(f"in {who}, {declined[0]}")

    def must_have_graphs(self) -> None:
        """It needs `log.level=debug`."""
        if "the step is recorded as a graph" not in self.log():
            raise CheckError(f"the {self.dir.name} run recorded no graph")

    def kill_at(self, job: Options, step: int) -> None:
        earlier = len(self.events("step"))
        self.start(job, kill_when=lambda: any(at >= step for at in self.steps_of("step")[earlier:]))

    def losses(self) -> dict[int, float]:
        return {event["step"]: float(event["loss"]) for event in self.events("step")}

    def must_learn(self) -> str:
        """Equal bits prove little of a model that does not."""
        first, *_, last = self.losses().values()
        if not last < 0.9 * first:
            raise CheckError(f"the loss only went from {first:.3f} to {last:.3f}")
        return f"loss {first:.3f} to {last:.3f}"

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
        ours, theirs = ([*run.series("loss"), run.last("eval")["loss"]] for run in (self, other))
        return self.must_be_close(ours, theirs, tolerance)

    def must_be_close(self, ours: list[float], theirs: list[float], tolerance: float) -> float:
        errors = [abs(float(a) / float(b) - 1) for a, b in zip(ours, theirs, strict=True)]
        if not all(error <= tolerance for error in errors):
            raise CheckError(f"the losses of the {self.dir.name} run differ by {errors}")
        return max(errors)
