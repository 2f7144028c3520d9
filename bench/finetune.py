"""Times an epoch of fine-tuning on uneven chats, beside TRL and a lean loop on transformers."""

import argparse
import json
import math
import random
import re
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from program import REPOSITORY, Options
from run import (
    PYTORCH_ENVIRONMENT,
    describe_machine,
    measure_product,
    positive,
    print_heading,
    print_row,
    run,
    scratch,
    train,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER = [sys.executable, Path(__file__).with_name("finetune_peer.py")]
PEER_ENVIRONMENT = PYTORCH_ENVIRONMENT | {"HF_HUB_DISABLE_TELEMETRY": "1", "TQDM_DISABLE": "1"}
LOOPS = {"TRL, grouped by length": "trl", "Lean loop": "lean"}
RANKS = {"LoRA": 16, "Full": 0}


def download(name: str) -> str:
    return str(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


def make_chats(count: int) -> str:
    """Cuts questions and answers from the manual. Their lengths are log-normal, as in real sets."""
    pages = sorted(REPOSITORY.glob("docs/*/*.md"))
    words = re.findall(r"[A-Za-z]+[,.]?", " ".join(page.read_text() for page in pages))
    dice = random.Random(0)

    def say(role: str, median: int) -> dict[str, str]:
        length = min(max(round(dice.lognormvariate(math.log(median), 0.8)), 2), 280)
        first = dice.randrange(len(words) - length)
        return {"role": role, "content": " ".join(words[first : first + length])}

    chats = ({"messages": [say("user", 35), say("assistant", 60)]} for _ in range(count))
    return "".join(json.dumps(chat) + "\n" for chat in chats)


def time_second_epoch(job: Options) -> tuple[float, float, float]:
    """Returns its seconds, its tokens a second, and the run's peak in GB."""
    found, usage = train(job | {"run.epochs": 2, "data.eval_fraction": 0})
    last_of_first, *steps = found["step"][len(found["step"]) // 2 - 1 :]
    seconds = steps[-1]["time"] - last_of_first["time"]
    return seconds, sum(step["tokens"] for step in steps) / seconds, usage.peak_bytes / 1e9


def time_peer(*command: object) -> tuple[float, float]:
    usage = run(*command, env=PEER_ENVIRONMENT)
    return float(re.findall(r"epoch ([\d.]+) s", usage.output)[-1]), usage.peak_bytes / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench finetune", description=__doc__)
    parser.add_argument("chats", type=Path, nargs="?", help="JSON Lines; by default 64 are made")
    parser.add_argument("--batch", type=positive, default=8, help="it should divide their number")
    parser.add_argument("--only", choices=RANKS)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    model = download(MODEL)
    dtype = "bf16" if measure_product("bf16") else "fp32"
    print(f"{describe_machine()}; {MODEL} in {dtype}, batches of {arguments.batch}")
    print_heading("Weights", "Trainer", "Seconds an epoch", "Times ours", "Peak GB")
    with scratch() as folder:
        chats = arguments.chats or folder / "chats.jsonl"
        if not arguments.chats:
            chats.write_text(make_chats(64))
        for kind in [arguments.only] if arguments.only else RANKS:
            job = {"run.init_from": model, "data.train": chats, "data.batch_size": arguments.batch}
            job |= {"optimizer.lr": 1e-4, "transform.lora.rank": RANKS[kind] or None}
            ours, speed, peak = time_second_epoch(job)
            print_row(kind, f"`trainer`, {speed:.0f} tokens/s", f"{ours:.1f}", 1, f"{peak:.2f}")
            for name, loop in {} if arguments.no_peers else LOOPS.items():
                flags = {"loop": loop, "dtype": dtype, "batch": arguments.batch}
                theirs, peak = time_peer(*PEER, model, chats, flags | {"rank": RANKS[kind]})
                print_row(kind, name, f"{theirs:.1f}", f"{theirs / ours:.2f}", f"{peak:.2f}")
            packed = {"data.packing": True, "data.sequence_length": 1024, "data.batch_size": 2}
            packed_speed = time_second_epoch(job | packed)[1]
            print_row(kind, f"`trainer`, packed, {packed_speed:.0f} tokens/s", "", "", "")


if __name__ == "__main__":
    main()
