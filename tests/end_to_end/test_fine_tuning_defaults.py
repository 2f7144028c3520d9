"""Examples decide the sequence length, and a fine-tune's length, evaluations and log."""

import json
import re
import signal

import pytest
from driver import SMALL_JOB, Run, signal_at
from program import json_from, trainer

CONTEXT = 1200
UNSTATED = dict.fromkeys(key for key in SMALL_JOB if key.startswith("model.")) | dict.fromkeys(
    ["run.steps", "scheduler.steps", "data.sequence_length"]
)


def write_examples(file, lengths):
    records = ({"prompt": "?", "completion": "x" * (length - 1)} for length in lengths)
    file.write_text("\n".join(map(json.dumps, records)))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    sizes = {"model.max_positions": CONTEXT, "model.layers": 1, "model.width": 8, "run.steps": 1}
    run = Run(tmp_path_factory.mktemp("base"), options=sizes | {"model.dropout": 0})
    run.train()
    return run


def tune(workspace, base, name="run", options=None):
    job = {"run.init_from": base.dir, "data.train": "a.jsonl", "optimizer.lr": 1e-3}
    return Run(workspace, name, UNSTATED | job | (options or {}))


def test_t7_three_epochs_with_an_evaluation_before_and_after_each(workspace, base):
    write_examples(workspace / "a.jsonl", [5] * 35)
    options = {"data.batch_size": 2, "data.sequence_length": 8, "transform.saboteur.signal_at": []}
    run, killed = (tune(workspace, base, name, options) for name in ("run", "killed"))
    log = run.train().stderr
    assert sum(run.series("rows")) == 3 * 31
    assert run.steps_of("eval") == [0, 16, 31, 47] and run.events("eval")[0]["initial"]
    assert 15 <= len(re.findall(r"step \d+/47 ", log)) <= 25
    assert run.series("lr").index(max(run.series("lr"))) == 4

    killed.train(signal_at(40, signal.SIGKILL), expect=-signal.SIGKILL)
    killed.train()
    assert killed.outcome() == run.outcome() and killed.steps_of("eval").count(0) == 1
    run.train({"run.steps": 50})
    assert run.last("done")["step"] == 50


def test_the_baseline_neither_ends_the_run_nor_is_its_best_step(workspace, base):
    write_examples(workspace / "a.jsonl", [5] * 20)
    ascent = {"optimizer.lr": 30, "eval.target_loss": 6, "data.sequence_length": 8}
    run = tune(workspace, base, options=ascent)
    run.train()
    first, *later = run.events("eval")
    best = min(later, key=lambda event: event["loss"])
    assert first["loss"] < 6 < best["loss"]
    assert json_from("ckpt", "show", "run@best", cwd=workspace)["step"] == best["step"]


def test_t5_the_length_holds_the_longest_example_up_to_the_context(workspace, base):
    write_examples(workspace / "a.jsonl", [5, 1100, 7])
    run = tune(workspace, base, options={"data.batch_size": 3, "run.epochs": 1})
    run.train()
    run.train({"run.epochs": 2})
    assert run.series("targets") == [1112] * 2
    assert run.config()["data"]["sequence_length"] == 1104

    write_examples(workspace / "b.jsonl", [5, CONTEXT])
    assert json_from("eval", "run", "--data.eval=b.jsonl", cwd=workspace)["targets"] == CONTEXT + 5
    write_examples(workspace / "a.jsonl", [5, CONTEXT + 1, 7])
    said = run.refusal({"run.dir": "other"})
    assert all(part in said for part in ("1 of 3", "a.jsonl:2", f"context is {CONTEXT}"))


def test_a_new_models_length_grows_in_multiples_that_its_mesh_can_cut(workspace):
    write_examples(workspace / "a.jsonl", [70] + [5] * 19)
    job = {"data.train": "a.jsonl", "data.sequence_length": None, "run.steps": 1}
    mesh = {"workers": 3, "mesh.context": 3, "mesh.balance_context": False, "ckpt": "none"}
    run = Run(workspace, options=job)
    run.train(mesh)
    assert run.config()["data"]["sequence_length"] == 96 and run.steps_of("eval") == [1]
    assert (
        "x" * 69
        in trainer(
            "data", "show", "--data.train=a.jsonl", "--data.shuffle=false", cwd=workspace
        ).stdout
    )
