"""The best step and those asked for by number are saved and kept, whatever else happens."""

import signal

import pytest
from driver import Run, disk_fault, make_text, refusal, signal_at
from program import PREEMPTED, json_from, wait_until

# Ten steps make an epoch, and the validation loss soon turns upwards.
OVERFIT = {
    "run.steps": None,
    "run.epochs": 12,
    "scheduler.name": "constant",
    "scheduler.steps": None,
    "model.dropout": 0,
    "optimizer.lr": 0.003,
    "data.eval_fraction": 0,
    "data.eval": "other.txt",
    "data.train": "short.txt",
    "eval.every": "epoch",
    "transform.saboteur.signal_at": [],
}


@pytest.fixture
def overfit(workspace):
    (workspace / "short.txt").write_text(make_text(641))
    (workspace / "other.txt").write_text("a brave new world, with such people in it. " * 5)
    return Run(workspace, options=OVERFIT)


def best_step(run, field="loss", best=min):
    return best(reversed(run.events("eval")), key=lambda event: event[field])["step"]


def step_of(name, cwd):
    return json_from("ckpt", "show", name, cwd=cwd)["step"]


@pytest.mark.parametrize("more", [{}, {"ckpt": "mdl"}, {"workers": 2}])
def test_the_best_step_is_saved_and_kept_by_default(overfit, more):
    overfit.train(more | {"checkpoint.keep": 1})
    best = best_step(overfit)
    assert best < 120 and overfit.checkpoint_names() == {str(best), "120"}
    assert step_of("run@best", overfit.workspace) == best


def test_saves_of_the_best_push_out_no_regular_checkpoint(overfit):
    ranking = {"checkpoint.keep_best": 1, "checkpoint.keep_best_by": "accuracy"}
    overfit.train(ranking | {"checkpoint.every": 7, "eval.every": 2, "run.steps": 21})
    best = best_step(overfit, "accuracy", max)
    assert overfit.checkpoint_names() == {"7", "14", "21", str(best)}
    assert step_of("run@best", overfit.workspace) == best


def test_best_is_refused_once_a_better_step_is_gone(overfit):
    overfit.train({"checkpoint.every": "epoch", "checkpoint.keep_best": 0})
    assert overfit.steps_of("checkpoint") == list(range(10, 121, 10))
    message = refusal("ckpt", "convert", "run@best", "out", "--to=hf", cwd=overfit.workspace)
    assert f"step {best_step(overfit)} " in message and "name that" in message


def test_a_stop_within_the_best_evaluation_does_not_lose_that_step(overfit):
    straight = Run(overfit.workspace, "straight", OVERFIT)
    straight.train()
    best = best_step(straight)
    overfit.options |= {"checkpoint.keep": 1}
    overfit.train(signal_at(best, signal.SIGTERM), expect=PREEMPTED)
    assert best not in overfit.steps_of("eval")
    overfit.train(signal_at(best + 3, signal.SIGTERM), expect=PREEMPTED)
    overfit.train()
    assert overfit.checkpoint_names() == {str(best), "120"}
    assert step_of("run@best", overfit.workspace) == best


def test_the_best_step_is_saved_again_from_its_local_twin(overfit):
    overfit.options |= {"ckpt": "emergency", "checkpoint.local_dir": "ram", "run.steps": 15}
    overfit.options |= {"checkpoint.local_every": 10}
    stuck = disk_fault(overfit.workspace / "never", "checkpoints/10.")
    with overfit.in_background(env=stuck) as process:
        wait_until(lambda: list(overfit.workspace.glob("ram/*/10")), process)
    overfit.train()
    assert overfit.steps_of("restore") == [10] and "10" in overfit.checkpoint_names()


def test_losses_on_another_validation_set_do_not_compete(overfit):
    overfit.train({"run.epochs": 3})
    (overfit.workspace / "hard.txt").write_text("QZXJ#@!" * 30)
    overfit.train({"run.epochs": 5, "data.eval": "hard.txt"})
    later = min(overfit.events("eval")[3:], key=lambda event: event["loss"])
    assert step_of("run@best", overfit.workspace) == later["step"]


@pytest.mark.parametrize("name", ["orbax", "multitier"])
def test_steps_that_are_named_are_saved_and_kept(run, name):
    named = {"checkpoint.at_steps": [1, 2, 3, 4], "checkpoint.keep_steps": [5]}
    named |= {"checkpoint.initial": True, "checkpoint.keep_every": 13, "checkpoint.keep": 1}
    local = {"checkpoint.local_dir": "ram"} if name == "multitier" else {}
    run.train(named | local | {"ckpt": name})
    assert run.checkpoint_names() == {"0", "1", "2", "3", "4", "5", "13", "26", "30"}


def test_a_substitute_takes_the_place_of_a_milestone_that_a_kill_cut_short(run):
    run.options |= {"ckpt": "emergency", "checkpoint.local_dir": "ram", "checkpoint.local_every": 3}
    run.options |= {"checkpoint.every": 5, "checkpoint.keep_every": 10, "checkpoint.keep": 1}
    stuck = disk_fault(run.workspace / "never", "checkpoints/10.")
    with run.in_background(env=stuck) as process:
        wait_until(lambda: 12 in run.steps_of("checkpoint") or 14 in run.steps_of("step"), process)
        wait_until(lambda: list(run.workspace.glob("ram/*/12")), process)
    run.train({"run.steps": 22})
    run.train()
    (substitute,) = run.steps_of("restore")[:1]
    assert substitute > 10 and run.checkpoint_names() == {str(substitute), "20", "30"}


@pytest.mark.parametrize(
    "options", [{}, {"ckpt": "mdl"}, {"checkpoint.use_ocdbt": False}], ids=["ocdbt", "mdl", "files"]
)
def test_a_file_that_fails_to_close_fails_the_save(workspace, options):
    run = Run(workspace, options=options | {"checkpoint.keep": 1})
    run.train({"run.steps": 5})
    # Only the files with the arrays, which are written by other means than the small ones.
    path = "checkpoint_30" if run.saves_files() else "/c/" if options else "/d/"
    errors = run.train(env=disk_fault("close", path, after=0), expect=None).stderr
    assert "cannot close" in errors and run.checkpoint_names() == {"5"}


def test_a_disk_that_cannot_rename_folders_is_refused_at_once_and_takes_mdl(run):
    bucket = disk_fault("no-folder-renames", "checkpoints")
    message = run.refusal(env=bucket)
    assert "renaming a folder" in message and "--ckpt=mdl" in message and "ulimit" not in message
    run.train({"ckpt": "mdl"}, env=bucket)
