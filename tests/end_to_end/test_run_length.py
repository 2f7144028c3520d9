"""Epochs see all of the data, and a run that is lengthened goes on smoothly."""

import json
import signal
from collections import Counter
from itertools import pairwise

import pytest
from driver import ON_HOST, Run, signal_at
from program import PREEMPTED, trainer


@pytest.fixture
def sums(workspace):
    lines = (json.dumps({"prompt": f"{n}+{n}=", "completion": str(2 * n)}) for n in range(15))
    (workspace / "sums.jsonl").write_text("\n".join(lines))
    options = {"data.train": "sums.jsonl", "data.eval_fraction": 0, "data.batch_size": 8}
    return Run(workspace, options=options | {"run.steps": None, "run.epochs": 10})


def test_each_example_is_seen_as_often_as_there_are_epochs(sums):
    sums.train({"run.epochs": 3})
    seen = Counter()
    for step in sums.steps_of("step"):
        shown = trainer("data", "show", sums.dir, f"--step={step}", "--json", cwd=sums.workspace)
        seen.update(json.dumps(row["tokens"]) for row in json.loads(shown.stdout))
    assert len(seen) == 15 and set(seen.values()) == {3}


@pytest.mark.parametrize("mesh", [{}, {"workers": 2, "mesh.fsdp": 2}, ON_HOST])
def test_the_last_step_takes_only_what_is_left(sums, mesh):
    sums.train(mesh)
    assert sums.series("rows") == [8] * 18 + [6]
    sums.train(mesh)
    sums.train(mesh | {"run.epochs": 11})
    assert sums.series("rows")[18:] == [6, 8, 7] and sums.series("first_row")[-1] == 158


def test_a_short_step_on_a_recording_backend_has_the_references_loss(sums):
    sums.train(ON_HOST | {"run.epochs": 3, "precision.dtype": "fp32", "model.dropout": 0})
    plain = Run(sums.workspace, "plain", sums.options | {"run.dir": "plain", "run.epochs": 3})
    plain.train({"backend.name": "reference", "precision.dtype": "fp32", "model.dropout": 0})
    assert sums.series("rows")[-1] == 5
    assert sums.series("loss") == pytest.approx(plain.series("loss"), rel=1e-4)


def test_fewer_examples_than_a_batch_make_epochs_too(sums):
    sums.train({"data.batch_size": 32, "run.epochs": 3})
    assert sums.series("rows") == [32, 13]


def test_whole_batches_leave_the_rest_to_the_next_epoch(sums):
    sums.train({"run.steps_per_epoch": "whole_batches"})
    assert sums.series("rows") == [8] * 10


@pytest.mark.parametrize("name", ["cosine", "wsd"])
def test_the_learning_rate_of_a_lengthened_run_is_continuous(workspace, name):
    options = {"scheduler.name": name, "scheduler.steps": None, "transform.saboteur.signal_at": []}
    run, stopped, straight = (Run(workspace, one, options) for one in ("run", "stop", "straight"))
    longer = {"run.steps": 150}
    for one in (run, stopped):
        one.train()
    assert "moves to its new curve over 12 steps" in run.train(longer).stderr
    straight.train(longer)
    rates = run.series("lr")
    assert rates[30] == pytest.approx(rates[29]) and rates[29] < rates[42] / 3
    assert all(after < 2 * before for before, after in pairwise(rates[29:]))
    assert rates[42:] == straight.series("lr")[42:]

    stopped.train(longer | signal_at(33, signal.SIGKILL), expect=-signal.SIGKILL)
    stopped.train(longer | signal_at(35, signal.SIGTERM), expect=PREEMPTED)
    stopped.train(longer)
    assert stopped.outcome() == run.outcome()
