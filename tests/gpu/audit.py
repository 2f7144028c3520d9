"""Lists what a step asks of a GPU, with no GPU, and estimates its time on an H100."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from jobs import FP8_JOBS, JOBS, job_named
from presets import LORA_SHAPES
from program import BUILD, PROGRAM, CommandError, Options, started
from run import add_overrides, print_heading, print_row

# Measured on an H100 80GB HBM3. Large bf16 matmuls run at 530 to 770 TFLOP/s. Attention's rates
# are of its causal half, by its library and the width of a head.
FLOPS_A_SECOND = {
    "16-bit": 650e12,
    "fp8": 1200e12,  # 1.5 times bf16's rate at a width of 768, and twice it at 4096.
    "cudnn 64": 240e12,
    "cudnn 128": 415e12,
    "flash 64": 170e12,
    "flash 128": 250e12,
    "fp32": 50e12,  # Not measured: three quarters of the data sheet's rate.
}
BYTES_A_SECOND = 3.0e12
SECONDS_A_LAUNCH = 1.5e-6
# The first step runs op by op, and the second is the first that may be replayed.
AUDITED_STEP = 3

# The most GB that a step may move outside its matmuls and attention, and of that in copies.
BUDGETS = {
    "gpt2": (47.5, 0.001),
    "qwen": (80.5, 0.001),
    "lora-0.6b": (74, 0.001),
    "lora-8b": (288, 0.001),
    "muon": (57, 2.3),
    "fp8-1b": (190, 0.001),
    "fp8-8b": (204, 0.001),
    "tiny": (0.088, 0.0001),
    "small": (1.06, 0.0001),
}


@dataclass(frozen=True)
class Launch:
    kind: str
    op: str
    name: str
    shapes: str
    flops: int
    bytes: int
    least_bytes: int
    is_replayed: bool

    @property
    def seconds(self) -> float:
        name = self.name
        if self.kind == "attention":
            library, width = name.split()
            name = f"{library} {64 if int(width) <= 64 else 128}"
        arithmetic = self.flops / FLOPS_A_SECOND[name] if self.flops else 0
        return SECONDS_A_LAUNCH + max(arithmetic, self.bytes / BYTES_A_SECOND)


@dataclass(frozen=True)
class Step:
    launches: list[Launch]
    fallbacks: list[str]
    tokens: int
    peak_bytes: int

    def of(self, *kinds: str) -> list[Launch]:
        return [launch for launch in self.launches if launch.kind in kinds]

    @property
    def seconds(self) -> float:
        return sum(launch.seconds for launch in self.launches)

    @property
    def other_gigabytes(self) -> float:
        return gigabytes(self.of("kernel", "copy", "aten"))

    def faults(self, most_gigabytes: float, most_copied: float) -> list[str]:
        faults = [f"falls back: {line}" for line in self.fallbacks]
        waits = dict.fromkeys(f"{wait.name} in {wait.op}" for wait in self.of("wait"))
        faults += [f"the host waits for {wait}" for wait in waits]
        work = self.of("matmul", "attention", "kernel")
        if not work or not all(launch.is_replayed for launch in work):
            faults.append("the step is not replayed as a graph")
        for what, moved, most in [
            ("outside matmuls", self.other_gigabytes, most_gigabytes),
            ("in copies and casts", gigabytes(self.of("copy")), most_copied),
        ]:
            if moved > most:
                faults.append(f"{moved:.4g} GB move {what}, and the budget is {most:g}")
        return faults


def gigabytes(launches: Iterable[Launch]) -> float:
    return sum(launch.bytes for launch in launches) / 1e9


def audit(name: str, overrides: Options) -> Step:
    with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryFile("w+") as log:
        job = job_named(name, Path(temporary)) | {
            "plugin": BUILD / "tests/lib/cuda_audit.so",
            "backend": "cuda-audit",
            "run.dir": Path(temporary) / "run",
            "run.check_memory": False,  # The plan counts this host's memory too.
        }
        if name in LORA_SHAPES:
            job["backend.document_tokens"] = LORA_SHAPES[name].document_tokens
        job |= overrides
        tokens = int(job["data.batch_size"]) * int(job["data.sequence_length"])
        # The run is killed after that step, since its end would hash every weight.
        with started(PROGRAM, job, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            step, launches = 0, []
            for fields in map(json.loads, process.stdout or []):
                if "kind" in fields:
                    launches.append(Launch(**fields))
                elif step < AUDITED_STEP:
                    step, launches = step + 1, []
                else:
                    log.seek(0)
                    fallbacks = re.findall(r"op \S+ runs in plain ATen.*", log.read())
                    return Step(launches, fallbacks, tokens, fields["peak_bytes"])
        log.seek(0)
        raise CommandError(f"{name} ended before step {AUDITED_STEP} did:\n{log.read()}")


def print_launches(step: Step, label: Callable[[Launch], tuple[str, ...]], *columns: str) -> None:
    groups = defaultdict(list)
    for launch in step.launches:
        groups[label(launch)].append(launch)
    rows = groups.items()
    print_heading(*columns, "Launches", "GFLOP", "GB", "Must move", "Estimated ms")
    for cells, group in sorted(rows, key=lambda row: -sum(one.seconds for one in row[1])):
        print_row(
            *cells,
            len(group),
            f"{sum(launch.flops for launch in group) / 1e9:,.0f}",
            f"{gigabytes(group):.3f}",
            f"{sum(launch.least_bytes for launch in group) / 1e9:.3f}",
            f"{1e3 * sum(launch.seconds for launch in group):.2f}",
        )


def by_name(launch: Launch) -> tuple[str, ...]:
    return launch.kind, "ATen's other ops" if launch.kind == "aten" else launch.name


def by_shape(launch: Launch) -> tuple[str, ...]:
    return launch.kind, launch.name, launch.op, launch.shapes


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-check audit", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS + FP8_JOBS))
    parser.add_argument("--launches", action="store_true", help="list them by op and shape")
    add_overrides(parser)
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.jobs if name not in BUDGETS]:
        parser.error(f"no job is called {unknown[0]}; there are: {', '.join(BUDGETS)}")
    has_faults = False
    for name in arguments.jobs or JOBS + FP8_JOBS:
        try:
            step = audit(name, dict(arguments.set))
        except CommandError as error:
            sys.exit(f"audit: {error}")
        print(
            f"\n{name}: an estimate of {1e3 * step.seconds:.2f} ms a step on an H100, or "
            f"{step.tokens / step.seconds:,.0f} tokens/s. {step.other_gigabytes:.4g} GB move "
            f"outside matmuls, and the tensors peak at {step.peak_bytes / 2**30:.1f} GiB."
        )
        if arguments.launches:
            print_launches(step, by_shape, "Kind", "Name", "Op", "Shapes")
        else:
            print_launches(step, by_name, "Kind", "Name")
        for fault in step.faults(*BUDGETS[name]):
            print(f"{name}: FAIL: {fault}")
            has_faults = True
    sys.exit(has_faults)


if __name__ == "__main__":
    main()
