"""Starting from another checkpoint, and going back to an earlier one."""

import json
import shutil
import signal

import pytest
from driver import SMALL_JOB, Run, disk_fault, flip_a_byte
from program import json_from, trainer

INHERITED = {key: None for key in SMALL_JOB if key.startswith("model.")} | {"optimizer.lr": 1e-3}


@pytest.fixture
def run(workspace, straight):
    return Run(workspace, options=INHERITED | {"run.init_from": f"{straight.dir}@10"})


def differing_roots(one, other, cwd):
    found = trainer("ckpt", "diff", one, other, "--json", cwd=cwd, expect=None).stdout
    return {difference["key"].partition("/")[0] for difference in json.loads(found)}


def test_by_default_only_the_weights_and_the_models_options_are_taken(run, straight):
    run.train({"checkpoint.initial": True, "run.steps": 1, "data.sequence_length": None})
    assert run.config()["model"] == straight.config()["model"]
    assert run.config()["data"]["sequence_length"] == straight.config()["model"]["max_positions"]
    assert run.last("init_from")["states"] == ["model"] and not run.events("restore")
    roots = differing_roots("run@0", f"{straight.dir}@10", run.workspace)
    assert roots == {"optimizer", "scheduler", "data", "step"}


def test_options_of_the_model_that_loading_makes_idle_get_a_warning(run):
    Run(run.workspace, "base", {"model.init_std": 0.1, "run.steps": 1}).train()
    start = {"run.init_from": "base", "run.steps": 1}
    assert "no effect" not in run.train(start).stderr
    said = run.train(start | {"run.dir": "other", "model.init_std": 0.5}).stderr
    assert "model.init_std = 0.5 (the command line): it has no effect on weights that" in said
    assert "no effect" not in trainer("eval", "base", cwd=run.workspace).stderr
    said = trainer("eval", "base", "--model.dropout=0.5", cwd=run.workspace).stderr
    assert "no effect outside of training" in said


def test_the_default_row_stops_at_1024_tokens(run):
    Run(run.workspace, "base", {"model.max_positions": 2048, "run.steps": 1}).train()
    flags = run.arguments({"run.init_from": "base", "data.sequence_length": None})
    config = json_from("config", *flags, cwd=run.workspace)
    assert (config["model"]["max_positions"], config["data"]["sequence_length"]) == (2048, 1024)


def test_all_states_go_on_as_the_other_run_did(run, straight):
    run.train({"run.init_states": "all"})
    assert run.steps_of("step") == list(range(11, 31))
    assert run.digest() == straight.digest()


def test_the_optimizer_keeps_its_count_while_the_schedule_starts_again(workspace):
    flat = {"scheduler.name": "constant", "scheduler.steps": None, "scheduler.warmup_steps": 0}
    base = Run(workspace, "base", flat | {"model.dropout": 0, "checkpoint.every": 10})
    base.train()
    states = {"run.init_from": "base@10", "run.init_states": ["model", "optimizer", "data"]}
    run = Run(workspace, options=INHERITED | flat | states | {"run.steps": 20})
    run.train()
    assert run.digest() == base.digest()
    assert differing_roots("run", "base", workspace) == {"scheduler", "step"}


def test_any_mesh_takes_the_weights(run, straight):
    mesh = {"workers": 4, "mesh.fsdp": 2, "mesh.pipeline": 2}
    run.train(mesh | {"checkpoint.initial": True, "run.steps": 1})
    assert "model" not in differing_roots("run@0", f"{straight.dir}@10", run.workspace)


def test_missing_and_unexpected_arrays_are_refused_unless_loading_is_lenient(run):
    assert "lacks arrays that this configuration has: model/layers.2." in run.refusal(
        {"model.layers": 3}
    )
    assert "run.init_strict=false" in run.refusal({"model.layers": 1})
    lenient = {"run.init_strict": False, "run.steps": 1}
    assert "but this configuration needs" in run.refusal(lenient | {"model.vocab_size": 200})
    assert "they start afresh" in run.train(lenient | {"model.layers": 3}).stderr


def test_wrong_requests_are_refused(run, straight):
    assert "set optimizer.lr" in run.refusal({"optimizer.lr": None})
    assert "run.init_from: there is no run" in run.refusal({"run.init_from": "absent"})
    assert "model, optimizer" in run.refusal({"run.init_states": "weights"}).replace('"', "")
    assert "has no state 'transforms'" in run.refusal({"run.init_states": "transforms"})
    assert "raise it" in run.refusal({"run.init_states": "all", "run.steps": 10})
    assert "no effect" in run.refusal({"run.init_from": None, "run.init_states": "all"})
    damaged = flip_a_byte(shutil.copytree(straight.checkpoint(10), run.workspace / "damaged"))
    assert str(damaged) in run.refusal({"run.init_from": "damaged", "run.init_states": "all"})


def test_r12_a_run_that_has_begun_needs_its_source_no_more_and_refuses_another(run, straight):
    source = shutil.copytree(straight.checkpoint(10), run.workspace / "source")
    run.train({"run.init_from": source, "run.steps": 5})
    shutil.rmtree(source)
    assert "run.accept_changes" in run.refusal()
    run.train({"run.init_from": source})
    assert run.steps_of("restore") == [5] and len(run.events("init_from")) == 1


def test_k1_after_going_back_the_new_steps_are_kept_and_resumed_from(workspace, straight):
    run = Run(workspace, options={"run.resume": 10, "checkpoint.keep": 2})
    shutil.copytree(straight.dir, run.dir)
    assert "it has step 10, step 20, step 30" in run.refusal({"run.resume": 15})
    run.train({"run.steps": 15})
    assert run.checkpoint_names() == {"10", "15", "20.set-aside", "30.set-aside"}
    run.train()
    assert run.steps_of("restore") == [10, 15]
    assert run.outcome() == straight.outcome()
    flip_a_byte(run.checkpoint(20))
    assert "cannot be restored" in run.refusal({"run.resume": 20})


def test_r14_a_kill_while_steps_are_set_aside_does_not_bring_them_back(workspace, straight):
    run = Run(workspace, options={"run.resume": 10})
    shutil.copytree(straight.dir, run.dir)
    run.train(env=disk_fault("kill", "checkpoints/30"), expect=-signal.SIGKILL)
    assert "30" in run.checkpoint_names()
    run.train()
    assert run.steps_of("restore") == [10, 10]


def test_never_takes_another_model_but_not_another_runs_folder(workspace, straight):
    run = Run(workspace, options={"run.resume": "never", "model.width": 16, "run.steps": 2})
    borrowed = {
        "checkpoint.dir": shutil.copytree(straight.dir / "checkpoints", workspace / "other")
    }
    assert "belongs to another run" in run.refusal(borrowed)
    shutil.copytree(straight.dir, run.dir)
    run.train({"checkpoint.every": 10})  # By time, the age of the copied run would make a save due.
    assert run.checkpoint_names() == {"2", "10.set-aside", "20.set-aside", "30.set-aside"}


def test_a_run_cannot_begin_from_a_checkpoint_that_it_would_set_aside(run, straight):
    shutil.copytree(straight.dir, run.dir)
    again = {"run.init_from": "run@10", "run.resume": "never"}
    assert "among this run's own checkpoints" in run.refusal(again)


def test_a_start_says_that_it_does_not_go_back_again(workspace):
    run = Run(workspace, options={"run.resume": "never", "run.steps": 2})
    assert "an earlier start" not in run.train().stderr
    assert 'an earlier start already applied run.resume = "never"' in run.train().stderr
