"""Trains QLoRA with transformers, peft and bitsandbytes, and prints its speed."""

import argparse

import peft
import torch
import transformers
from peft_peer import time_lora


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
    time_lora(model, config, (arguments.sequences, arguments.tokens), arguments.steps)


if __name__ == "__main__":
    main()
