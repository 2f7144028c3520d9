"""Times greedy decoding at GPT-2's size, beside `generate` of transformers with its cache."""

import argparse
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from program import PROGRAM
from run import describe_machine, positive, print_heading, print_row, run, scratch, with_range

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Timing:
    first_token_seconds: float
    tokens_per_second: float


class Clock:
    """A streamer that notes the time of the prompt, and then of each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def save_model(folder: Path) -> None:
    options = ["--model.preset=gpt2", "--run.steps=1", "--optimizer.lr=1e-6"]
    options += [f"--data.train={__file__}", "--data.sequence_length=64", "--data.batch_size=1"]
    run(PROGRAM, f"--run.dir={folder}", "--optimizer.name=sgd", *options)


def time_ours(folder: Path, dtype: str, prompt: int, tokens: int) -> Timing:
    flags = [f"--prompt={'a' * prompt}", f"--tokens={tokens}", "--temperature=0", "--ignore-end"]
    flags += ["--backend=cpu", f"--precision.dtype={dtype}", "--data.sequence_length=1024"]
    flags += [f"--run.threads={torch.get_num_threads()}", "--log.level=info"]
    log = run(PROGRAM, "generate", folder, *flags).output
    times = re.search(r"first token took ([\d.]+) s, and (\d+) more took ([\d.]+) s", log)
    if times is None:
        sys.exit(f"bench: trainer did not log its times:\n{log}")
    return Timing(float(times[1]), int(times[2]) / float(times[3]))


def time_theirs(model: Any, prompt: int, tokens: int) -> Timing:
    clock = Clock()
    ids = torch.full((1, prompt), ord("a"))
    settings = {"max_new_tokens": tokens, "do_sample": False, "use_cache": True}
    with torch.inference_mode():
        model.generate(ids, attention_mask=torch.ones_like(ids), streamer=clock, **settings)
    start, first, *later = clock.times
    return Timing(first - start, len(later) / (later[-1] - first))


def read_gigabytes_per_second() -> float:
    """Of summing a tensor that fits no cache."""
    values = torch.ones(125_000_000)
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        values.sum()
        seconds.append(time.perf_counter() - start)
    return int(values.nbytes) / min(seconds) / 1e9


def compare(folder: Path, dtype: str, arguments: argparse.Namespace) -> list[str]:
    config = transformers.GPT2Config(bos_token_id=None, eos_token_id=None)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=DTYPES[dtype]).eval()
    sizes = arguments.prompt, arguments.tokens
    time_theirs(model, arguments.prompt, 2)
    rounds = [
        (time_ours(folder, dtype, *sizes), time_theirs(model, *sizes))
        for _ in range(arguments.rounds)
    ]
    ours, theirs = zip(*rounds, strict=True)
    ratios = [one.tokens_per_second / other.tokens_per_second for one, other in rounds]
    speed = median(timing.tokens_per_second for timing in ours)
    return [
        dtype,
        f"{speed:.1f}",
        f"{median(timing.tokens_per_second for timing in theirs):.1f}",
        with_range(ratios),
        f"{speed * sum(weight.nbytes for weight in model.parameters()) / 1e9:.0f}",
        *(f"{median(one.first_token_seconds for one in side):.2f}" for side in (ours, theirs)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench generate", description=__doc__)
    parser.add_argument("--prompt", type=positive, default=128, help="its tokens")
    parser.add_argument("--tokens", type=positive, default=128)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--dtype", choices=DTYPES, nargs="+", default=list(DTYPES))
    arguments = parser.parse_args()
    if arguments.tokens < 2 or arguments.prompt + arguments.tokens > 1024:
        parser.error("--tokens must be at least 2, and with --prompt at most 1024")
    print(
        f"{describe_machine()}; transformers {transformers.__version__}; {arguments.tokens} tokens "
        f"after {arguments.prompt}; PyTorch sums memory at {read_gigabytes_per_second():.0f} GB/s"
    )
    speeds = ["Tokens/s", "transformers", "Ratio (range)", "Weights read, GB/s"]
    print_heading("Type", *speeds, "First token, s", "transformers")
    with scratch() as folder:
        save_model(folder)
        for dtype in arguments.dtype:
            print_row(*compare(folder, dtype, arguments))


if __name__ == "__main__":
    main()
