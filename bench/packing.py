"""Times rows packed with short documents, beside rows that are one document each."""

import argparse
import json
import random
from pathlib import Path
from statistics import median

from run import describe_machine, positive, print_heading, print_row, scratch, time_trainer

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
    options = {
        "ckpt": "none",
        "run.steps": STEPS,
        "model.preset": "small",
        "data.train": data,
        "data.cache_dir": data.parent / "cache",
        "data.eval_fraction": 0,
        "data.batch_size": ROWS,
        "data.sequence_length": TOKENS,
    }
    return time_trainer(options, *flags).tokens_per_second


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev bench packing", description=__doc__, epilog="Other flags go to trainer."
    )
    parser.add_argument("--length", type=positive, default=128, help="of a mean document")
    parser.add_argument("--rounds", type=positive, default=3)
    arguments, overrides = parser.parse_known_args()
    print(
        f"{describe_machine()}; preset small, {ROWS} x {TOKENS} tokens, documents of about "
        f"{arguments.length}; tokens/s without padding"
    )
    print_heading("Round", "Plain", "Packed", "Ratio")
    ratios = []
    with scratch() as folder:
        write_data(folder, arguments.length)
        for turn in range(1, arguments.rounds + 1):
            plain = speed_of(folder / "plain.txt", overrides)
            packed = speed_of(folder / "short.jsonl", ["--data.packing=true", *overrides])
            ratios.append(packed / plain)
            print_row(turn, f"{plain:.0f}", f"{packed:.0f}", f"{ratios[-1]:.2f}")
    print(f"\nMedian ratio: {median(ratios):.2f}")


if __name__ == "__main__":
    main()
