"""Times `trainer data tokenize`, as a whole process, against the library `tokenizers` alone."""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from program import PROGRAM
from run import describe_machine, positive, print_heading, run, scratch
from tokenizers import Tokenizer

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PIECE_SIZES = [1_000, 10_000, 100_000]
BATCH_CHARACTERS = 2_000_000


def pieces_of(text: str, size: int) -> list[str]:
    """Each ends before a space that follows a letter, where a cut changes no byte-level token."""
    pieces, start = [], 0
    while start < len(text):
        end = text.find(" ", start + size)
        while end > 0 and not text[end - 1].isalpha():
            end = text.find(" ", end + 1)
        end = end if end > 0 else len(text)
        pieces.append(text[start:end])
        start = end
    return pieces


def time_theirs(definition: Path, pieces: list[str]) -> tuple[float, int]:
    """Seconds and tokens. Starting Python, loading, reading and storing are not counted."""
    tokenizer = Tokenizer.from_file(str(definition))
    count = max(2, BATCH_CHARACTERS // len(pieces[0]))
    tokens = 0
    start = time.perf_counter()
    for first in range(0, len(pieces), count):
        batch = tokenizer.encode_batch_fast(pieces[first : first + count], add_special_tokens=False)
        tokens += sum(map(len, batch))
    return time.perf_counter() - start, tokens


def time_ours(definition: Path, file: Path) -> tuple[float, int]:
    with scratch() as folder:
        flags = [f"--tokenizer={definition}", f"--out={folder}/tokens", "--json"]
        usage = run(PROGRAM, "data", "tokenize", file, *flags)
    text = usage.output
    return usage.seconds, json.loads(text[text.rindex("{") : text.rindex("}") + 1])["tokens"]


def definition_of(name: str) -> Path:
    path = Path(name).absolute()
    if path.exists():
        return path / "tokenizer.json" if path.is_dir() else path
    return Path(hf_hub_download(name, "tokenizer.json"))


def compare(name: str, text: str, file: Path, repeats: int) -> str:
    definition = definition_of(name)
    sample = text[: 2 * BATCH_CHARACTERS]
    best = min(PIECE_SIZES, key=lambda size: time_theirs(definition, pieces_of(sample, size)))
    pieces = pieces_of(text, best)
    trials = [
        (time_ours(definition, file), time_theirs(definition, pieces)) for _ in range(repeats)
    ]
    (_, our_tokens), (_, their_tokens) = trials[0]
    # We add the tokens around a document, and they may add a space to each piece.
    if abs(our_tokens - their_tokens) > 2 * len(pieces):
        sys.exit(f"bench: {name} gave {our_tokens} tokens here and {their_tokens} there")
    megabytes = file.stat().st_size / 1e6
    ours, theirs = (
        megabytes / statistics.median(seconds for seconds, _ in side)
        for side in zip(*trials, strict=True)
    )
    return f"| {name} | {our_tokens:,} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench tokenizer", description=__doc__)
    parser.add_argument("text", type=Path, help="is repeated until it has --megabytes")
    parser.add_argument("--tokenizer", action="append", help="a path or a model's name")
    parser.add_argument("--megabytes", type=positive, default=40)
    parser.add_argument("--repeats", type=positive, default=3)
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8-sig")
    if not text:
        parser.error(f"{arguments.text} is empty")
    text *= -(-arguments.megabytes * 1_000_000 // len(text.encode()))
    with scratch() as folder:
        file = folder / "text.txt"
        file.write_text(text, encoding="utf-8")
        size = f"{file.stat().st_size / 1e6:.0f} MB"
        print(f"{describe_machine()}; {size}; medians of {arguments.repeats}")
        print_heading("Tokenizer", "Tokens", "trainer, MB/s", "`tokenizers`, MB/s", "Times as fast")
        for name in arguments.tokenizer or MODELS:
            print(compare(name, text, file, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
