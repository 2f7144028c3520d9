"""Scores a local file in lm-evaluation-harness, with its own definition of a published task."""

from pathlib import Path
from typing import Any

import datasets
import lm_eval
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

DEFINITIONS = {
    "hellaswag": "hellaswag/hellaswag.yaml",
    "arc": "arc/arc_easy.yaml",
    "piqa": "piqa/piqa.yaml",
    "mmlu": "mmlu/default/mmlu_high_school_biology.yaml",
}


def their_task(name: str, questions: list[Any], examples: list[Any], shots: int) -> Any:
    config = load_yaml(Path(lm_eval.__file__).parent / "tasks" / DEFINITIONS[name])
    splits = {"asked": questions, "examples": examples}
    config |= {"task": name, "training_split": None, "validation_split": None}
    config |= {"test_split": "asked", "fewshot_split": "examples", "num_fewshot": shots}
    config["fewshot_config"] = {"sampler": "first_n"}
    config["metric_list"] = [{"metric": "acc"}, {"metric": "acc_norm"}]
    config["custom_dataset"] = lambda **_: datasets.DatasetDict(
        {split: datasets.Dataset.from_list(records) for split, records in splits.items()}
    )
    return ConfigurableTask(config=config)


def their_accuracies(model: Any, tasks: dict[str, Any]) -> dict[str, float]:
    """By the names of our fields."""
    results = lm_eval.evaluate(model, tasks, bootstrap_iters=0, log_samples=False)["results"]
    return {
        f"{name}/{metric}": results[name][f"{metric},none"]
        for name in tasks
        for metric in ("acc", "acc_norm")
    }
