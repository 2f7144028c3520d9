"""Times `trainer data tokenize` on the same records in each format, and finds its peak memory."""

import argparse
import csv
import json
import multiprocessing
import random
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet
from program import PROGRAM
from run import describe_machine, positive, print_heading, print_row, run, scratch

Rows = Iterator[dict[str, str]]
SCHEMA = pyarrow.schema({"text": pyarrow.string()})


def documents(lines: list[str], megabytes: int) -> Rows:
    """The lines are drawn one by one, so that no document repeats."""
    dice, size = random.Random(0), 0
    while size < megabytes * 1_000_000:
        text = "".join(dice.choices(lines, k=dice.randint(20, 200)))
        size += len(text.encode())
        yield {"text": text}


def write_lines(file: Path, rows: Rows) -> None:
    with file.open("w", encoding="utf-8") as output:
        output.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_list(file: Path, rows: Rows) -> None:
    with file.open("w", encoding="utf-8") as output:
        json.dump(list(rows), output, ensure_ascii=False, indent=2)


def write_csv(file: Path, rows: Rows) -> None:
    with file.open("w", encoding="utf-8", newline="") as output:
        writer = csv.DictWriter(output, ["text"])
        writer.writeheader()
        writer.writerows(rows)


def write_parquet(file: Path, rows: Rows) -> None:
    """As one row group, which is the hardest to read in little memory."""
    table = pyarrow.Table.from_pylist(list(rows), SCHEMA)
    pyarrow.parquet.write_table(table, file, row_group_size=len(table))


def write_arrow(file: Path, rows: Rows) -> None:
    """In the batches of `save_to_disk`."""
    with pyarrow.ipc.new_stream(file, SCHEMA) as writer:
        writer.write_table(pyarrow.Table.from_pylist(list(rows), SCHEMA), max_chunksize=1000)


WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    "jsonl": write_lines,
    "json": write_list,
    "csv": write_csv,
    "parquet": write_parquet,
    "arrow": write_arrow,
}


def write(file: Path, lines: list[str], megabytes: int) -> None:
    WRITERS[file.suffix[1:]](file, documents(lines, megabytes))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench formats", description=__doc__)
    parser.add_argument("text", type=Path, help="its lines make the documents")
    parser.add_argument("--tokenizer", default="bytes", help="as data.tokenizer")
    parser.add_argument("--format", action="append", choices=WRITERS)
    parser.add_argument("--megabytes", type=positive, default=200, help="of text")
    parser.add_argument("--repeats", type=positive, default=3)
    arguments = parser.parse_args()
    lines = arguments.text.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    if not lines:
        parser.error(f"{arguments.text} is empty")
    print(f"{describe_machine()}; {arguments.megabytes} MB of text; medians of {arguments.repeats}")
    print_heading("Format", "File, MB", "Text, MB/s", "Peak memory, GB")
    shards = set()
    for name in arguments.format or WRITERS:
        with scratch() as folder:
            file = folder / f"records.{name}"
            # A child's peak counts this process's, so the records must never be in its memory.
            with multiprocessing.Pool(1) as pool:
                pool.apply(write, (file, lines, arguments.megabytes))
            trials = []
            for _ in range(arguments.repeats):
                with scratch() as out:
                    flags = [f"--tokenizer={arguments.tokenizer}", f"--out={out}/tokens"]
                    trials.append(run(PROGRAM, "data", "tokenize", file, *flags))
                    with max(out.glob("tokens/*.tokens")).open("rb") as last:
                        shards.add(last.read(256))
            if len(shards) > 1:
                raise SystemExit(f"bench: {name} gave other tokens than the formats before it")
            speed = arguments.megabytes / statistics.median(trial.seconds for trial in trials)
            peak = max(trial.peak_bytes for trial in trials)
            print_row(name, f"{file.stat().st_size / 1e6:.0f}", f"{speed:.1f}", f"{peak / 1e9:.2f}")


if __name__ == "__main__":
    main()
