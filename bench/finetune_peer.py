"""Tunes a model on chats for two epochs, in TRL or in a lean loop, and prints the second's time."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

RATE = 1e-4


def adapters(rank: int) -> Any:
    return peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")


def in_trl(model: Any, tokenizer: Any, chats: list[Any], arguments: argparse.Namespace) -> float:
    # TRL trains on only the answer when it is given apart from its prompt.
    records = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats]
    began = []
    clock = transformers.TrainerCallback()
    clock.on_epoch_begin = lambda *_, **__: began.append(time.perf_counter())
    with tempfile.TemporaryDirectory() as folder:
        config = trl.SFTConfig(
            folder,
            per_device_train_batch_size=arguments.batch,
            num_train_epochs=2,
            learning_rate=RATE,
            bf16=arguments.dtype == "bf16",
            use_cpu=True,
            gradient_checkpointing=False,
            optim="adamw_torch_fused",
            train_sampling_strategy="group_by_length",  # Its fastest setting on a CPU.
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trl.SFTTrainer(
            model,
            args=config,
            train_dataset=datasets.Dataset.from_list(records),
            processing_class=tokenizer,
            callbacks=[clock],
            peft_config=adapters(arguments.rank) if arguments.rank else None,
        ).train()
    return time.perf_counter() - began[-1]


def in_lean_loop(
    model: Any, tokenizer: Any, chats: list[Any], arguments: argparse.Namespace
) -> float:
    """It pads to each batch's longest example, and computes only the logits that have a target."""
    examples = []
    for chat in chats:
        prompt = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True)["input_ids"]
        ids = torch.tensor(tokenizer.apply_chat_template(chat)["input_ids"])
        examples.append((ids, ids.masked_fill(torch.arange(len(ids)) < len(prompt), -100)))
    if arguments.rank:
        # The adapters are put into the model itself.
        peft.get_peft_model(model, adapters(arguments.rank), autocast_adapter_dtype=False)
    trained = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, fused=True)
    autocasts = arguments.dtype == "bf16" and not arguments.rank
    pad = torch.nn.utils.rnn.pad_sequence
    for epoch in range(2):
        random.Random(epoch).shuffle(examples)
        began = time.perf_counter()
        for first in range(0, len(examples), arguments.batch):
            rows, labels = zip(*examples[first : first + arguments.batch], strict=True)
            targets = pad(labels, batch_first=True, padding_value=-100)[:, 1:]
            with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
                # Padding comes last, so causal attention needs no mask for it.
                hidden = model.model(pad(rows, batch_first=True)[:, :-1], use_cache=False)[0]
                logits = model.lm_head(hidden[targets >= 0])
            torch.nn.functional.cross_entropy(logits.float(), targets[targets >= 0]).backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("chats", type=Path)
    parser.add_argument("--loop", choices=["trl", "lean"], required=True)
    parser.add_argument("--dtype", choices=["bf16", "fp32"], required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--rank", type=int, required=True, help="0 trains all weights")
    arguments = parser.parse_args()
    is_narrow = arguments.rank and arguments.dtype == "bf16"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.bfloat16 if is_narrow else torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    chats = [json.loads(line)["messages"] for line in arguments.chats.read_text().splitlines()]
    loop = in_lean_loop if arguments.loop == "lean" else in_trl
    print(f"epoch {loop(model, tokenizer, chats, arguments):.3f} s")


if __name__ == "__main__":
    main()
