"""Trains with less precision and with the default, and compares their validation losses."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean, stdev

import tokenizers
from finetune import MODEL
from huggingface_hub import snapshot_download
from program import REPOSITORY, Options
from run import describe_machine, positive, print_heading, print_row, scratch, train

VARIANTS: dict[str, Options] = {
    "int8": {"precision.matmul": "int8"},
    "int8-backward": {"precision.matmul": "int8", "precision.matmul_passes": "backward"},
    "int8-state": {"optimizer.state_dtype": "int8"},
    "bf16-masters": {"precision.master_dtype": "bf16"},
}
# A variant with faster matmuls that ends behind is run again with this many times the steps.
LONGER = 1.1


@dataclass(frozen=True)
class Job:
    steps: int
    seeds: int
    # It is given the text, and a folder for what it needs to write.
    arguments: Callable[[Path, Path], list[object]]


@dataclass(frozen=True)
class Outcome:
    losses: list[float]
    # Of the steps alone, since starting and evaluating take the same time in all variants.
    seconds: float


def of_shakespeare(_text: Path, _folder: Path) -> list[object]:
    return [REPOSITORY / "examples/shakespeare.toml"]


def of_small(rate: float, text: Path, folder: Path) -> list[object]:
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train(str(text), 8192, show_progress=False, special_tokens=["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    options = {"model.preset": "small", "data.tokenizer": folder / "tokenizer.json"}
    return [options | {"data.eval_fraction": 0.1, "optimizer.lr": rate}]


def of_fine_tune(rate: float, _text: Path, _folder: Path) -> list[object]:
    model = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    batch = {"data.batch_size": 4, "data.sequence_length": 256, "data.eval_fraction": 0.03}
    return [batch | {"run.init_from": model, "optimizer.lr": rate}]


# Its steps are below bf16's spacing, so bf16 matmuls would hide most of what fp32 masters learn.
def of_gentle_fine_tune(text: Path, folder: Path) -> list[object]:
    return [*of_fine_tune(1e-5, text, folder), {"precision.dtype": "fp32"}]


JOBS = {
    "shakespeare": Job(2000, 6, of_shakespeare),
    "small": Job(200, 3, partial(of_small, 1e-3)),
    # At a lower rate, two runs of one seed stay close, so few seeds show a small difference.
    "gentle-small": Job(200, 3, partial(of_small, 3e-4)),
    "fine-tune": Job(25, 3, partial(of_fine_tune, 1e-4)),
    "gentle-fine-tune": Job(25, 1, of_gentle_fine_tune),
}


def run_seeds(arguments: list[object], steps: int, seeds: int) -> Outcome:
    losses, seconds = [], []
    for seed in range(seeds):
        found, _ = train(*arguments, {"run.steps": steps, "run.seed": seed, "ckpt": "none"})
        losses.append(found["eval"][-1]["loss"])
        first, last = found["step"][1], found["step"][-1]
        seconds.append((last["time"] - first["time"]) * steps / (last["step"] - first["step"]))
    return Outcome(losses, mean(seconds))


def difference(ours: Outcome, default: Outcome) -> str:
    """Seed by seed, with its standard error."""
    shares = [mine / its - 1 for mine, its in zip(ours.losses, default.losses, strict=True)]
    error = f" ± {stdev(shares) / math.sqrt(len(shares)):.2%}" if len(shares) > 1 else ""
    return f"{mean(shares):+.2%}{error}"


def seconds_to_reach(loss: float, ours: Outcome, longer: Callable[[], Outcome]) -> float:
    """By a line through two runs, each with its whole schedule."""
    behind = mean(ours.losses) - loss
    if behind <= 0:
        return ours.seconds
    gained = mean(ours.losses) - mean(longer().losses)
    return ours.seconds * (1 + (LONGER - 1) * behind / gained) if gained > 0 else math.inf


def compare(name: str, arguments: argparse.Namespace, folder: Path) -> None:
    job = JOBS[name]
    given = [*job.arguments(arguments.text, folder), {"data.train": arguments.text.absolute()}]
    seeds = arguments.seeds or job.seeds
    default = run_seeds(given, job.steps, seeds)
    target = mean(default.losses)
    print_row(name, seeds, "default", f"{target:.4f}", "", *[f"{default.seconds:.1f}"] * 2)
    for variant in arguments.variants:
        varied = [*given, VARIANTS[variant]]
        ours = run_seeds(varied, job.steps, seeds)
        longer = partial(run_seeds, varied, round(LONGER * job.steps), seeds)
        equal = (
            seconds_to_reach(target, ours, longer)
            if "precision.matmul" in VARIANTS[variant]
            else None
        )
        cells = [f"{mean(ours.losses):.4f}", difference(ours, default), f"{ours.seconds:.1f}"]
        print_row(name, seeds, variant, *cells, f"{equal:.1f}" if equal else "")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)
    parser.add_argument("text", type=Path, help="tinyshakespeare.txt")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS)[:3])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["int8"])
    parser.add_argument("--seeds", type=positive, help="by default 1 to 6, by the job")
    arguments = parser.parse_args()
    print(describe_machine())
    columns = ["Validation loss", "Difference", "Seconds", "To the default's loss"]
    print_heading("Job", "Seeds", "Precision", *columns)
    with scratch() as folder:
        for name in arguments.jobs:
            compare(name, arguments, folder)


if __name__ == "__main__":
    main()
