"""Times rows packed with short documents, beside rows that are one document each."""

import argparse
import json
import random
import tempfile
from pathlib import Path
from statistics import median

from run import BUILD, describe_machine, positive, run, step_speed

ROWS, TOKENS, STEPS = 2, 1024, 10


def write_data(folder: Path, mean_length: int) -> None:
    dice = random.Random(0)
    lengths = [dice.randint(mean_length // 2, mean_length * 3 // 2) for _ in range(2000)]
    texts = ["".join(dice.choices("abcdefgh ", k=length)) for length in lengths]
    (folder / "plain.txt").write_text("".join(texts))
    (folder / "short.jsonl").write_text(
        "".join(json.dumps({"text": text}) + "\n" for text in texts)
    )


def speed_of(data: Path, flags: list[str]) -> float:
    """In tokens that are not padding."""
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "ckpt": "none",
            "run.dir": folder,
            "run.steps": STEPS,
            "model.preset": "small",
            "data.train": data,
            "data.cache_dir": data.parent / "cache",
            "data.eval_fraction": 0,
            "data.batch_size": ROWS,
            "data.sequence_length": TOKENS,
        }
        own_flags = [f"--{key}={value}" for key, value in options.items()]
        run([BUILD / "bin/trainer", *own_flags, *flags], {})
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return step_speed([json.loads(line) for line in lines])


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev bench packing", description=__doc__, epilog="Other flags go to trainer."
    )
    parser.add_argument("--length", type=positive, default=128, help="of a mean document")
    parser.add_argument("--rounds", type=positive, default=3)
    arguments, overrides = parser.parse_known_args()
    print(
        f"{describe_machine()}; preset small, {ROWS} x {TOKENS} tokens, documents of about "
        f"{arguments.length}; tokens/s without padding\n"
    )
    print("| Round | Plain | Packed | Ratio |\n|---|---|---|---|", flush=True)
    ratios = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder, arguments.length)
        for turn in range(1, arguments.rounds + 1):
            plain = speed_of(folder / "plain.txt", overrides)
            packed = speed_of(folder / "short.jsonl", ["--data.packing=true", *overrides])
            ratios.append(packed / plain)
            print(f"| {turn} | {plain:.0f} | {packed:.0f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nMedian ratio: {median(ratios):.2f}")


if __name__ == "__main__":
    main()
