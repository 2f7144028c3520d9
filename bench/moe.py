"""Trains the preset `moe` beside its dense twin `small`, and beside Mixtral in `transformers`."""

import argparse
from dataclasses import replace
from statistics import median

import transformers
from presets import PRESETS
from program import REPOSITORY
from run import (
    PYTORCH_ENVIRONMENT,
    describe_machine,
    measure_product,
    positive,
    print_heading,
    print_row,
    scratch,
    synthetic,
    time_peer,
    time_trainer,
    with_range,
)

DENSE, EXPERTS, ACTIVE = replace(PRESETS["small"], rows=16, timed_steps=4), 32, 4
# Their third way, batched_mm, copies an expert's matrices for each token that visits it.
PEERS = {
    "eager": ["--experts=eager"],
    "grouped_mm": ["--experts=grouped_mm"],
    "grouped_mm, compiled": ["--experts=grouped_mm", "--compile"],
}
MIXTRAL = {
    "num_hidden_layers": DENSE.layers,
    "hidden_size": DENSE.width,
    "num_attention_heads": DENSE.heads,
    "num_key_value_heads": DENSE.kv_heads,
    "intermediate_size": DENSE.mlp_width // ACTIVE,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": ACTIVE,
    "vocab_size": DENSE.vocabulary,
    "tie_word_embeddings": True,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench moe", description=__doc__)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], help="by default the faster one")
    parser.add_argument("--rounds", type=positive, default=3, help="turns for each side")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    dtype = arguments.dtype or ("bf16" if measure_product("bf16") else "fp32")
    job = synthetic(DENSE) | {"precision.dtype": dtype}
    flags = [f"--steps={DENSE.timed_steps}", "--batch", str(DENSE.rows), str(DENSE.tokens)]
    flags += ["--bf16"] * (dtype == "bf16")
    speeds: dict[str, list[float]] = {name: [] for name in ("moe", "small", *arguments.peers)}
    with scratch() as folder:
        config = transformers.AutoConfig.for_model("mixtral", **MIXTRAL)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        peer = [REPOSITORY / "bench/family_peer.py", folder]
        for _ in range(arguments.rounds):
            for name, found in speeds.items():
                measured = (
                    time_peer(*peer, *flags, *PEERS[name], env=PYTORCH_ENVIRONMENT)
                    if name in PEERS
                    else time_trainer(job | {"model.preset": name})
                )
                found.append(measured.tokens_per_second)

    print(f"{describe_machine()}, in {dtype}, {DENSE.rows} × {DENSE.tokens} tokens")
    print_heading("Model", "Tokens/s", "`moe` over it (range)")
    for name, found in speeds.items():
        ratios = [ours / other for ours, other in zip(speeds["moe"], found, strict=True)]
        label = f"`transformers`, {name}" if name in PEERS else f"`{name}`"
        print_row(label, f"{median(found):,.0f}", with_range(ratios) if name != "moe" else "")


if __name__ == "__main__":
    main()
