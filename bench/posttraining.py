"""Times an epoch of DPO, distillation and GRPO beside TRL, and generation in batches."""

import argparse
import json
import re
import sys
from pathlib import Path
from statistics import median
from typing import Any

from finetune import MODEL, RANKS, download, make_chats, time_peer, time_second_epoch
from program import PROGRAM, Options
from run import (
    describe_machine,
    measure_product,
    positive,
    print_heading,
    print_row,
    run,
    scratch,
    with_range,
)

TEACHER = "HuggingFaceTB/SmolLM2-360M-Instruct"
PEER = [sys.executable, Path(__file__).with_name("posttraining_peer.py")]
BATCHES = {"dpo": 4, "distill": 4, "grpo": 4}
# About half of the completions have a comma and later a full stop, so hardly a group is tied.
GRPO = {"pattern": r",[^.]*\.", "group_size": 8, "max_new_tokens": 64}
RATE = 1e-6


def make_records(objective: str, count: int) -> list[Any]:
    chats = [json.loads(line)["messages"] for line in make_chats(2 * count).splitlines()]
    if objective == "dpo":
        pairs = zip(chats[:count], chats[count:], strict=True)
        return [{"prompt": one[:1], "chosen": one[1:], "rejected": two[1:]} for one, two in pairs]
    if objective == "grpo":
        return [{"prompt": chat[:1]} for chat in chats[: count // 2]]
    return [{"messages": chat} for chat in chats[:count]]


def write_records(path: Path, records: list[Any]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def compare(objective: str, kind: str, model: str, records: Path, dtype: str, rounds: int) -> None:
    own: Options = GRPO if objective == "grpo" else {}
    if objective == "distill":
        own = {"teacher": download(TEACHER)}
    job = {"run.init_from": model, "data.train": records, "data.batch_size": BATCHES[objective]}
    job |= {"optimizer.lr": RATE, "transform.lora.rank": RANKS[kind] or None}
    job |= {f"objective.{key}": value for key, value in (own | {"name": objective}).items()}
    flags = own | {"dtype": dtype, "batch": BATCHES[objective], "rank": RANKS[kind], "lr": RATE}
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(time_second_epoch(job))
        theirs.append(time_peer(*PEER, objective, model, records, flags))
    print_row(
        objective,
        kind,
        *(f"{median(one[0] for one in side):.1f}" for side in (ours, theirs)),
        with_range([its[0] / mine[0] for mine, its in zip(ours, theirs, strict=True)]),
        *(f"{max(one[-1] for one in side):.2f}" for side in (ours, theirs)),
    )


def generation_speed(model: str, prompts: Path, at_a_time: int) -> float:
    flags = {
        "log.level": "info",
        "prompts": prompts,
        "batch-size": at_a_time,
        "tokens": 128,
        "temperature": 1,
    }
    said = run(PROGRAM, "generate", model, flags).output
    tokens, seconds = re.findall(r"(\d+) tokens for \d+ prompts took ([\d.]+) s", said)[-1]
    return int(tokens) / float(seconds)


def compare_generation(model: str, folder: Path, rounds: int) -> None:
    openings = [{"prompt": f"Chapter {number}. It was"} for number in range(1, 97)]
    few, many = (write_records(folder / f"{n}.jsonl", openings[:n]) for n in (6, len(openings)))
    pairs = [
        (generation_speed(model, few, 1), generation_speed(model, many, 32)) for _ in range(rounds)
    ]
    print_heading("Tokens/s of one sequence", "Of 32 at a time", "Ratio (range)")
    speeds = (f"{median(side):.0f}" for side in zip(*pairs, strict=True))
    print_row(*speeds, with_range([batch / one for one, batch in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench posttraining", description=__doc__)
    jobs = [*BATCHES, "generate"]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--only", choices=RANKS)
    parser.add_argument("--records", type=positive, default=16, help="GRPO takes half as many")
    parser.add_argument("--rounds", type=positive, default=1)
    arguments = parser.parse_args()
    model = download(MODEL)
    dtype = "bf16" if measure_product("bf16") else "fp32"
    print(f"{describe_machine()}; {MODEL} in {dtype}")
    print_heading(
        "Objective", "Weights", "Seconds an epoch", "TRL's", "Ratio (range)", "Peak GB", "TRL's"
    )
    with scratch() as folder:
        for job in arguments.jobs:
            if job == "generate":
                compare_generation(model, folder, max(3, arguments.rounds))
                continue
            records = write_records(folder / f"{job}.jsonl", make_records(job, arguments.records))
            for kind in [arguments.only] if arguments.only else RANKS:
                compare(job, kind, model, records, dtype, arguments.rounds)


if __name__ == "__main__":
    main()
