"""Random questions in the shapes of four published tasks."""

import random
from typing import Any


def make_questions(task: str, words: list[str], count: int, seed: int, size: int) -> list[Any]:
    """A question has up to four times `size` words, and a choice up to `size`."""
    dice = random.Random(seed)

    def text(least: int = 1, most: int = size) -> str:
        first = dice.randrange(len(words) - most)
        return " ".join(words[first : first + dice.randint(least, most)])

    def question() -> dict[str, Any]:
        asked, choices = text(size, 4 * size), [text() for _ in range(4)]
        labels = dice.choice(["ABCD", "1234", "ABC"])
        shapes: dict[str, dict[str, Any]] = {
            "hellaswag": {"activity_label": text(1, 2), "ctx_a": f"[header] {asked} [title] Go"}
            | {"ctx_b": dice.choice(["", "she", "éTÉ"]), "label": str(dice.randrange(4))}
            | {"endings": [f"{choice} [step]  é" for choice in choices[:2]] + choices[2:]},
            "arc": {"question": asked, "answerKey": dice.choice(labels)}
            | {"choices": {"text": choices[: len(labels)], "label": list(labels)}},
            "piqa": {"goal": asked, "sol1": choices[0], "sol2": choices[1]}
            | {"label": dice.randrange(2)},
            "mmlu": {"question": f" {asked}\n", "subject": "high_school_biology"}
            | {"choices": choices, "answer": dice.randrange(4)},
        }
        return shapes[task]

    return [question() for _ in range(count)]
