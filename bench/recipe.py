"""Times examples/shakespeare-fast.toml against nanoGPT's recipe in PyTorch, as whole processes."""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from run import BUILD, PYTORCH_ENVIRONMENT, ROOT, describe_machine, positive, run


@dataclass(frozen=True)
class Outcome:
    seconds: float
    loss: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.loss:.3f}"


def train_ours(recipe: Path, text: Path, seed: int) -> Outcome:
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        flags = [f"--data.train={text}", f"--run.dir={folder}", f"--run.seed={seed}"]
        start = time.perf_counter()
        run([BUILD / "bin/trainer", recipe, "--backend=cpu", *flags], {})
        seconds = time.perf_counter() - start
        events = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return Outcome(seconds, [event["loss"] for event in events if event["event"] == "eval"][-1])


def train_theirs(text: Path, seed: int, *flags: str) -> Outcome:
    peer = ROOT / "bench/nanogpt_peer.py"
    start = time.perf_counter()
    output, _ = run([sys.executable, peer, text, f"--seed={seed}", *flags], PYTORCH_ENVIRONMENT)
    return Outcome(
        time.perf_counter() - start, float(output.split("evaluation loss")[1].split()[0])
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench recipe", description=__doc__)
    parser.add_argument("text", type=Path, help="tinyshakespeare.txt")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--recipe", type=Path, default=ROOT / "examples/shakespeare-fast.toml")
    arguments = parser.parse_args()
    print(f"{describe_machine()}; seconds and evaluation losses", end="\n\n")
    print("| Seed | trainer | PyTorch eager | compiled | Times as fast as the better |")
    print("|---|---|---|---|---|", flush=True)
    for seed in range(arguments.seeds):
        ours = train_ours(arguments.recipe, arguments.text, seed)
        eager = train_theirs(arguments.text, seed)
        compiled = train_theirs(arguments.text, seed, "--compile")
        ratio = min(eager.seconds, compiled.seconds) / ours.seconds
        print(f"| {seed} | {ours} | {eager} | {compiled} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
