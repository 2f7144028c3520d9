"""Times a resume on corpora of two sizes, for each kind of source."""

import argparse
import json
import random
import struct
from collections.abc import Callable

from program import PROGRAM
from run import describe_machine, positive, print_heading, print_row, run, scratch

MEGABYTE = 2**20


def pairs(least: int, most: int, size: int) -> bytes:
    """About `size` bytes of examples, with so many bytes each."""
    dice, lines, total = random.Random(0), [], 0
    while total < size:
        text = "".join(dice.choices("abcdefgh ", k=dice.randint(least, most)))
        record = {"prompt": text[: len(text) // 2], "completion": text[len(text) // 2 :]}
        lines.append(json.dumps(record) + "\n")
        total += len(lines[-1])
    return "".join(lines).encode()


def llmc_header(megabytes: int) -> bytes:
    return struct.pack("<3i1012x", 20240520, 1, megabytes * MEGABYTE // 2)


# The file's name, what begins it, a megabyte of it, and the options.
SOURCES: dict[str, tuple[str, Callable[[int], bytes], bytes, list[str]]] = {
    "Text": ("a.txt", lambda _: b"", b"fifteen letters\n" * (MEGABYTE // 16), []),
    "Examples, packed": ("a.jsonl", lambda _: b"", pairs(8, 60, MEGABYTE), ["--data.packing=true"]),
    "llm.c's tokens": ("a.bin", llmc_header, b"a\0b\0" * (MEGABYTE // 4), []),
}


def time_starts(source: str, megabytes: int) -> str:
    name, header, block, options = SOURCES[source]
    with scratch() as folder:
        with (folder / name).open("wb") as file:
            file.writelines([header(megabytes), *[block] * megabytes])
        job = ["--backend=cpu", "--eval.batches=1", f"--data.train={name}", *options]
        job += ["--data.cache_dir=cache", "--run.dir=run"]
        first, *later = (run(PROGRAM, *job, f"--run.steps={n}", cwd=folder) for n in range(1, 5))
    best = min(later, key=lambda usage: usage.seconds)
    return f"{first.seconds:.1f} s, then {best.seconds:.2f} s in {best.peak_bytes / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench data", description=__doc__)
    parser.add_argument("--megabytes", type=positive, default=50, help="of the smaller corpus")
    sizes = [parser.parse_args().megabytes * factor for factor in (1, 10)]
    print(describe_machine())
    print_heading("Source", *(f"{size} MB" for size in sizes))
    for source in SOURCES:
        print_row(source, *(time_starts(source, size) for size in sizes))


if __name__ == "__main__":
    main()
