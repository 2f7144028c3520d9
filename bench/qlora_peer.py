"""Trains QLoRA with transformers, peft and bitsandbytes, and prints its speed."""

import argparse
import time
from statistics import median

import peft
import torch
import transformers
from presets import WARM_UP_STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("rank", "sequences", "tokens", "steps"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    # Its fastest form: all in bf16, with neither double quantization nor activation checkpointing.
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, quantization_config=quantization, dtype=dtype, device_map="cpu"
    )
    config = peft.LoraConfig(r=arguments.rank, target_modules="all-linear")
    model = peft.get_peft_model(model, config, autocast_adapter_dtype=False).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    speeds = []
    for _ in range(WARM_UP_STEPS + arguments.steps):
        ids = torch.randint(model.config.vocab_size, (arguments.sequences, arguments.tokens))
        start = time.perf_counter()
        model(ids, labels=ids, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        speeds.append(ids.numel() / (time.perf_counter() - start))
    print(f"median {median(speeds[WARM_UP_STEPS:]):.1f} tok/s")


if __name__ == "__main__":
    main()
