#!/usr/bin/env python3
"""Writes the records of a quiz beside this file, in the shape that each objective takes."""

import json
import random
from pathlib import Path

KINDS = {
    "an animal": "horse tiger rabbit whale sheep monkey eagle frog mouse camel wolf snake",
    "a colour": "red blue green yellow purple brown pink black white grey violet crimson",
    "a country": "France Japan Brazil Kenya Canada India Spain Egypt Peru Norway Mexico Italy",
    "a food": "bread cheese rice soup butter pasta cake honey salad pizza yogurt sausage",
    "a garment": "shirt coat hat dress sock scarf jacket glove skirt sweater boot vest",
    "a tool": "hammer saw drill wrench shovel chisel axe pliers knife rake needle spade",
    "a trade": "baker nurse farmer pilot teacher lawyer tailor doctor miner judge chef plumber",
    "a vehicle": "car bus truck train ship bicycle tram taxi van ferry tractor canoe",
}
dice = random.Random(0)


def draw() -> tuple[str, str, list[str]]:
    """A question, a list of four words, and those words with the right answer first."""
    kinds = dice.sample(sorted(KINDS), 4)
    words = [dice.choice(KINDS[kind].split()) for kind in kinds]
    return f"Which is {kinds[0]}?", ", ".join(dice.sample(words, 4)), words


def write(name: str, records: list[dict[str, object]]) -> None:
    Path(__file__).with_name(name).write_text(
        "".join(json.dumps(record) + "\n" for record in records)
    )


def main() -> None:
    forms: list[dict[str, object]] = []
    pairs: list[dict[str, object]] = []
    labelled: list[dict[str, object]] = []
    questions: list[dict[str, object]] = []
    for _ in range(2000):
        question, choices, words = draw()
        prompt = f"{question} Choose from: {choices}.\nAnswer:"
        right, wrong, any_one = f" {words[0]}", f" {words[1]}", f" {dice.choice(words)}"
        # These answers are guesses. They teach the form, and leave the rest to the later stages.
        forms.append({"prompt": prompt, "completion": any_one})
        pairs.append({"prompt": prompt, "chosen": right, "rejected": wrong})
        label = dice.random() < 0.5
        labelled.append({"prompt": prompt, "completion": right if label else wrong, "label": label})
        questions.append({"prompt": prompt, "answer": words[0]})
    for name, records in {
        "forms": forms,
        "pairs": pairs,
        "labelled": labelled,
        "questions": questions,
    }.items():
        write(f"{name}.jsonl", records[:-200])
        write(f"{name}-validation.jsonl", records[-200:])


if __name__ == "__main__":
    main()
