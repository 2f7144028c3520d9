"""Runs trainer and PyTorch in turn, and prints a table of their speeds and memory."""

import argparse
import dataclasses
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from presets import PRESETS, WARM_UP_STEPS, Preset

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/cpu"
# Without the first two, malloc returns large tensors to the system in every step.
PYTORCH_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(10**11),
    "MALLOC_MMAP_MAX_": "0",
    "CXX": str(ROOT / ".env/cpu/bin/g++"),
    "TORCHINDUCTOR_CACHE_DIR": str(ROOT / "build/inductor"),
}
COLUMNS = [
    "Preset",
    "Batch",
    "Type",
    "Tokens/s",
    "PyTorch eager",
    "compiled",
    "Ratio (range)",
    "Peak GB",
    "PyTorch's",
    "GFLOP/s",
    "Share of a large product",
]


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    peak_gigabytes: float


@dataclass(frozen=True)
class Round:
    ours: Measurement
    theirs: dict[str, Measurement]
    product_gflops: float | None


def run(command: list[str | Path], environment: dict[str, str]) -> tuple[str, float]:
    """A command's output, and its peak resident memory in GB."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode != 0:
        sys.exit(f"bench: {command[0]} ended with status {process.returncode}:\n{text}")
    return text, usage.ru_maxrss * 1024 / 1e9


def train(
    program: Path, preset: Preset, options: dict[str, object], overrides: list[str]
) -> tuple[list[dict[str, Any]], str, float]:
    """The events, the log and the peak resident GB of a run on random tokens."""
    with tempfile.TemporaryDirectory() as folder:
        options = options | {
            "ckpt": "none",
            "run.dir": folder,
            "data.train": "synthetic",
            "data.batch_size": preset.rows,
            "data.sequence_length": preset.tokens,
            "optimizer.lr": 1e-4,
        }
        flags = [f"--{key}={value}" for key, value in options.items()]
        log, peak = run([program, *flags, *overrides], {})
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines], log, peak


def step_speed(events: list[dict[str, Any]]) -> float:
    """From one line's clock time to the next, so that nothing of the loop goes uncounted."""
    steps = [event for event in events if event["event"] == "step"]
    pairs = zip(steps[WARM_UP_STEPS - 1 :], steps[WARM_UP_STEPS:], strict=False)
    return median(float(step["tokens"] / (step["time"] - last["time"])) for last, step in pairs)


def speed_in(text: str, peer: Path) -> float:
    speed = re.search(r"median ([\d.]+) tok/s", text)
    if speed is None:
        sys.exit(f"bench: {peer} did not print 'median N tok/s':\n{text}")
    return float(speed[1])


def measure_product(dtype: str) -> float | None:
    text, _ = run([BUILD / "bench/bench_product", dtype], {})
    return float(text) if text else None


@dataclass(frozen=True)
class Case:
    name: str
    preset: Preset
    dtype: str

    def measure_trainer(self, overrides: list[str]) -> Measurement:
        options = {
            "backend": "cpu",
            "run.steps": WARM_UP_STEPS + self.preset.timed_steps,
            "model.preset": self.name,
            "precision.dtype": self.dtype,
        }
        events, _, peak = train(BUILD / "bin/trainer", self.preset, options, overrides)
        return Measurement(step_speed(events), peak)

    def measure_pytorch(self, peer: Path, mode: str) -> Measurement:
        flags = [f"--steps={self.preset.timed_steps}"]
        if self.dtype == "bf16":
            flags += ["--bf16"]
        if mode == "compiled":
            flags += ["--compile"]
        if self.preset != PRESETS[self.name]:
            flags += ["--batch", str(self.preset.rows), str(self.preset.tokens)]
        text, peak = run([sys.executable, peer, self.name, *flags], PYTORCH_ENVIRONMENT)
        return Measurement(speed_in(text, peer), peak)

    def summarise(self, rounds: list[Round]) -> list[str]:
        """Ratios are taken within each round, since a machine's speed drifts."""
        speeds = {
            mode: median(each.theirs[mode].tokens_per_second for each in rounds)
            for mode in rounds[0].theirs
        }
        best = max(speeds, key=speeds.__getitem__)
        ratios = [
            each.ours.tokens_per_second / each.theirs[best].tokens_per_second for each in rounds
        ]
        gflops = [
            each.ours.tokens_per_second * self.preset.flops_per_token / 1e9 for each in rounds
        ]
        shares = [
            ours / each.product_gflops
            for ours, each in zip(gflops, rounds, strict=True)
            if each.product_gflops
        ]
        return [
            self.name,
            f"{self.preset.rows} × {self.preset.tokens}",
            self.dtype,
            f"{median(each.ours.tokens_per_second for each in rounds):,.0f}",
            *(f"{speeds[mode]:,.0f}" if mode in speeds else "" for mode in ("eager", "compiled")),
            f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            f"{max(each.ours.peak_gigabytes for each in rounds):.2f}",
            f"{min(peer.peak_gigabytes for each in rounds for peer in each.theirs.values()):.2f}",
            f"{median(gflops):.0f}",
            f"{median(shares):.0%}" if shares else "",
        ]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument(
        "--dtypes",
        nargs="+",
        choices=["fp32", "bf16"],
        help="by default both, unless oneDNN has no bf16 product for this processor",
    )
    parser.add_argument("--rounds", type=positive, default=3, help="turns for each side")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    parser.add_argument("--batch", type=positive, nargs=2, metavar=("ROWS", "TOKENS"))
    parser.add_argument(
        "--peer",
        type=Path,
        default=ROOT / "bench/pytorch_peer.py",
        help="another script with the arguments and output of pytorch_peer.py",
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="for trainer"
    )
    return parser.parse_args()


def describe_machine() -> str:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs"


def main() -> None:
    arguments = parse_arguments()
    modes = ["eager"] if arguments.eager_only else ["eager", "compiled"]
    batch = dict(zip(["rows", "tokens"], arguments.batch or [], strict=False))
    dtypes = arguments.dtypes or (["fp32", "bf16"] if measure_product("bf16") else ["fp32"])
    print(f"{describe_machine()}, in {' and '.join(dtypes)}", end="\n\n")
    print("|", " | ".join(COLUMNS), "|")
    print("|" + "---|" * len(COLUMNS), flush=True)
    for dtype in dtypes:
        for name in arguments.presets:
            case = Case(name, dataclasses.replace(PRESETS[name], **batch), dtype)
            rounds = [
                Round(
                    product_gflops=measure_product(dtype),
                    ours=case.measure_trainer([f"--{option}" for option in arguments.set]),
                    theirs={mode: case.measure_pytorch(arguments.peer, mode) for mode in modes},
                )
                for _ in range(arguments.rounds)
            ]
            print("|", " | ".join(case.summarise(rounds)), "|", flush=True)


if __name__ == "__main__":
    main()
