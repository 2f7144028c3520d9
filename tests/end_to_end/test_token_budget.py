"""`run.tokens` ends a run with the step that reaches it, which the schedule knows in advance."""

import json
import random
import signal

import pytest
from driver import Run, scripted, signal_at
from program import json_from

OPEN = {"run.steps": None, "scheduler.steps": None}
MIXTURE = {"data.train": None, "data.mix.0.train": "a.jsonl", "data.mix.1.train": "text.txt"}
RAMP = {"data.rampup.start": 1, "data.rampup.increment": 1, "data.rampup.rows": 12}


def job(workspace, name, options):
    dice = random.Random(0)
    records = ({"prompt": "?", "completion": "x" * dice.randint(1, 14)} for _ in range(30))
    (workspace / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    return Run(workspace, name, OPEN | options)


def check_end(run, budget):
    tokens = run.series("tokens")
    assert sum(tokens[:-1]) < budget <= sum(tokens)
    assert run.config()["scheduler"]["steps"] == len(tokens)


def test_it_can_be_raised_while_the_batch_and_the_mixture_change(workspace):
    run = job(workspace, "run", MIXTURE | RAMP | {"run.tokens": 700})
    run.train()
    check_end(run, 700)
    assert "raise run.tokens" in run.train().stderr
    changes = {"data.mix.0.weight": 5, "data.batch_size": 6, "run.accept_changes": True}
    assert "moves to its new curve" in run.train(changes | {"run.tokens": "2e3"}).stderr
    check_end(run, 2000)


def test_a_run_that_rolls_back_and_is_killed_keeps_its_plan(workspace):
    options = {"data.train": "a.jsonl", "run.tokens": 600, "checkpoint.every": 4}
    options |= {"data.skip_steps": [2, 2, 2, 3], "transform.saboteur.signal_at": []}
    options |= {"run.on_divergence": "rollback", "transform.saboteur.spike_after": 6}
    straight, killed = (job(workspace, name, options) for name in ("straight", "killed"))
    straight.train()
    killed.train(signal_at(14, signal.SIGKILL), expect=-signal.SIGKILL)
    killed.train()
    assert killed.events("restore") and killed.events("rollback")
    assert killed.outcome() == straight.outcome()


def test_a_data_source_that_cannot_count_is_read(workspace):
    run = job(workspace, "run", scripted(3, 16, 7) | {"run.tokens": 500, "ckpt": "none"})
    run.train()
    check_end(run, 500)


@pytest.mark.parametrize(("more", "last"), [({}, 10**13 // 64), ({"run.epochs": 2}, 20)])
def test_a_huge_budget_is_planned_at_once_and_the_earliest_end_wins(workspace, more, last):
    run = job(workspace, "run", {"run.tokens": "1e13"} | more)
    assert json_from("check", *run.arguments(), cwd=workspace)["last_step"] == last
