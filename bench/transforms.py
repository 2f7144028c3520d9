"""Times LoRA on GPT-2 beside transformers with peft, and what the other transforms cost `small`."""

import argparse
import sys
from pathlib import Path
from statistics import median

from huggingface_hub import hf_hub_download
from presets import PRESETS, WARM_UP_STEPS
from run import (
    BUILD,
    PYTORCH_ENVIRONMENT,
    Measurement,
    describe_machine,
    positive,
    run,
    speed_in,
    step_speed,
    train,
)

MODEL = "openai-community/gpt2"
RANK = 8
PEER = Path(__file__).with_name("peft_peer.py")
# Ours, and the same layers under their names.
TARGETS = {
    "Q, K, V": ('["q_proj", "k_proj", "v_proj"]', ["c_attn"]),
    "attention and MLP": ('["self_attn", "mlp"]', ["c_attn", "c_proj", "c_fc"]),
}
THEIR_MODES = {"bf16": ["autocast", "bf16"], "fp32": ["fp32"]}
COSTS = {
    "static sparsity, 50%": ["sparsity.sparsity=0.5"],
    "compression, mx8-e4m3": ["compression.format=mx8-e4m3", "compression.filter=*_proj.weight"],
    "selective gradients": ["selective_grad.init_method=outlier"],
}


def measure_ours(
    name: str, dtype: str, options: dict[str, object], transform: list[str]
) -> Measurement:
    preset = PRESETS[name]
    options = options | {"backend": "cpu", "precision.dtype": dtype}
    options |= {"run.steps": WARM_UP_STEPS + preset.timed_steps}
    flags = [f"--transform.{setting}" for setting in transform]
    events, _, peak = train(BUILD / "bin/trainer", preset, options, flags)
    return Measurement(step_speed(events), peak)


def measure_peft(
    folder: Path, mode: str, targets: list[str], environment: dict[str, str]
) -> Measurement:
    flags = [f"--mode={mode}", f"--rank={RANK}", "--targets", *targets]
    text, peak = run([sys.executable, PEER, folder, *flags], environment)
    return Measurement(speed_in(text, PEER), peak)


def with_range(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def compare_lora(folder: Path, label: str, dtype: str, rounds: int) -> list[str]:
    """Their fastest mode counts for the speed, and their smallest, with malloc as it is, for memory."""
    our_targets, their_targets = TARGETS[label]
    lora = [f"lora.rank={RANK}", f"lora.targets={our_targets}"]
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(measure_ours("gpt2", dtype, {"run.init_from": folder}, lora))
        theirs.append(
            max(
                measure_peft(folder, mode, their_targets, PYTORCH_ENVIRONMENT).tokens_per_second
                for mode in THEIR_MODES[dtype]
            )
        )
    least = measure_peft(folder, THEIR_MODES[dtype][-1], their_targets, {}).peak_gigabytes
    speeds = [one.tokens_per_second for one in ours]
    return [
        label,
        dtype,
        f"{median(speeds):.0f}",
        f"{median(theirs):.0f}",
        with_range([one / other for one, other in zip(speeds, theirs, strict=True)], ".2f"),
        f"{max(one.peak_gigabytes for one in ours):.2f}",
        f"{least:.2f}",
    ]


def measure_cost(label: str, dtype: str, rounds: int) -> list[str]:
    def speed(transform: list[str]) -> float:
        return measure_ours("small", dtype, {"model.preset": "small"}, transform).tokens_per_second

    return [
        label,
        dtype,
        with_range([1 - speed(COSTS[label]) / speed([]) for _ in range(rounds)], ".1%"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench transforms", description=__doc__)
    parser.add_argument("--only", choices=["lora", "costs"])
    parser.add_argument(
        "--rounds", type=positive, default=3, help="the costs take three times as many"
    )
    parser.add_argument("--dtype", choices=THEIR_MODES, default="bf16")
    arguments = parser.parse_args()
    print(describe_machine())
    if arguments.only != "costs":
        for file in ("config.json", "tokenizer.json", "model.safetensors"):
            folder = Path(hf_hub_download(MODEL, file)).parent
        print(
            "\n| Adapters on | Type | Tokens/s | peft | Ratio (range) | Peak GB | peft's |\n"
            + "|---" * 7
            + "|"
        )
        for label in TARGETS:
            cells = compare_lora(folder, label, arguments.dtype, arguments.rounds)
            print(f"| {' | '.join(cells)} |", flush=True)
    if arguments.only != "lora":
        print("\n| On `small` | Type | Tokens/s lost (range) |\n|---|---|---|")
        for label in COSTS:
            cells = measure_cost(label, arguments.dtype, 3 * arguments.rounds)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
