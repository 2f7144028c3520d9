"""What a run records of its chat template, and what weights do to its loss."""

import json
import shutil
from pathlib import Path

import pytest
from driver import Run
from program import trainer

TOKENIZER = Path(__file__).parents[1] / "fixtures/records/doubled-marks/tokenizer"
TEMPLATE = (
    "{{ strftime_now('%Y-%m-%d') }} {{ mood }}"
    "{% for m in messages %}:{{ m.content }}</s>{% endfor %}{{ ':' if add_generation_prompt }}"
)


def chats(workspace, name, *answers):
    """A chat for each answer and its weight."""
    question = {"role": "user", "content": "Well?"}
    records = [
        {"messages": [question, {"role": "assistant", "content": text, "weight": weight}]}
        for text, weight in answers
    ]
    (workspace / name).write_text("\n".join(map(json.dumps, records)))
    return {"data.train": name, "data.eval_fraction": 0, "data.sequence_length": 48}


def test_a_resume_keeps_the_date_and_the_variables(workspace):
    shutil.copytree(TOKENIZER, workspace / "model")
    (workspace / "model/chat_template.jinja").write_text(TEMPLATE)
    options = chats(workspace, "a.jsonl", *[(word, 0.5) for word in ["Yes", "No", "Maybe"]])
    options |= {"data.tokenizer": "model", "data.chat.variables.mood": 7, "run.steps": 4}
    straight, run = Run(workspace, "straight", options), Run(workspace, "run", options)
    straight.train()
    date = straight.config()["data"]["chat"]["date"]
    run.train({"run.steps": 2, "data.chat.date": date})
    trainer(run.arguments()[0], f"--run.dir={run.dir}", "--run.steps=4", "--run.threads=1")
    assert run.outcome() == straight.outcome()
    # Only a value that was derived is found anew by a resume.
    assert f'chat.date = "{date}"\n' in (straight.dir / "config.toml").read_text()
    assert f"{date} 7:Well?</s>:" in trainer("data", "show", run.dir, "--step=1").stdout


def test_a_weight_counts_as_so_many_copies(workspace):
    weighted = chats(workspace, "a.jsonl", ("Yes", 0.5), ("Never", 0.25))
    repeated = chats(workspace, "b.jsonl", ("Yes", 1), ("Yes", 1), ("Never", 1))
    options = {"data.chat.user_suffix": "/", "model.dropout": 0, "run.steps": 3}
    first = Run(workspace, "weighted", options | weighted | {"data.batch_size": 2})
    second = Run(workspace, "repeated", options | repeated | {"data.batch_size": 3})
    first.train()
    second.train()
    assert first.series("loss") == pytest.approx(second.series("loss"), rel=1e-5)
