"""Times trainer and torch.compile on the GPU in bf16, and holds the ratios to their floors."""

import argparse
import re
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from presets import GPU_SHAPES, Preset
from program import REPOSITORY, Event, Options
from run import add_overrides, run, synthetic, train
from runs import CheckError, forbid_fallbacks

WARM_UP_STEPS = 10
WINDOWS = 9
# An event is written a step late, except the last, which therefore comes early.
CLOSING_STEPS = 2
DETERMINISTIC_FLOOR = 0.9


@dataclass(frozen=True)
class Target:
    peer_mode: str
    speed_floor: float
    limits_memory: bool


TARGETS = {
    "tiny": Target("reduce-overhead", 3, limits_memory=False),
    "small": Target("reduce-overhead", 1.5, limits_memory=False),
    "gpt2": Target("default", 1.05, limits_memory=True),
    "qwen": Target("default", 1.05, limits_memory=True),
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


def measure_trainer(shape: Preset, overrides: Options) -> Measurement:
    options = {
        "backend": "cuda",
        "precision.dtype": "bf16",
        "run.steps": WARM_UP_STEPS + shape.timed_steps + CLOSING_STEPS,
        "data.micro_batch_size": shape.rows,  # As in PyTorch, or memory would not compare.
        "model.arch": "llama" if shape.llama else "gpt2",
        "model.layers": shape.layers,
        "model.width": shape.width,
        "model.heads": shape.heads,
        "model.kv_heads": shape.kv_heads,
        "model.mlp_width": shape.mlp_width,
        "model.vocab_size": shape.vocabulary,
    }
    found, usage = train(synthetic(shape) | options | overrides)
    forbid_fallbacks("bench: trainer", usage.output)
    if not found["memory"]:
        sys.exit("bench: trainer wrote no memory event")
    reserved = found["memory"][-1]["peak_reserved_bytes"]
    return Measurement(tokens_per_second(found["step"]), reserved / 2**30)


def measure_pytorch(peer: Path, name: str) -> Measurement:
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(REPOSITORY / "build/inductor")}
    text = run(sys.executable, peer, name, TARGETS[name].peer_mode, env=environment).output
    figures = re.search(r"([\d.]+) tok/s.* reserved ([\d.]+) GiB", text)
    if figures is None:
        sys.exit(f"bench: {peer} did not print 'N tok/s ... reserved N GiB':\n{text}")
    return Measurement(float(figures[1]), float(figures[2]))


def judge(name: str, finding: str, met: bool) -> bool:
    print(f"bench: {name}: {finding}: {'pass' if met else 'MISS'}")
    return met


def compare(name: str, peer: Path, overrides: Options) -> bool:
    """Prints each figure at once, so that a time limit loses only the later ones."""
    shape, target = GPU_SHAPES[name], TARGETS[name]
    ours = measure_trainer(shape, overrides)
    print(f"bench: {name}: trainer, {shape.rows} x {shape.tokens}: {ours}")
    exact = measure_trainer(shape, overrides | {"run.deterministic": True})
    print(f"bench: {name}: with run.deterministic: {exact}")
    theirs = measure_pytorch(peer, name)
    print(f"bench: {name}: torch.compile, {target.peer_mode}: {theirs}")

    speed = ours.tokens_per_second / theirs.tokens_per_second
    kept = exact.tokens_per_second / ours.tokens_per_second
    floors = [
        (f"{speed:.3f} of PyTorch's speed", speed, target.speed_floor),
        (f"run.deterministic keeps {kept:.3f} of the speed", kept, DETERMINISTIC_FLOOR),
    ]
    met = [judge(name, f"{text}, floor {floor}", ratio >= floor) for text, ratio, floor in floors]
    if target.limits_memory:
        memory = ours.reserved_gib / theirs.reserved_gib
        met.append(judge(name, f"{memory:.3f} of PyTorch's memory, ceiling 1", memory <= 1))
    return all(met)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev gpu-check bench", description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(TARGETS))
    parser.add_argument(
        "--peer",
        type=Path,
        default=REPOSITORY / "bench/pytorch_gpu_peer.py",
        help="another script with the arguments and output of pytorch_gpu_peer.py",
    )
    add_overrides(parser)
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.shapes if name not in TARGETS]:
        parser.error(f"no shape is called {unknown[0]}; there are: {', '.join(TARGETS)}")
    if not arguments.peer.is_file():
        parser.error(f"{arguments.peer} is not a file")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    met = []
    for name in arguments.shapes or TARGETS:
        try:
            met.append(compare(name, arguments.peer, dict(arguments.set)))
        except (CheckError, SystemExit) as failure:  # The other shapes may still tell something.
            print(f"{failure}\nbench: {name}: FAIL")
            met.append(False)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
