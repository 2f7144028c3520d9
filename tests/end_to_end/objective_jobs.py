"""A small job for each objective. The right answer to a word is its last letter, as a capital."""

import json
import random
import sys

LETTERS = "abcd"
# A small model that has learned the form of an answer, but not the task.
SOURCE = {"model.arch": "llama", "model.heads": 4, "model.width": 40, "model.dropout": 0}
SOURCE |= {"data.train": "forms.jsonl", "data.batch_size": 16, "optimizer.lr": 0.01}
SOURCE |= {"run.steps": 60, "scheduler.steps": 60, "precision.dtype": "fp32"}
TUNING = dict.fromkeys(["model.layers", "model.width", "model.heads", "model.dropout"])
TUNING |= {"data.batch_size": 6, "optimizer.lr": 1e-3, "precision.dtype": "fp32", "run.steps": 6}
TUNING |= {"data.eval_fraction": 0.1, "mesh.sharding_tolerance": 0.5}
GRPO = {"name": "grpo", "reward": "exact_match", "group_size": 4, "max_new_tokens": 4}


def write_records(folder):
    dice = random.Random(0)
    files = {"forms": [], "answers": [], "pairs": [], "labelled": [], "questions": []}
    for _ in range(400):
        prompt = "".join(dice.choices(LETTERS, k=dice.randint(1, 5)))
        right, wrong = prompt[-1], dice.choice(LETTERS.replace(prompt[-1], ""))
        right, wrong = right.upper(), wrong.upper()
        label = dice.random() < 0.5
        for name, fields in {
            "forms": {
                "completion": "".join(dice.choices(LETTERS.upper(), k=dice.choice([1, 1, 1, 2, 5])))
            },
            "answers": {"completion": right},
            "pairs": {"chosen": right, "rejected": wrong * dice.randint(1, 2)},
            "labelled": {"completion": right if label else wrong, "label": label},
            "questions": {"answer": right},
        }.items():
            files[name].append(json.dumps({"prompt": prompt + "="} | fields) + "\n")
    for name, lines in files.items():
        (folder / f"{name}.jsonl").write_text("".join(lines))


def jobs_in(folder):
    """`folder` has the records, and the runs `source` and `teacher`."""

    def job(records, objective):
        options = {"run.init_from": folder / "source", "data.train": folder / f"{records}.jsonl"}
        return TUNING | options | {f"objective.{key}": value for key, value in objective.items()}

    return {
        "dpo": job("pairs", {"name": "dpo", "sft_weight": 0.1}),
        "kto": job("labelled", {"name": "kto"}),
        "distill": job("forms", {"name": "distill", "teacher": folder / "teacher"}),
        "grpo": job("questions", GRPO),
        "grpo-repeated": job("questions", GRPO | {"beta": 0.1, "num_iterations": 3}),
    }


def reward_program(folder, body):
    """The options for a Python script, in which `lines` are the parsed lines of its input."""
    path = folder / "reward.py"
    head = "import json, os, sys, time\nlines = list(map(json.loads, sys.stdin))"
    path.write_text(f"#!{sys.executable} -S\n{head}\n{body}\n")
    path.chmod(0o755)
    return {"objective.reward": "program", "objective.reward_program": path}
