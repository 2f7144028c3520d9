"""Times multiple-choice tasks beside lm-evaluation-harness. Loading the model is not counted."""

import argparse
import json
import os
import re
import sys
import time

from finetune import MODEL, download
from harness import their_accuracies, their_task
from lm_eval.models.huggingface import HFLM
from posttraining import write_records
from program import PROGRAM, REPOSITORY
from questions import make_questions
from run import (
    PYTORCH_ENVIRONMENT,
    describe_machine,
    measure_product,
    positive,
    print_heading,
    print_row,
    run,
    scratch,
)

# Each with its solved examples, and the most words in a choice.
TASKS = [("hellaswag", 0, 24), ("arc", 0, 8), ("piqa", 0, 20), ("arc", 5, 8), ("mmlu", 5, 10)]
BATCH_SIZES = [4, 16]


def main() -> None:
    if not PYTORCH_ENVIRONMENT.items() <= os.environ.items():  # malloc reads them at the start.
        os.execve(sys.executable, sys.orig_argv, os.environ | PYTORCH_ENVIRONMENT)
    parser = argparse.ArgumentParser(prog="./dev bench tasks", description=__doc__)
    parser.add_argument("--questions", type=positive, default=32)
    count = parser.parse_args().questions
    model = download(MODEL)
    dtype = "bf16" if measure_product("bf16") else "fp32"
    peer = HFLM(model, device="cpu", dtype="bfloat16" if dtype == "bf16" else "float32")
    words = re.findall(r"[A-Za-z]+[,.]?", (REPOSITORY / "docs/concepts/runs.md").read_text())
    print(f"{describe_machine()}; {MODEL} in {dtype}; {count} questions")
    print_heading("Shape", "Shots", "Seconds", "`lm-eval`", "Ratio")
    for name, shots, size in TASKS:
        asked, examples = (make_questions(name, words, count, seed, size) for seed in (0, 1))
        with scratch() as folder:
            task = {"path": write_records(folder / "asked.jsonl", asked), "shots": shots}
            task["shots_path"] = (
                write_records(folder / "examples.jsonl", examples) if shots else None
            )
            flags = {f"eval.task.0.{key}": value for key, value in task.items()}
            printed = run(PROGRAM, "eval", model, flags, "--json").output
        ours = json.loads(printed[printed.rindex("{") :])["seconds"]
        theirs = []
        for batch_size in BATCH_SIZES:
            peer.batch_size_per_gpu = batch_size
            tasks = {name: their_task(name, asked, examples, shots)}
            began = time.perf_counter()
            their_accuracies(peer, tasks)
            theirs.append(time.perf_counter() - began)
        print_row(name, shots, f"{ours:.2f}", f"{min(theirs):.2f}", f"{min(theirs) / ours:.2f}")


if __name__ == "__main__":
    main()
