"""Times trainer and PyTorch on the GPU in bf16, and holds the ratios to their floors."""

import re
import sys
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from jobs import CLOSING_STEPS, FP8_JOBS, JOBS, WARM_UP_STEPS, job_named
from program import PROGRAM, REPOSITORY, Event, Options, RunFolder, measure
from runs import Case, CheckError, Setup, forbid_fallbacks

WINDOWS = 9
DETERMINISTIC_FLOOR = 0.9
# As a share of a step. A copy that blocked training would take almost half of one of gpt2.
STALL_CEILING = 0.25
# As a share of the speed of the dense model with the same active matmuls.
EXPERTS_FLOOR = 0.5
# As a multiple of our speed in bf16.
FP8_FLOORS = {"fp8-8b": 1.25, "fp8-1b": 1.0}
# For each way to save memory: the job, its options, and as shares of the job's own figures the
# least speed and the most memory.
SAVINGS: dict[str, tuple[str, Options, float, float]] = {
    "qlora": ("lora-8b", {"precision.frozen_dtype": "nf4"}, 0.85, 0.85),
    "int8_state": ("fp8-1b", {"optimizer.state_dtype": "int8"}, 0.95, 0.9),
    "bf16_masters": ("fp8-1b", {"precision.master_dtype": "bf16"}, 0.95, 0.9),
    "offload": ("fp8-1b", {"optimizer.offload": True}, 0.2, 0.85),
}


@dataclass(frozen=True)
class Target:
    # The ratio is to the fastest of these. `default` is that mode of torch.compile.
    peer_modes: list[str]
    speed_floor: float | None
    limits_memory: bool = False
    peer: str = "pytorch_gpu_peer.py"


TARGETS = {
    "gpt2": Target(["default"], 1.15, limits_memory=True),
    "qwen": Target(["default"], 1.15, limits_memory=True),
    "lora-0.6b": Target(["eager", "default"], 2, peer="peft_gpu_peer.py"),
    "lora-8b": Target(["eager", "default"], 1.3, peer="peft_gpu_peer.py"),
    "muon": Target(["default"], None),
    "tiny": Target(["reduce-overhead"], 3),
    "small": Target(["reduce-overhead"], 1.5),
}


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    reserved_gib: float

    def __str__(self) -> str:
        return f"{self.tokens_per_second:,.0f} tokens/s, {self.reserved_gib:.2f} GiB reserved"


def tokens_per_second(steps: list[Event]) -> float:
    """By the clock over windows of many steps, since the host runs ahead of the device."""
    timed = steps[WARM_UP_STEPS - 1 : -CLOSING_STEPS]
    edges = timed[:: max(1, (len(timed) - 1) // WINDOWS)]
    return median(
        float(end["tokens"] * (end["step"] - start["step"]) / (end["time"] - start["time"]))
        for start, end in pairwise(edges)
    )


def train(name: str, setup: Setup, folder: Path, options: Options) -> RunFolder:
    job = job_named(name, folder.parent, setup.is_simulated) | options | setup.backend
    forbid_fallbacks("trainer", measure(PROGRAM, job, {"run.dir": folder}).output)
    return RunFolder(folder)


def measure_trainer(name: str, setup: Setup, folder: Path, options: Options) -> Measurement:
    """Prints its figure at once, as the peer's is, so that a time limit loses only later ones."""
    run = train(name, setup, folder, options)
    reserved = run.last("memory")["peak_reserved_bytes"]
    ours = Measurement(tokens_per_second(run.events("step")), reserved / 2**30)
    print(f"{folder.name}: {ours}")
    return ours


def measure_peer(name: str, mode: str, setup: Setup) -> Measurement:
    peer = setup.peer or REPOSITORY / "bench" / TARGETS[name].peer
    env = {"TORCHINDUCTOR_CACHE_DIR": str(REPOSITORY / "build/inductor")}
    flags = ["--miniature"] if setup.is_simulated else []
    text = measure(sys.executable, peer, name, mode, *flags, env=env).output
    figures = re.search(r"([\d.]+) tok/s.* reserved ([\d.]+) GiB", text)
    if figures is None:
        raise CheckError(f"{peer} did not print 'N tok/s ... reserved N GiB':\n{text}")
    theirs = Measurement(float(figures[1]), float(figures[2]))
    print(f"{peer.name}, {mode}: {theirs}")
    return theirs


def judge(setup: Setup, findings: dict[str, bool]) -> str:
    if setup.is_simulated:
        return "it ran; the figures of a simulation mean nothing"
    if misses := [finding for finding, is_met in findings.items() if not is_met]:
        raise CheckError("; ".join(misses))
    return "; ".join(findings)


def compare(name: str, setup: Setup, folder: Path) -> str:
    target = TARGETS[name]
    ours = measure_trainer(name, setup, folder / "trainer", {})
    modes = ["eager"] if setup.is_simulated else target.peer_modes
    peers = [measure_peer(name, mode, setup) for mode in modes]
    theirs = max(peers, key=lambda peer: peer.tokens_per_second)
    speed, floor = ours.tokens_per_second / theirs.tokens_per_second, target.speed_floor or 0
    findings = {
        f"{speed:.3f} of the peer's speed" + f", floor {floor}" * bool(floor): speed >= floor
    }
    if target.limits_memory and not setup.is_simulated:
        memory = ours.reserved_gib / theirs.reserved_gib
        findings[f"{memory:.3f} of its memory, ceiling 1"] = memory <= 1
    return judge(setup, findings)


def compare_deterministic(name: str, setup: Setup, folder: Path) -> str:
    usual = measure_trainer(name, setup, folder / "default", {})
    exact = measure_trainer(name, setup, folder / "deterministic", {"run.deterministic": True})
    kept = exact.tokens_per_second / usual.tokens_per_second
    finding = f"run.deterministic keeps {kept:.3f} of the speed, floor {DETERMINISTIC_FLOOR}"
    return judge(setup, {finding: kept >= DETERMINISTIC_FLOOR})


def compare_experts(setup: Setup, folder: Path) -> str:
    dense = measure_trainer("qwen", setup, folder / "dense", {})
    mixture: Options = {"model.experts": 32, "model.active_experts": 4}
    sparse = measure_trainer("qwen", setup, folder / "experts", mixture)
    kept = sparse.tokens_per_second / dense.tokens_per_second
    finding = f"4 of 32 experts keep {kept:.3f} of the dense speed, floor {EXPERTS_FLOOR}"
    return judge(setup, {finding: kept >= EXPERTS_FLOOR})


def compare_fp8(name: str, setup: Setup, folder: Path) -> str:
    full = measure_trainer(name, setup, folder / "bf16", {"precision.matmul": "full"})
    narrow: Options = {"backend.fp8_min_width": 0} if setup.is_simulated else {}
    fp8 = measure_trainer(name, setup, folder / "fp8", narrow)
    gain, floor = fp8.tokens_per_second / full.tokens_per_second, FP8_FLOORS[name]
    return judge(setup, {f"fp8 has {gain:.3f} of the speed of bf16, floor {floor}": gain >= floor})


def compare_saving(name: str, setup: Setup, folder: Path) -> str:
    job, options, floor, ceiling = SAVINGS[name]
    in_bf16: Options = {"precision.matmul": "full"}
    usual = measure_trainer(job, setup, folder / "default", in_bf16)
    saving = measure_trainer(job, setup, folder / name, in_bf16 | options)
    speed = saving.tokens_per_second / usual.tokens_per_second
    memory = saving.reserved_gib / usual.reserved_gib
    findings = {
        f"{speed:.3f} of the speed, floor {floor}": speed >= floor,
        f"{memory:.3f} of the memory, ceiling {ceiling}": memory <= ceiling,
    }
    return judge(setup, findings)


def measure_stall(setup: Setup, folder: Path) -> str:
    """By the clock, since a save may also slow the steps that do not wait for it."""
    period = 5 if setup.is_simulated else 15  # Long enough for each save to end before the next.
    tiers = {"ckpt": "emergency", "checkpoint.local_every": period, "run.steps": 4 * period + 2}
    run = train("gpt2", setup, folder / "saving", tiers)
    times = run.series("time")
    step = median(later - earlier for earlier, later in pairwise(times[WARM_UP_STEPS:]))
    # The first save also pins its buffer. Each span runs from just before a save to the next.
    spans = [times[end - 3] - times[end - 3 - period] for end in (3 * period, 4 * period)]
    lost = min(spans) - period * step
    saves = [event for event in run.events("checkpoint") if event["tier"] == "local"]
    waited = median(event["stall_seconds"] for event in saves[1:])
    finding = (
        f"a local save of {saves[0]['bytes'] / 1e9:.2f} GB costs {1e3 * lost:.1f} ms, "
        f"and the loop waits {1e3 * waited:.1f} ms; "
        f"the ceiling is {STALL_CEILING} of a step's {1e3 * step:.1f} ms"
    )
    return judge(setup, {finding: lost <= STALL_CEILING * step})


CASES: dict[str, Case] = {name: partial(compare, name) for name in JOBS[:4]}
CASES["stall"] = measure_stall
CASES |= {name: partial(compare_fp8, name) for name in FP8_JOBS}
CASES |= {name: partial(compare, name) for name in JOBS[4:]}
CASES["experts"] = compare_experts
CASES |= {name: partial(compare_saving, name) for name in SAVINGS}
CASES |= {
    f"{name}/deterministic": partial(compare_deterministic, name)
    for name in ("gpt2", "qwen", "tiny", "small")
}
