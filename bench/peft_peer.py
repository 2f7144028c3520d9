"""Trains LoRA on a published model with transformers and peft, and prints its speed."""

import argparse
import time
from statistics import median

import peft
import torch
import transformers
from presets import PRESETS, WARM_UP_STEPS

MODES = {
    "fp32": (torch.float32, False),
    "autocast": (torch.float32, True),
    "bf16": (torch.bfloat16, False),
}


def time_lora(
    base: transformers.PreTrainedModel,
    config: peft.LoraConfig,
    batch: tuple[int, int],
    steps: int,
    autocasts: bool = False,
) -> None:
    model = peft.get_peft_model(base, config, autocast_adapter_dtype=False).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    speeds = []
    for _ in range(WARM_UP_STEPS + steps):
        ids = torch.randint(base.config.vocab_size, batch)
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
            loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        speeds.append(ids.numel() / (time.perf_counter() - start))
    print(f"median {median(speeds[WARM_UP_STEPS:]):.1f} tok/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--mode", choices=MODES, required=True)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--activation", required=True)
    arguments = parser.parse_args()
    dtype, autocasts = MODES[arguments.mode]
    # The published model has dropout, which ours leaves out by default.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model,
        dtype=dtype,
        attn_pdrop=0,
        embd_pdrop=0,
        resid_pdrop=0,
        activation_function=arguments.activation,
    )
    config = peft.LoraConfig(
        r=arguments.rank,
        lora_alpha=2 * arguments.rank,
        target_modules=arguments.targets,
        fan_in_fan_out=True,
    )
    preset = PRESETS["gpt2"]
    time_lora(model, config, (preset.rows, preset.tokens), preset.timed_steps, autocasts)


if __name__ == "__main__":
    main()
