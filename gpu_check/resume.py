"""Kills runs at random moments, and checks that they end with the bits of a straight run."""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fallbacks import fallbacks

ROOT = Path(__file__).resolve().parents[1]
KILLS = 3
SAVES = 20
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


def check(command: list[str], folder: Path, kill_steps: list[int], graphs: bool) -> str:
    straight = Run(command, folder / "straight")
    straight.start()
    first, *_, last = straight.losses().values()
    if not last < 0.9 * first:  # Equal bits prove little of a model that does not learn.
        raise CheckError(f"the loss only went from {first:.3f} to {last:.3f}")

    killed = Run(command, folder / "killed")
    for step in kill_steps:
        killed.kill_at(step)
    killed.start()
    restored = [event["step"] for event in killed.events("restore")]
    if not any(0 < step < max(straight.losses()) for step in restored):
        raise CheckError("no start resumed from the middle of the run")
    killed.must_equal(straight)

    if graphs:
        ungraphed = Run([*command, "--backend.graphs=false"], folder / "ungraphed")
        ungraphed.start()
        ungraphed.must_equal(straight)
    return f"loss {first:.3f} to {last:.3f}, resumed from steps {restored}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev gpu-check resume", description=__doc__)
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", default=["bf16", "fp16"])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the kills")
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="for trainer"
    )
    arguments = parser.parse_args()
    if arguments.steps < SAVES:
        parser.error(f"--steps must be {SAVES} or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    steps, on_gpu = arguments.steps, arguments.backend == "cuda"
    common = JOB | {
        "backend": arguments.backend,
        "run.steps": steps,
        "checkpoint.every": steps // SAVES,
        "eval.every": steps // 3,
    }
    if on_gpu:
        common["run.deterministic"] = "true"
    print(f"resume: killing with --seed={arguments.seed}")
    generator = random.Random(arguments.seed)
    failed = False
    for model in arguments.models:
        for dtype in arguments.dtypes:
            options = common | MODELS[model] | {"precision.dtype": dtype}
            settings = [f"{key}={value}" for key, value in options.items()] + arguments.set
            command = [str(arguments.program), *(f"--{setting}" for setting in settings)]
            # After a save has been committed, and early enough to land before the end.
            kill_steps = sorted(generator.sample(range(steps // 5, steps * 3 // 4), KILLS))
            with tempfile.TemporaryDirectory() as folder:
                try:
                    verdict = f"pass: {check(command, Path(folder), kill_steps, graphs=on_gpu)}"
                except CheckError as error:
                    verdict, failed = f"FAIL: {error}", True
            print(f"resume: {model} {dtype}: {verdict}")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
