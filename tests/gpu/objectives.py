"""Trains with each objective on the GPU, and checks it against the reference backend."""

import json
import random
from functools import partial
from pathlib import Path

from features import REFERENCE
from program import Options
from runs import Case, Run, Setup

STEPS = 6
OBJECTIVES: dict[str, Options] = {
    "dpo": {"objective.sft_weight": 0.1, "transform.lora.rank": 8},
    "kto": {},
    "distill": {"objective.beta": 0.5},
    # An untrained model meets this pattern about half of the time.
    "grpo": {"objective.pattern": "[0-9a-z]", "objective.max_new_tokens": 5, "objective.beta": 0.1}
    | {"objective.group_size": 4, "objective.num_iterations": 2},
}
COLUMNS = {"dpo": ["chosen", "rejected"], "kto": ["completion", "label"], "distill": ["completion"]}


def write_records(path: Path, columns: list[str]) -> Path:
    dice = random.Random(0)

    def value(column: str) -> object:
        text = "".join(dice.choices("abcdef", k=dice.randint(1, 7)))
        return dice.random() < 0.5 if column == "label" else text

    records = ({column: value(column) for column in ["prompt", *columns]} for _ in range(80))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def check_objective(name: str, setup: Setup, folder: Path) -> str:
    records = write_records(folder / "records.jsonl", COLUMNS.get(name, []))
    plain = setup.job("llama", {"data.sequence_length": 32, "model.dropout": 0})
    job = plain | OBJECTIVES[name] | {"objective.name": name, "data.train": records}
    job |= {"run.steps": STEPS, "scheduler.steps": STEPS, "eval.batches": 1}
    if name == "distill":
        Run(folder / "teacher").start(plain | REFERENCE | {"run.steps": 20, "optimizer.lr": 0.01})
        job["objective.teacher"] = folder / "teacher"
    reference = Run(folder / "reference")
    reference.start(job | REFERENCE)
    findings = []
    # In bf16 other tokens are sampled, and then only the size of GRPO's gradient is alike.
    for dtype, tolerance in {"fp32": 1e-3, "bf16": 0.5 if name == "grpo" else 5e-2}.items():
        run = Run(folder / dtype)
        for steps in (STEPS // 2, STEPS):
            run.start(job | setup.backend | {"precision.dtype": dtype, "run.steps": steps})
        fields = ["grad_norm"] if name == "grpo" else ["grad_norm", "loss"]
        ours, theirs = ([x for key in fields for x in one.series(key)] for one in (run, reference))
        findings.append(f"{run.must_be_close(ours, theirs, tolerance):.1e} in {dtype}")
    return f"the steps are within {' and '.join(findings)}"


CASES: dict[str, Case] = {name: partial(check_objective, name) for name in OBJECTIVES}
