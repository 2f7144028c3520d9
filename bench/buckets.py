"""Times saves to S3 on loopback, beside `rclone copy` of the same files."""

import argparse
import os
import shutil
import time
from pathlib import Path
from statistics import median

from program import PROGRAM, RunFolder
from run import describe_machine, positive, print_heading, print_row, run, scratch, with_range
from seaweed import Server, environment_for, s3_server

JOB = {"data.train": "synthetic", "data.batch_size": 1, "data.sequence_length": 16}
JOB |= {"model.heads": 8, "checkpoint.keep": 1, "checkpoint.async": False, "checkpoint.every": 1}
# As many requests at a time as ours, of the same size, and without its checksums.
RCLONE = ["--transfers=16", "--s3-upload-concurrency=16", "--s3-chunk-size=16M"]
RCLONE += ["--s3-upload-cutoff=16M", "--s3-disable-checksum", "--ignore-checksum"]
RCLONE += ["--s3-no-check-bucket", "--multi-thread-streams=16", "--multi-thread-cutoff=16M"]


def copy(server: Server, source: object, destination: object) -> float:
    began = time.perf_counter()
    server.rclone("copy", source, destination, *RCLONE)
    return time.perf_counter() - began


def compare(server: Server, folder: Path, width: int, rounds: int) -> None:
    url, ours = f"s3://bucket/{width}", RunFolder(folder / f"run-{width}")
    job = JOB | {
        "model.width": width,
        "model.layers": 4,
        "checkpoint.dir": url,
        "run.dir": ours.dir,
    }
    pairs = []
    for step in range(2, 2 * rounds + 2, 2):  # The second save of each start is the warm one.
        run(PROGRAM, job, {"run.steps": step, "scheduler.steps": 100})
        copy(server, f"{url}/{step}", folder / "copy")
        uploading = copy(server, folder / "copy", f"{url}-theirs")
        pairs.append((ours.last("checkpoint")["durable_seconds"], uploading))
        server.rclone("purge", f"{url}-theirs")
        shutil.rmtree(folder / "copy")
    print_row(
        f"{ours.last('checkpoint')['bytes'] / 1e6:.0f} MB",
        *(f"{median(side):.2f}" for side in zip(*pairs, strict=True)),
        with_range([its / mine for mine, its in pairs]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench buckets", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5)
    rounds = parser.parse_args().rounds
    print(describe_machine())
    print_heading("Checkpoint", "Seconds", "`rclone copy`", "Times as fast (range)")
    with scratch() as folder, s3_server(folder, "bucket") as server:
        os.environ |= environment_for(server.port) | {"XDG_CACHE_HOME": str(folder / "cache")}
        for width in (256, 768):
            compare(server, folder, width, rounds)


if __name__ == "__main__":
    main()
