"""Multiple-choice tasks get the accuracies that lm-evaluation-harness gives them."""

import csv
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from harness import DEFINITIONS, their_accuracies, their_task
from hf_runs import export, recorded, refusal, train
from lm_eval.models.huggingface import HFLM
from program import events, json_from, trainer
from questions import make_questions
from tiny_models import TEXT, save_model

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]
EXACT = "--precision.dtype=fp32"


def written(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return records


def questions_of(task, count=70, seed=0):
    return make_questions(task, TEXT.split(), count, seed, 2)


def flags_for(*tasks):
    return [
        f"--eval.task.{index}.{key}={value}"
        for index, task in enumerate(tasks)
        for key, value in task.items()
    ]


def accuracies(event):
    return {key: value for key, value in event.items() if "/" in key}


# The first model's context is too short for some questions, which then lose their beginning.
@pytest.mark.parametrize(("family", "shots", "context"), [("gpt2", 0, 96), ("qwen3", 2, 2048)])
def test_the_published_shapes(family, shots, context):
    source = save_model(Path("source"), family, max_position_embeddings=context)
    ours, theirs = [], {}
    for name in DEFINITIONS:
        asked = written(f"{name}.jsonl", questions_of(name))
        examples = written(f"{name}-train.jsonl", questions_of(name, 3, seed=1))
        ours.append({"path": f"{name}.jsonl"})
        ours[-1] |= {"shots": shots, "shots_path": f"{name}-train.jsonl"} if shots else {}
        theirs[name] = their_task(name, asked, examples, shots)
    result = trainer("eval", source, EXACT, "--json", *flags_for(*ours))
    assert ("lose their beginning" in result.stderr) == (context == 96)
    expected = their_accuracies(HFLM(str(source), device="cpu", batch_size=16), theirs)
    assert accuracies(json.loads(result.stdout)) == pytest.approx(expected)
    assert len(set(expected.values())) > 4


def test_a_task_is_the_same_in_any_format_and_on_any_mesh():
    source = save_model(Path("source"), "llama3")
    records = written("arc.jsonl", questions_of("arc"))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "arc.parquet")
    with Path("arc.csv").open("w", encoding="utf-8-sig") as file:
        table = csv.DictWriter(file, records[0])
        table.writeheader()
        table.writerows(records)
    plain = [
        {"query": f"Question: {one['question']}\nAnswer:", "choices": one["choices"]["text"]}
        | {"gold": float(one["choices"]["label"].index(one["answerKey"]))}
        for one in records
    ]
    Path("arc.json").write_text(json.dumps(plain, indent=1))
    expected = accuracies(json_from("eval", source, EXACT, *flags_for({"path": "arc.jsonl"})))
    for path, others in {
        "arc.parquet": ["--workers=2"],
        "arc.csv": ["--workers=2", "--mesh.pipeline=2"],
        "arc.json": ["--data.padding_free=false"],
    }.items():
        flags = flags_for({"path": path})
        assert accuracies(json_from("eval", source, EXACT, *flags, *others)) == expected, path


@pytest.mark.parametrize("ckpt", ["orbax", "mdl"])
def test_a_run_scores_its_tasks_and_keeps_its_best_step_by_one(ckpt):
    save_model(Path("source"), "llama3")
    written("piqa.jsonl", questions_of("piqa"))
    job = [
        "--run.init_from=source",
        "--data.sequence_length=64",
        f"--ckpt={ckpt}",
        "--eval.every=2",
    ]
    job += ["--checkpoint.keep_best_by=mine/acc_norm", "--scheduler.steps=8"]
    job += flags_for({"path": "piqa.jsonl", "name": "mine", "limit": 50})
    train(*job, steps=4)
    train(steps=8)
    assert recorded()["eval"]["task"][0]["name"] == "mine"
    scores = {event["step"]: event["mine/acc_norm"] for event in events("run", "eval")}
    assert list(scores) == [2, 4, 6, 8] and len(set(scores.values())) > 1
    assert json_from("eval", "run@best")["mine/acc_norm"] == max(scores.values())
    flags = flags_for({"path": "piqa.jsonl", "limit": 50})
    assert json_from("eval", export("run"), EXACT, *flags)["piqa/acc_norm"] == scores[8]


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ({"text": "a"}, {}, '"query", "choices" and "gold"'),
        ({"query": "a", "choices": ["b", "c"], "gold": 2}, {}, "names none of the 2 choices"),
        ({"goal": "a", "sol1": "b", "sol2": "c", "label": -1}, {}, "the validation split"),
        ({"query": "a", "choices": "b", "gold": 0}, {}, "must be a list"),
        ({"query": "a", "choices": ["b", "c"], "gold": "c"}, {"shots": 1}, "shots_path"),
        ({"query": "a", "choices": ["b", "c " * 99], "gold": 0}, {}, "a choice has"),
    ],
)
def test_a_bad_task_is_refused(record, options, message):
    written("task.jsonl", [{"query": "a", "choices": ["b", "c"], "gold": 0}, record])
    flags = flags_for({"path": "task.jsonl"} | options)
    said = refusal("--data.train=text.txt", "--data.sequence_length=32", *flags)
    assert message in said and "eval.task.0" in said
