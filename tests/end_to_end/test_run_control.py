"""Where a run ends, how its batch grows, and the commands that only look."""

import json
import signal

import pytest
from driver import ON_HOST, PLAIN_MODEL, Run, refusal, scripted, signal_at, snapshot
from meshes import assert_close, mesh, trained
from program import FAILED, PREEMPTED, json_from, trainer

NO_END = {"run.steps": None}
RAMP = {"data.rampup.start": 1, "data.rampup.increment": 1, "data.rampup.rows": 18, "run.steps": 14}
RAMP_ROWS = [1] * 6 + [2] * 3 + [3] * 2 + [4] * 3


def test_r4_a_ramp_loses_no_row_and_resumes_in_the_middle(workspace):
    straight, stopped = Run(workspace, "a", RAMP), Run(workspace, "b", RAMP)
    straight.train()
    assert straight.series("rows") == RAMP_ROWS
    assert straight.series("first_row") == [sum(RAMP_ROWS[:step]) for step in range(14)]
    stopped.train(signal_at(8, signal.SIGTERM), expect=PREEMPTED)
    stopped.train({"transform.saboteur.signal_at": []})
    assert stopped.outcome() == straight.outcome()
    assert "needs all of" in Run(workspace, "c", {"data.rampup.start": 1}).refusal()


@pytest.mark.parametrize(
    "options", [mesh(data=2, fsdp=2), mesh(pipeline=2) | {"data.micro_batch_size": 2}, ON_HOST]
)
def test_a_ramp_is_the_same_with_fewer_rows_than_workers_and_before_a_graph(workspace, options):
    job = RAMP | {"data.batch_size": 4, "ckpt": "none"}
    assert_close(trained(workspace, "other", job | options), trained(workspace, "alone", job))


def test_n3_a_step_with_fewer_passes_divides_by_the_targets_that_it_has(workspace):
    job = scripted(3, 16, 9, 1) | {"data.micro_batch_size": 1, "run.steps": 1, "ckpt": "none"}
    ramp = {"data.rampup.start": 2, "data.rampup.increment": 2, "data.rampup.rows": 2}
    short, whole = Run(workspace, "short", job | ramp), Run(workspace, "whole", job)
    short.train()
    whole.train({"data.batch_size": 2, "data.micro_batch_size": 2})
    assert short.series("targets") == [19]
    for field in ("loss", "grad_norm"):
        assert short.series(field) == pytest.approx(whole.series(field), rel=1e-5)


def test_epochs_set_the_end_the_schedule_and_the_evaluations(run):
    run.options |= NO_END | {"scheduler.steps": None, "run.epochs": 2, "eval.every": "epoch"}
    run.train()
    assert run.steps_of("eval") == [10, 20] and run.config()["scheduler"]["steps"] == 20
    assert "to train further, raise run.epochs" in run.train().stderr
    assert run.steps_of("done") == [20, 20]


def test_more_steps_count_from_where_the_run_first_began(run, straight):
    run.options |= NO_END | {"run.init_from": f"{straight.dir}@10", "run.init_states": "all"}
    run.options |= {"optimizer.lr": 1e-3, "run.more_steps": 6}
    run.train(signal_at(13, signal.SIGTERM), expect=PREEMPTED)
    for _ in range(2):
        run.train({"transform.saboteur.signal_at": []})
    assert run.steps_of("step") == list(range(11, 17))


@pytest.mark.parametrize("workers", [None, 2])
def test_a_target_ends_the_run_with_a_checkpoint_and_for_good(run, workers):
    run.options |= {"eval.every": 4, "eval.target_loss": 5.3, "workers": workers}
    run.options |= {"checkpoint.keep_best": 0}
    run.train()
    *earlier, last = run.events("eval")
    assert min(event["loss"] for event in earlier) > 5.3 >= last["loss"] and last["step"] < 30
    assert run.steps_of("checkpoint") == [last["step"]] and run.last("done")["reason"] == "target"
    run.train()
    assert run.last("step")["step"] == last["step"] and run.last("done")["reason"] == "target"
    assert "lower eval.target_loss" in run.refusal({"optimizer.lr": 0.1})
    run.train({"eval.target_loss": 0})
    assert (run.last("done")["step"], run.last("done")["reason"]) == (30, "finished")


def test_eval_all_gives_each_checkpoint_its_own_result(run):
    run.train({"eval.every": 10, "checkpoint.every": 10})
    results = json_from("eval", "run", "--all", cwd=run.workspace)
    assert [one["step"] for one in results] == [10, 20, 30]
    assert [one["loss"] for one in results] == pytest.approx(
        [one["loss"] for one in run.events("eval")], rel=1e-6
    )
    assert "names one checkpoint" in refusal("eval", "run@10", "--all", cwd=run.workspace)
    assert "run/checkpoints/10" in refusal("eval", "run/checkpoints/10", "--all", cwd=run.workspace)


def test_eval_all_goes_on_past_a_damaged_checkpoint(run):
    run.train({"checkpoint.every": 10})
    files = [path for path in (run.workspace / "run/checkpoints/10").rglob("*") if path.is_file()]
    max(files, key=lambda path: path.stat().st_size).write_bytes(b"cut short")
    result = trainer("eval", "run", "--all", "--json", cwd=run.workspace, expect=FAILED)
    assert [one["step"] for one in json.loads(result.stdout)] == [20, 30]
    assert "left out: run@10" in result.stderr


def test_the_batch_cannot_change_while_epochs_are_counted(run):
    run.train({"run.epochs": 2, "run.steps": 5})
    assert "epochs are counted" in run.refusal({"run.epochs": 2, "data.batch_size": 8})


def test_a_schedule_that_starts_afresh_spans_only_the_new_steps(run):
    run.train()
    fresh = {"run.steps": None, "scheduler.steps": None, "run.more_steps": 10, "optimizer.lr": 1e-3}
    alone = Run(run.workspace, "alone", fresh)
    alone.train()
    taken = {"run.init_from": "run", "run.init_states": ["model", "step"]}
    later = Run(run.workspace, "later", fresh | taken)
    later.train()
    assert [event["lr"] for event in later.events("step")] == alone.series("lr")


def look(run, *command, options=None, **settings):
    before = snapshot(run.workspace)
    result = trainer(*command, *run.arguments(options), cwd=run.workspace, **settings)
    assert snapshot(run.workspace) == before
    return result


@pytest.mark.parametrize(
    "options", [{}, mesh(fsdp=2) | {"elastic.enabled": True, "ckpt": "multitier"}]
)
def test_check_takes_the_step_that_the_run_would_and_writes_nothing(run, straight, options):
    run.options |= {"checkpoint.initial": True, "data.micro_batch_size": 1} | options
    found = json.loads(look(run, "check", "--one-step", "--json").stdout)
    assert found["loss"] == pytest.approx(straight.series("loss")[0], rel=1e-5)
    assert (found["last_step"], found["rows"]) == (30, 4) and found["eval_loss"] > 0


def test_check_finds_what_a_start_or_a_resume_would(run):
    assert "missing.txt" in refusal(
        "check", *run.arguments({"data.train": "missing.txt"}), cwd=run.workspace
    )
    broken = PLAIN_MODEL | {"model.overflows": True}
    look(run, "check", options=broken)
    assert "not finite" in look(run, "check", "--one-step", options=broken, expect=FAILED).stderr
    wild = {"optimizer.lr": 1e30}
    assert "not finite" in look(run, "check", "--one-step", options=wild, expect=FAILED).stderr
    run.train({"run.steps": 5})
    assert "at step 5 of 30" in look(run, "check").stdout
    assert "model.width was 32" in refusal(
        "check", *run.arguments({"model.width": 64}), cwd=run.workspace
    )


def test_explore_times_the_sizes_and_trains_nothing(run):
    run.options |= {"data.batch_size": 24, "workers": 2, "data.explore.min": 2}
    lines = look(run, options={"data.micro_batch_size": "explore"}).stdout.splitlines()
    speeds = {int(size): int(speed) for size, _, speed in map(str.split, lines[1:-2])}
    assert list(speeds) == [2, 3, 4, 6, 8, 12]
    assert f"data.micro_batch_size={max(speeds, key=speeds.get)};" in lines[-1]
    assert "no effect without" in run.refusal()
