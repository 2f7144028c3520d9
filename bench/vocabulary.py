"""Times `trainer data train-tokenizer`, as a whole process, against training in `tokenizers`."""

import argparse
import time
from pathlib import Path

from program import PROGRAM
from run import describe_machine, positive, print_heading, print_row, run, scratch, with_range
from their_bpe import train_there
from tokenizer import pieces_of
from tokenizers import Tokenizer


def compare(file: Path, vocab_size: int, rounds: int) -> None:
    """The last twentieth of the text is held out, to compare how well the two compress."""
    pieces = pieces_of(file.read_text(encoding="utf-8-sig"), 10_000)
    seen, unseen = pieces[: len(pieces) * 19 // 20], "".join(pieces[len(pieces) * 19 // 20 :])
    seconds = []
    for _ in range(rounds):
        with scratch() as folder:
            megabytes = (folder / "seen.txt").write_bytes("".join(seen).encode()) / 1e6
            flags = {"vocab-size": vocab_size, "out": folder / "out"}
            usage = run(PROGRAM, "data", "train-tokenizer", folder / "seen.txt", flags)
            ours = Tokenizer.from_file(str(folder / "out/tokenizer.json"))
        began = time.perf_counter()
        theirs = train_there(ours.pre_tokenizer, seen, vocab_size)
        seconds.append((usage.seconds, time.perf_counter() - began))
    print_row(
        f"{file.name}, {megabytes:.1f} MB",
        vocab_size,
        *(f"{min(side):.2f}" for side in zip(*seconds, strict=True)),
        with_range([its / mine for mine, its in seconds]),
        f"{len(ours.encode(unseen)) / len(theirs.encode(unseen)) - 1:+.2%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench vocabulary", description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--vocab-size", type=positive, default=8192)
    parser.add_argument("--rounds", type=positive, default=3)
    arguments = parser.parse_args()
    print(describe_machine())
    print_heading("Text", "Tokens", "Seconds", "`tokenizers`", "Ratio (range)", "Our text's tokens")
    for file in arguments.texts:
        compare(file, arguments.vocab_size, arguments.rounds)


if __name__ == "__main__":
    main()
