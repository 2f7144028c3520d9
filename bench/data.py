"""Times a resume on corpora of two sizes, for each kind of source."""

import argparse
import json
import random
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from run import BUILD, ROOT, describe_machine, positive, run

TRAINER = BUILD / "bin/trainer"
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


def timed(flags: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    _, gigabytes = run([TRAINER, "--backend=cpu", *flags], {})
    return time.perf_counter() - start, gigabytes


def time_starts(source: str, megabytes: int) -> str:
    name, header, block, options = SOURCES[source]
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        with Path(folder, name).open("wb") as file:
            file.writelines([header(megabytes), *[block] * megabytes])
        places = {"data.train": name, "data.cache_dir": "cache", "run.dir": "run"}
        flags = [f"--{key}={folder}/{place}" for key, place in places.items()]
        flags += [*options, "--eval.batches=1"]
        first, _ = timed([*flags, "--run.steps=1"])
        seconds, gigabytes = min(timed([*flags, f"--run.steps={steps}"]) for steps in (2, 3, 4))
    return f"{first:.1f} s, then {seconds:.2f} s in {gigabytes:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench data", description=__doc__)
    parser.add_argument("--megabytes", type=positive, default=50, help="of the smaller corpus")
    sizes = [parser.parse_args().megabytes * factor for factor in (1, 10)]
    print(f"{describe_machine()}\n\n| Source | {sizes[0]} MB | {sizes[1]} MB |\n|---|---|---|")
    for source in SOURCES:
        print(f"| {source} | {' | '.join(time_starts(source, size) for size in sizes)} |")


if __name__ == "__main__":
    main()
