"""Times workers of one thread each on every axis, beside separate runs and PyTorch's DDP."""

import argparse
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

from mesh_model import AXES, Job
from presets import PRESETS, Preset
from program import REPOSITORY, Options
from run import (
    PYTORCH_ENVIRONMENT,
    describe_machine,
    positive,
    print_heading,
    print_row,
    scratch,
    step_speed,
    synthetic,
    time_peer,
    time_trainer,
    train,
    with_range,
)

SEPARATE = "separate runs"
COLUMNS = [
    "Workers",
    "Tokens/s",
    "Best",
    "Share of separate runs (range)",
    "MB sent a step",
    "Calculated",
]


@dataclasses.dataclass
class Bench:
    """Every contender takes `workers` times the preset's rows in a step."""

    name: str
    workers: int
    dtype: str
    traffic: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def options(self, preset: Preset) -> Options:
        chosen = {"run.threads": 1, "model.preset": self.name, "precision.dtype": self.dtype}
        return synthetic(preset) | chosen

    def separate(self) -> float:
        with ThreadPoolExecutor(self.workers) as pool:
            each = pool.map(time_trainer, [self.options(PRESETS[self.name])] * self.workers)
            return sum(one.tokens_per_second for one in each)

    def along(self, axis: str) -> float:
        preset = PRESETS[self.name]
        preset = dataclasses.replace(preset, rows=self.workers * preset.rows)
        shares = self.workers if axis in ("data", "fsdp") else 1
        micro_rows = max(1, preset.rows // (4 * self.workers if axis == "pipeline" else shares))
        options = self.options(preset) | {
            "workers": self.workers,
            f"mesh.{axis}": self.workers,
            "data.micro_batch_size": micro_rows,
        }
        found, _ = train(options)
        sent = found["traffic"][0]["sent_bytes"]
        size = 4 if self.dtype == "fp32" else 2
        sizes: dict[str, Any] = {axis: self.workers}
        job = Job(preset, micro_rows, number_bytes=size, recompute=False, tied=True, **sizes)
        calculated = sum(job.sent_bytes().values())
        self.traffic[axis] = [f"{sent / 1e6:.0f}", f"{calculated / 1e6:.0f}"]
        return step_speed(found["step"])

    def pytorch(self, compiled: bool) -> float:
        peer = REPOSITORY / "bench/pytorch_peer.py"
        flags = [self.name, f"--steps={PRESETS[self.name].timed_steps}"]
        flags += ["--bf16"] * (self.dtype == "bf16") + ["--compile"] * compiled
        environment = PYTORCH_ENVIRONMENT | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        with scratch() as folder, ThreadPoolExecutor(self.workers) as pool:

            def one(rank: int) -> float:
                ddp = ["--ddp", f"{folder}/store", str(rank), str(self.workers)]
                return time_peer(peer, *flags, *ddp, env=environment).tokens_per_second

            return sum(pool.map(one, range(self.workers)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench scaling", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="small")
    parser.add_argument("--workers", type=positive, default=2)
    parser.add_argument("--axes", nargs="+", choices=AXES, default=AXES)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=positive, default=3, help="turns for each side")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    if arguments.workers < 2:
        parser.error("--workers must be 2 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    bench = Bench(arguments.preset, arguments.workers, arguments.dtype)
    print(f"{describe_machine()}: {bench.workers} workers on {bench.name}, in {bench.dtype}")
    rounds = []
    for _ in range(arguments.rounds):
        speeds = {SEPARATE: bench.separate()} | {axis: bench.along(axis) for axis in arguments.axes}
        speeds["PyTorch DDP, eager"] = bench.pytorch(compiled=False)
        if not arguments.eager_only:
            speeds["PyTorch DDP, compiled"] = bench.pytorch(compiled=True)
        rounds.append(speeds)

    print_heading(*COLUMNS)
    for name in rounds[0]:
        shares = [speeds[name] / speeds[SEPARATE] for speeds in rounds]
        print_row(
            name,
            f"{median(speeds[name] for speeds in rounds):,.0f}",
            f"{max(speeds[name] for speeds in rounds):,.0f}",
            with_range(shares, ".0%") * (name != SEPARATE),
            *bench.traffic.get(name, ["", ""]),
        )


if __name__ == "__main__":
    main()
