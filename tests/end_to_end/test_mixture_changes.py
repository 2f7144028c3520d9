"""A resume with another mixture continues each source where it was."""

import json

import pytest
from driver import Run
from program import json_from

EXAMPLES = 40
MIXTURE = {"data.train": None, "data.mix.0.train": "a.jsonl", "data.mix.1.train": "b.jsonl"}


def weights(*numbers):
    return {f"data.mix.{index}.weight": weight for index, weight in enumerate(numbers)}


@pytest.fixture
def run(workspace):
    for name in "abc":
        lines = (json.dumps({"prompt": name, "completion": f"{n:02}"}) for n in range(EXAMPLES))
        (workspace / f"{name}.jsonl").write_text("\n".join(lines))
    job = {"data.eval_fraction": 0, "run.accept_changes": True, "checkpoint.keep": "all"}
    return Run(workspace, options=MIXTURE | job | {"data.batch_size": 8})


def sibling(run, name, options):
    return Run(run.workspace, name, run.options | {"run.dir": run.workspace / name} | options)


def examples_of(*arguments, cwd):
    rows = json_from("data", "show", *arguments, cwd=cwd)
    return [bytes(row["tokens"][:3]).decode() for row in rows]


def take_steps(run, last, options):
    """The examples of the new steps, as the trained run shows them."""
    first = len(run.events("step")) + 1
    run.train(options | {"run.steps": last})
    steps = (examples_of(run.dir, f"--step={n}", cwd=run.workspace) for n in range(first, last + 1))
    return [example for step in steps for example in step]


def test_each_source_continues_through_several_changes(run):
    run.options["data.batch_size"] = 16
    seen = take_steps(run, 1, weights(3, 1))
    first_step = list(seen)
    seen += take_steps(run, 2, weights(1, 3))
    seen += take_steps(run, 3, weights(0, 1))
    (run.workspace / "a.jsonl").rename(run.workspace / "moved.jsonl")
    three = {"data.mix.0.train": "c.jsonl", "data.mix.2.train": "moved.jsonl"}
    seen += take_steps(run, 6, three | weights(2, 1, 3))
    whole = [f"{name}{n:02}" for name in "ab" for n in range(EXAMPLES)]
    assert sorted(example for example in seen if example[0] != "c") == whole
    assert len(set(seen)) == len(seen)
    assert examples_of(run.dir, "--step=1", cwd=run.workspace) == first_step


def test_training_reads_the_examples_that_follow(run):
    """Example n has n + 2 targets, so a step's count tells which it has had."""
    for name in "ab":
        lines = (json.dumps({"prompt": name, "completion": "x" * (n + 1)}) for n in range(12))
        (run.workspace / f"{name}.jsonl").write_text("\n".join(lines))
    run.options |= {"data.shuffle": False, "data.batch_size": 4}
    run.train(weights(3, 1) | {"run.steps": 2})
    run.train(weights(1, 3) | {"run.steps": 3})
    assert run.last("step")["targets"] == sum(n + 2 for n in (6, 2, 3, 4))
    run.train(weights(1, 1) | {"run.steps": 3, "run.resume": 2})
    assert run.last("step")["targets"] == sum(n + 2 for n in (6, 7, 2, 3))

    alone = dict.fromkeys(MIXTURE) | {"data.train": "a.jsonl", "run.steps": 2}
    base = sibling(run, "base", alone)
    base.train()
    states = {"run.init_from": "base", "run.init_states": ["model", "data"], "optimizer.lr": 1e-4}
    later = sibling(run, "later", states | {"run.steps": 1})
    later.train()
    assert later.last("step")["targets"] == sum(n + 2 for n in (8, 9, 0, 1))


def test_a_changed_mixture_survives_a_stop_and_a_rollback_to_the_change(run):
    job = {"run.on_divergence": "rollback", "run.steps": 16, "checkpoint.every": 5}
    job["transform.saboteur.spike_after"] = 10
    straight, stopped = (sibling(run, name, job) for name in ("straight", "stopped"))
    changed = weights(1, 3)
    for one in (straight, stopped):
        one.train(weights(3, 1) | {"run.steps": 7})
    straight.train(changed)
    for last in (9, 13, 16):
        stopped.train(changed | {"run.steps": last})
    assert straight.last("rollback")["step"] == 7
    assert stopped.outcome() == straight.outcome()


def test_model_zoos_order_cannot_continue_under_other_weights(run):
    run.options["data.shuffle"] = "modelzoo"
    run.train(weights(3, 1) | {"run.steps": 1})
    run.train(weights(6, 2) | {"run.steps": 2})
    assert "cannot continue each source" in run.refusal(weights(1, 3) | {"run.steps": 3})
