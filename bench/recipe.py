"""Times examples/shakespeare-fast.toml against nanoGPT's recipe in PyTorch, as whole processes."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from program import REPOSITORY
from run import (
    PYTORCH_ENVIRONMENT,
    describe_machine,
    positive,
    print_heading,
    print_row,
    run,
    train,
)


@dataclass(frozen=True)
class Outcome:
    seconds: float
    loss: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.loss:.3f}"


def train_ours(recipe: Path, text: Path, seed: int) -> Outcome:
    found, usage = train(recipe, {"backend": "cpu", "data.train": text, "run.seed": seed})
    return Outcome(usage.seconds, found["eval"][-1]["loss"])


def train_theirs(text: Path, seed: int, *flags: str) -> Outcome:
    peer = REPOSITORY / "bench/nanogpt_peer.py"
    usage = run(sys.executable, peer, text, f"--seed={seed}", *flags, env=PYTORCH_ENVIRONMENT)
    return Outcome(usage.seconds, float(usage.output.split("evaluation loss")[1].split()[0]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench recipe", description=__doc__)
    parser.add_argument("text", type=Path, help="tinyshakespeare.txt")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument(
        "--recipe", type=Path, default=REPOSITORY / "examples/shakespeare-fast.toml"
    )
    arguments = parser.parse_args()
    print(f"{describe_machine()}; seconds and evaluation losses")
    print_heading("Seed", "trainer", "PyTorch eager", "compiled", "Times as fast as the better")
    for seed in range(arguments.seeds):
        ours = train_ours(arguments.recipe, arguments.text, seed)
        eager = train_theirs(arguments.text, seed)
        compiled = train_theirs(arguments.text, seed, "--compile")
        ratio = min(eager.seconds, compiled.seconds) / ours.seconds
        print_row(seed, ours, eager, compiled, f"{ratio:.1f}")


if __name__ == "__main__":
    main()
