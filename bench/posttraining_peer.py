"""Runs two epochs of DPO, distillation or GRPO in TRL, and prints the second's time."""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from trl.experimental import gkd


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objective", choices=["dpo", "distill", "grpo"])
    parser.add_argument("model")
    parser.add_argument("records", type=Path)
    parser.add_argument("--dtype", choices=["bf16", "fp32"], required=True)
    parser.add_argument("--batch", type=int, required=True, help="in records")
    parser.add_argument("--rank", type=int, required=True, help="0 trains all weights")
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--teacher")
    parser.add_argument("--pattern", help="a completion that contains it is rewarded")
    parser.add_argument("--group_size", type=int)
    parser.add_argument("--max_new_tokens", type=int)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    narrow = torch.bfloat16 if arguments.dtype == "bf16" else torch.float32

    def load(folder: str, dtype: torch.dtype) -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    def reward(completions: list[Any], **_: Any) -> list[float]:
        texts = (completion[0]["content"] for completion in completions)
        return [float(bool(re.search(arguments.pattern, text))) for text in texts]

    began = []
    clock = transformers.TrainerCallback()
    clock.on_epoch_begin = lambda *_, **__: began.append(time.perf_counter())
    records = [json.loads(line) for line in arguments.records.read_text().splitlines()]
    adapters = peft.LoraConfig(
        r=arguments.rank, lora_alpha=2 * arguments.rank, target_modules="all-linear"
    )
    parts = {
        "model": load(arguments.model, narrow if arguments.rank else torch.float32),
        "train_dataset": datasets.Dataset.from_list(records),
        "processing_class": transformers.AutoTokenizer.from_pretrained(arguments.model),
        "callbacks": [clock],
        "peft_config": adapters if arguments.rank else None,
    }
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "output_dir": folder,
            "per_device_train_batch_size": arguments.batch * (arguments.group_size or 1),
            "num_train_epochs": 2,
            "learning_rate": arguments.lr,
            "bf16": arguments.dtype == "bf16",
            "use_cpu": True,
            "gradient_checkpointing": False,
            "optim": "adamw_torch_fused",
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        if arguments.objective == "dpo":
            # As with ours, the reference is then computed before the epochs, and not in them.
            config = trl.DPOConfig(precompute_ref_log_probs=True, **settings)
            trl.DPOTrainer(args=config, **parts).train()
        elif arguments.objective == "distill":
            config = gkd.GKDConfig(lmbda=0, beta=0, **settings)
            teacher = load(arguments.teacher, narrow)
            gkd.GKDTrainer(args=config, teacher_model=teacher, **parts).train()
        else:
            config = trl.GRPOConfig(
                num_generations=arguments.group_size,
                max_completion_length=arguments.max_new_tokens,
                **settings,
            )
            trl.GRPOTrainer(args=config, reward_funcs=reward, **parts).train()
    print(f"epoch {time.perf_counter() - began[-1]:.3f} s")


if __name__ == "__main__":
    main()
