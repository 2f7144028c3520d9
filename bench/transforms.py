"""Times LoRA on GPT-2 beside transformers with peft, and what the other transforms cost `small`."""

import argparse
from pathlib import Path
from statistics import median

from huggingface_hub import hf_hub_download
from presets import PRESETS
from program import Options
from run import (
    PYTORCH_ENVIRONMENT,
    Measurement,
    describe_machine,
    measure_product,
    positive,
    print_heading,
    print_row,
    synthetic,
    time_peer,
    time_trainer,
    with_range,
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


def measure_ours(name: str, dtype: str, options: Options, transform: list[str]) -> Measurement:
    flags = [f"--transform.{setting}" for setting in transform]
    return time_trainer(synthetic(PRESETS[name]) | options | {"precision.dtype": dtype}, *flags)


def measure_peft(folder: Path, mode: str, targets: list[str], tuned: bool) -> Measurement:
    """Tuned, it has PyTorch's fused GELU for the model's own, and a malloc that keeps memory."""
    activation = "gelu_pytorch_tanh" if tuned else "gelu_new"
    flags = [{"mode": mode, "rank": RANK, "activation": activation}, "--targets", *targets]
    return time_peer(PEER, folder, *flags, env=PYTORCH_ENVIRONMENT if tuned else {})


def compare_lora(folder: Path, label: str, dtype: str, rounds: int) -> list[str]:
    """Of their modes, the fastest counts for speed, and the smallest for memory."""
    our_targets, their_targets = TARGETS[label]
    lora = [f"lora.rank={RANK}", f"lora.targets={our_targets}"]
    ours, their_peaks = [], []
    ratios: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(rounds):
        ours.append(measure_ours("gpt2", dtype, {"run.init_from": folder}, lora))
        for tuned, its_ratios in ratios.items():
            modes = [
                measure_peft(folder, mode, their_targets, tuned) for mode in THEIR_MODES[dtype]
            ]
            its_ratios.append(
                ours[-1].tokens_per_second / max(one.tokens_per_second for one in modes)
            )
            their_peaks += [one.peak_gigabytes for one in modes]
    return [
        label,
        f"{median(one.tokens_per_second for one in ours):.0f}",
        *map(with_range, ratios.values()),
        f"{max(one.peak_gigabytes for one in ours):.2f}",
        f"{min(their_peaks):.2f}",
    ]


def measure_losses(dtype: str) -> list[float]:
    """One round: the share of the speed that each transform costs."""
    plain, *speeds = (
        measure_ours("small", dtype, {"model.preset": "small"}, transform).tokens_per_second
        for transform in [[], *COSTS.values()]
    )
    return [1 - speed / plain for speed in speeds]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench transforms", description=__doc__)
    parser.add_argument("--only", choices=["lora", "costs"])
    parser.add_argument("--rounds", type=positive, default=3, help="the costs take twice as many")
    parser.add_argument(
        "--dtype", choices=THEIR_MODES, help="by default bf16 if oneDNN has it here"
    )
    arguments = parser.parse_args()
    dtype = arguments.dtype or ("bf16" if measure_product("bf16") else "fp32")
    print(f"{describe_machine()}, in {dtype}")
    if arguments.only != "costs":
        for file in ("config.json", "tokenizer.json", "model.safetensors"):
            folder = Path(hf_hub_download(MODEL, file)).parent
        ratios = ["Ratio to peft (range)", "To tuned peft"]
        print_heading("Adapters on", "Tokens/s", *ratios, "GB", "peft's")
        for label in TARGETS:
            print_row(*compare_lora(folder, label, dtype, arguments.rounds))
    if arguments.only != "lora":
        print_heading("On `small`", "Tokens/s lost (range)")
        rounds = [measure_losses(dtype) for _ in range(2 * arguments.rounds)]
        for label, losses in zip(COSTS, zip(*rounds, strict=True), strict=True):
            print_row(label, with_range(losses, ".1%"))


if __name__ == "__main__":
    main()
