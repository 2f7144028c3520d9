"""Runs trainer and PyTorch in turn, and prints a table of their speeds and memory."""

import argparse
import dataclasses
import os
import platform
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from presets import PRESETS, WARM_UP_STEPS, Preset
from program import (
    BUILD,
    PROGRAM,
    REPOSITORY,
    CommandError,
    Event,
    Options,
    RunFolder,
    Usage,
    measure,
)

# Without the first two, malloc returns large tensors to the system in every step.
PYTORCH_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(10**11),
    "MALLOC_MMAP_MAX_": "0",
    "CXX": str(REPOSITORY / ".env/cpu/bin/g++"),
    "TORCHINDUCTOR_CACHE_DIR": str(REPOSITORY / "build/inductor"),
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
    "Share of a large matmul",
]
VARIANTS: dict[str, Options] = {
    "int8": {"precision.matmul": "int8"},
    "Muon": {"optimizer.name": "muon"},
    "fp16": {"precision.dtype": "fp16"},
}
OUR_PEER = REPOSITORY / "bench/pytorch_peer.py"


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    peak_gigabytes: float


@dataclass(frozen=True)
class Round:
    ours: Measurement
    theirs: dict[str, Measurement]
    product_gflops: float | None
    # By the names in VARIANTS, and for torchao by its modes.
    variants: dict[str, Measurement]
    torchao: dict[str, Measurement]


def run(*command: object, **settings: Any) -> Usage:
    try:
        return measure(*command, **settings)
    except CommandError as error:
        sys.exit(f"bench: {error}")


@contextmanager
def scratch(parent: Path = BUILD) -> Iterator[Path]:
    """By default on the build's disk, since /tmp may be in memory."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def train(*arguments: object) -> tuple[dict[str, list[Event]], Usage]:
    """A new run's events by their names, and what it used."""
    found = defaultdict(list)
    with scratch() as folder:
        usage = run(PROGRAM, *arguments, {"run.dir": folder})
        for event in RunFolder(folder).events():
            found[event["event"]].append(event)
    return found, usage


def synthetic(preset: Preset) -> Options:
    """A run on random tokens, with the preset's batch and steps."""
    return {
        "backend": "cpu",
        "ckpt": "none",
        "run.steps": WARM_UP_STEPS + preset.timed_steps,
        "data.train": "synthetic",
        "data.batch_size": preset.rows,
        "data.sequence_length": preset.tokens,
        "optimizer.lr": 1e-4,
    }


def step_speed(steps: list[Event]) -> float:
    """From one line's clock time to the next, so that nothing of the loop goes uncounted."""
    pairs = pairwise(steps[WARM_UP_STEPS - 1 :])
    return median(float(step["tokens"] / (step["time"] - last["time"])) for last, step in pairs)


def time_trainer(*arguments: object) -> Measurement:
    found, usage = train(*arguments)
    return Measurement(step_speed(found["step"]), usage.peak_bytes / 1e9)


def time_peer(peer: Path, *arguments: object, env: dict[str, str]) -> Measurement:
    usage = run(sys.executable, peer, *arguments, env=env)
    speed = re.search(r"median ([\d.]+) tok/s", usage.output)
    if speed is None:
        sys.exit(f"bench: {peer} did not print 'median N tok/s':\n{usage.output}")
    return Measurement(float(speed[1]), usage.peak_bytes / 1e9)


def with_range(values: Sequence[float], form: str = ".2f") -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def measure_product(dtype: str) -> float | None:
    text = run(BUILD / "bench/bench_product", dtype).output
    return float(text) if text else None


@dataclass(frozen=True)
class Case:
    name: str
    preset: Preset
    dtype: str
    # Whether `dtype` is what `auto` chooses here.
    is_auto: bool

    @property
    def variants(self) -> list[str]:
        applies = {
            "int8": self.is_auto and self.name != "tiny",
            "Muon": self.is_auto and self.name == "small",
            "fp16": self.dtype == "fp32" and self.name == "small",
        }
        return [name for name in VARIANTS if applies[name]]

    def measure(self, peer: Path, modes: list[str], overrides: Options, varies: bool) -> Round:
        variants = self.variants if varies else []
        return Round(
            product_gflops=measure_product(self.dtype),
            ours=self.measure_trainer(overrides),
            variants={name: self.measure_trainer(overrides | VARIANTS[name]) for name in variants},
            theirs={mode: self.measure_pytorch(peer, mode) for mode in modes},
            torchao={
                mode: self.measure_pytorch(OUR_PEER, mode, "--int8")
                for mode in (modes if "int8" in variants else [])
            },
        )

    def measure_trainer(self, overrides: Options) -> Measurement:
        options = {"model.preset": self.name, "precision.dtype": self.dtype}
        return time_trainer(synthetic(self.preset) | options | overrides)

    def measure_pytorch(self, peer: Path, mode: str, *more: str) -> Measurement:
        flags = [f"--steps={self.preset.timed_steps}", *more]
        if self.dtype == "bf16":
            flags += ["--bf16"]
        if mode == "compiled":
            flags += ["--compile"]
        if self.preset != PRESETS[self.name]:
            flags += ["--batch", str(self.preset.rows), str(self.preset.tokens)]
        return time_peer(peer, self.name, *flags, env=PYTORCH_ENVIRONMENT)

    def summarise(self, rounds: list[Round]) -> list[str]:
        """Ratios are taken within each round, since a machine's speed drifts."""
        speeds = {
            mode: median(each.theirs[mode].tokens_per_second for each in rounds)
            for mode in rounds[0].theirs
        }
        best, _ = fastest([each.theirs for each in rounds])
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
            with_range(ratios),
            f"{max(each.ours.peak_gigabytes for each in rounds):.2f}",
            f"{min(peer.peak_gigabytes for each in rounds for peer in each.theirs.values()):.2f}",
            f"{median(gflops):.0f}",
            f"{median(shares):.0%}" if shares else "",
        ]

    def compare_variants(self, rounds: list[Round]) -> Iterator[list[str]]:
        def row(name: str, other: str, theirs: list[Measurement], precisions: str) -> list[str]:
            ours = [each.variants[name] for each in rounds]
            speeds = [[one.tokens_per_second for one in side] for side in (ours, theirs)]
            ratios = [mine / its for mine, its in zip(*speeds, strict=True)]
            ratio = f"{with_range(ratios)} times as fast"
            if name != "int8":
                ratio = f"{with_range([1 / one for one in ratios])} times as long"
            first, second = (f"{median(side):,.0f}" for side in speeds)
            return [self.name, name, first, other, second, ratio, precisions]

        for name in rounds[0].variants:
            own = "AdamW" if name == "Muon" else self.dtype
            alike = "alike" if name == "Muon" else "unlike"
            yield row(name, f"ours with {own}", [each.ours for each in rounds], alike)
            if name == "int8":
                mode, best = fastest([each.theirs for each in rounds])
                yield row(name, f"PyTorch {mode}, {self.dtype}", best, "unlike")
                mode, best = fastest([each.torchao for each in rounds])
                yield row(name, f"torchao {mode}, int8", best, "alike, but for its head")


def fastest(rounds: list[dict[str, Measurement]]) -> tuple[str, list[Measurement]]:
    """The mode with the best median, and its measurement in each round."""
    mode = max(rounds[0], key=lambda one: median(each[one].tokens_per_second for each in rounds))
    return mode, [each[mode] for each in rounds]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def add_overrides(parser: argparse.ArgumentParser, purpose: str = "for trainer") -> None:
    """`dict(arguments.set)` then gives the options."""
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=lambda text: text.partition("=")[::2],
        metavar="SECTION.KEY=VALUE",
        help=purpose,
    )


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
    parser.add_argument("--no-variants", action="store_true", help="leave out int8, Muon and fp16")
    parser.add_argument("--batch", type=positive, nargs=2, metavar=("ROWS", "TOKENS"))
    parser.add_argument(
        "--peer",
        type=Path,
        default=OUR_PEER,
        help="another script with the arguments and output of pytorch_peer.py",
    )
    add_overrides(parser)
    return parser.parse_args()


def describe_machine() -> str:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs"


def main() -> None:
    arguments = parse_arguments()
    modes = ["eager"] if arguments.eager_only else ["eager", "compiled"]
    batch = dict(zip(["rows", "tokens"], arguments.batch or [], strict=False))
    available = ["fp32", "bf16"] if measure_product("bf16") else ["fp32"]
    dtypes = arguments.dtypes or available
    print(f"{describe_machine()}, in {' and '.join(dtypes)}")
    print_heading(*COLUMNS)
    variant_rows: list[list[str]] = []
    for dtype in dtypes:
        for name in arguments.presets:
            preset = dataclasses.replace(PRESETS[name], **batch)
            case = Case(name, preset, dtype, is_auto=dtype == available[-1])
            rounds = [
                case.measure(arguments.peer, modes, dict(arguments.set), not arguments.no_variants)
                for _ in range(arguments.rounds)
            ]
            print_row(*case.summarise(rounds))
            variant_rows += case.compare_variants(rounds)
    if variant_rows:
        print_heading(
            "Preset", "With", "Tokens/s", "Against", "Its tokens/s", "Ratio (range)", "Precisions"
        )
    for cells in variant_rows:
        print_row(*cells)


if __name__ == "__main__":
    main()
