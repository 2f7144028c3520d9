"""A resume keeps the options that it does not state, and a run folder keeps to its own run."""

import shutil
import signal

import pytest
from driver import ENDLESS, Run, make_text, refusal, signal_at
from program import FAILED, PREEMPTED, trainer, wait_until

JOB = """
run = { steps = 4, threads = 1 }
model = { layers = 1, width = 16, heads = 2 }
data = { train = "text.txt", sequence_length = 16, batch_size = 4 }
"""


def resume(run, *flags, **settings):
    """With nothing but the folder, the probes and these flags."""
    plugins = run.arguments()[0]
    return trainer(plugins, f"--run.dir={run.dir}", *flags, cwd=run.workspace, **settings)


def project(folder, more=""):
    folder.mkdir(exist_ok=True)
    (folder / "job.toml").write_text(JOB + more)
    (folder / "text.txt").write_text(make_text())
    return Run(folder, "runs/job")


def test_a_resume_keeps_the_checkpoints_and_the_learning_rate(workspace):
    options = {"checkpoint.keep": "all", "checkpoint.every": 3, "optimizer.lr": 1e-5}
    straight, run = Run(workspace, "straight", options), Run(workspace, "run", options)
    straight.train()
    run.train({"run.steps": 15})
    errors = resume(run, "--run.steps=30", "--run.threads=1").stderr
    assert run.checkpoint_names() == {str(step) for step in range(3, 31, 3)}
    assert run.outcome() == straight.outcome()
    assert "kept from the run's last start" in errors and "optimizer.lr = 1e-05" in errors
    assert "manual" not in errors


def test_a_resume_ends_where_the_run_was_to_end_and_drops_what_was_for_one_start(run):
    once = {"log.every": 7, "run.time_limit_seconds": 9999, "profile.first": 2}
    options = {"run.steps": 1010, "model.layers": 1, "run.accept_changes": True} | once
    run.train(options | signal_at(5, signal.SIGTERM), expect=PREEMPTED)
    resume(run)
    assert (run.last("done")["step"], run.last("done")["reason"]) == (1010, "finished")
    config = run.config()
    assert config["log"]["every"] == 100 and "time_limit_seconds" not in config["run"]
    assert "profile" not in config and not config["run"]["accept_changes"]


def test_what_was_derived_is_derived_again_and_what_was_stated_stays(workspace):
    derived = Run(workspace, "derived", {"scheduler.steps": None, "run.steps": 10})
    stated = Run(workspace, "stated", {"scheduler.steps": 10, "run.steps": 10})
    for run in (derived, stated):
        run.train()
        trainer(run.dir / "config.toml", cwd=workspace)
        resume(run, "--run.steps=20", "--data.batch_size=2")
        assert run.config()["eval"]["batch_size"] == 2
    assert [run.config()["scheduler"]["steps"] for run in (derived, stated)] == [20, 10]


def test_another_component_keeps_the_options_that_it_shares(run):
    options = {"checkpoint.keep": "all", "checkpoint.every": 2, "scheduler.warmup_steps": 3}
    run.train(options | {"run.steps": 8})
    flags = ["--ckpt=emergency", "--checkpoint.local_dir=ram", "--scheduler.name=wsd"]
    resume(run, "--run.steps=12", *flags)
    assert run.checkpoint_names() == {"2", "4", "6", "8", "10", "12"}
    assert run.config()["scheduler"]["warmup_steps"] == 3


def test_an_array_in_the_file_is_stated_whole_and_one_of_overrides_is_kept(workspace):
    group = '[[optimizer.group]]\nrole = "{}"\nlr_scale = 0.5\n'
    run = project(workspace, group.format("attention") + group.format("mlp_input"))
    trainer("job.toml", "--transform.sparsity.sparsity=0.25", cwd=workspace)
    trainer("job.toml", "--run.steps=5", cwd=workspace)
    assert run.config()["transform"][0]["sparsity"] == [0.25]
    project(workspace, group.format("attention"))
    trainer("job.toml", "--run.steps=6", cwd=workspace)
    assert len(run.config()["optimizer"]["group"]) == 1
    resume(run, "--run.steps=7", "--optimizer.group.0.lr_scale=2")
    assert run.config()["optimizer"]["group"] == [{"role": ["attention"], "lr_scale": 2}]
    for steps in (8, 9):
        resume(run, f"--run.steps={steps}", "--run.reset=optimizer.group")
        assert "group" not in run.config()["optimizer"]


def test_a_kept_option_that_is_in_the_way_is_named_and_can_be_reset(run):
    run.train({"run.steps": 5, "scheduler.warmup_fraction": 0.2})
    changed = {"scheduler.warmup_steps": 2}
    assert "--run.reset=scheduler.warmup_fraction" in run.refusal(changed)
    assert "has no option or table scheduler.warm" in run.refusal({"run.reset": "scheduler.warm"})
    run.train(changed | {"run.reset": "scheduler.warmup_fraction"})
    assert "warmup_fraction" not in run.config()["scheduler"]


def test_a_run_that_starts_again_or_never_saved_keeps_nothing(run):
    run.train({"run.steps": 2, "optimizer.lr": 0.5, "ckpt": "none"})
    run.train({"run.steps": 2, "optimizer.clip_norm": 0.5})
    assert run.config()["optimizer"]["lr"] == 0.001
    run.train({"run.steps": 2, "run.resume": "never"})
    assert run.config()["optimizer"]["clip_norm"] == 1


def test_the_checkpoints_alone_remember_the_options(run):
    run.train({"run.steps": 4, "checkpoint.dir": "kept", "optimizer.lr": 1e-5})
    shutil.rmtree(run.dir)
    resume(run, "--checkpoint.dir=kept", "--run.steps=5")
    assert run.config()["optimizer"]["lr"] == 1e-5 and run.steps_of("restore") == [4]


def test_another_file_of_the_same_name_does_not_take_over_the_default_folder(workspace):
    project(workspace / "low", "optimizer.lr = 1e-4")
    project(workspace / "high", "optimizer.lr = 1e-2")
    run = Run(workspace, "runs/job")
    trainer("low/job.toml", cwd=workspace)
    message = refusal("high/job.toml", "--run.steps=8", cwd=workspace)
    assert "low/job.toml" in message and "run.dir" in message
    project(workspace / "low", "optimizer.lr = 2e-4")
    trainer(workspace / "low/job.toml", "--run.steps=6", cwd=workspace)
    trainer("runs/job/config.toml", "--run.steps=7", cwd=workspace)
    assert "low/job.toml" in refusal("high/job.toml", "--run.steps=8", cwd=workspace)
    trainer("high/job.toml", "--run.steps=8", "--run.dir=runs/job", cwd=workspace)
    assert run.steps_of("restore") == [4, 6, 7]


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_project_moves_with_its_model_its_data_and_its_checkpoints(workspace, carry):
    old, new = workspace / "old", workspace / "new"
    project(old, "optimizer.lr = 1e-3")
    trainer("job.toml", "--run.dir=base", cwd=old)
    trainer("job.toml", "--run.init_from=base@4", "--checkpoint.dir=saves", cwd=old)
    carry(old, new)
    trainer("job.toml", "--run.steps=6", "--run.init_from=base@4", cwd=new)
    shutil.rmtree(old, ignore_errors=True)
    trainer("job.toml", "--run.steps=7", cwd=new)
    carry(new, old)
    trainer("runs/job/config.toml", "--run.steps=8", cwd=old)
    assert Run(old, "runs/job").steps_of("restore") == [4, 6, 7] and (old / "saves/8").is_dir()


def test_a_glob_stays_behind_unless_its_files_have_moved_too(workspace):
    old, new = workspace / "old", workspace / "new"
    project(old)
    trainer("job.toml", "--data.train=t*.txt", cwd=old)
    shutil.move(old / "runs", new / "runs")
    trainer("runs/job/config.toml", "--run.steps=5", cwd=new)
    shutil.move(new / "runs", old / "runs")
    trainer("--run.dir=runs/job", "--run.steps=6", cwd=old)
    moved = old.rename(workspace / "moved")
    trainer("--run.dir=runs/job", "--run.steps=7", cwd=moved)


def test_a_run_whose_volume_is_gone_does_not_start_again(run):
    run.options |= {"checkpoint.dir": "volume/run"}
    run.train({"run.steps": 5})
    (run.workspace / "volume").rename(run.workspace / "unmounted")
    message = run.refusal()
    assert "has committed step 5" in message and "run.resume=never" in message
    run.train({"run.resume": "never", "run.steps": 2})
    assert run.steps_of("start") == [0, 0]


@pytest.mark.parametrize("theirs", ["config.toml", None])
def test_another_programs_folder_is_left_alone(run, theirs):
    run.dir.mkdir()
    (run.dir / "metrics.jsonl").write_text('{"event": "start", "step": 0}\n{"loss": 1}')
    if theirs:
        (run.dir / theirs).write_text("# theirs\n")
    assert "which no run wrote" in run.refusal()


@pytest.mark.parametrize("name", ["orbax", "mdl", "multitier"])
def test_a_run_whose_folder_has_moved_commits_nothing_to_the_next_one(workspace, name):
    tiers = {"ckpt": name} | ({"checkpoint.local_dir": "ram"} if name == "multitier" else {})
    old, new = Run(workspace, options=tiers | ENDLESS), Run(workspace, options=tiers)
    with old.in_background() as process:
        wait_until(lambda: len(old.events("step")) > 10, process)
        process.send_signal(signal.SIGSTOP)
        old.dir.rename(workspace / "moved")
        new.train({"run.steps": 3})
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        assert process.wait() == FAILED
    assert new.checkpoint_names() == {"3"}
    assert "no longer this run's folder" in Run(workspace, "moved").last("failed")["reason"]


def test_clearing_out_the_checkpoints_does_not_end_the_run(run):
    with run.in_background(ENDLESS) as process:
        wait_until(lambda: run.events("step"), process)
        shutil.rmtree(run.dir / "checkpoints")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == PREEMPTED
    assert len(run.checkpoint_names()) == 1


def test_a_runs_name_leads_only_to_its_own_checkpoints(run, straight):
    run.train({"run.steps": 5})
    shutil.copytree(straight.checkpoint(30), run.checkpoint(30))
    for name in (run.dir, f"{run.dir}@best"):
        assert ", step 5," in trainer("ckpt", "verify", name, cwd=run.workspace).stdout
    assert "not saved by the run" in refusal("eval", f"{run.dir}@30", cwd=run.workspace)
    assert "step 30" not in trainer("eval", run.dir, "--all", cwd=run.workspace).stdout


def test_a_model_is_not_tuned_on_the_demos_text(run, straight):
    options = {"data.train": None, "run.init_from": straight.dir, "optimizer.lr": 1e-4}
    assert "set data.train" in run.refusal(options)


def test_an_option_without_effect_gets_a_warning_and_a_mixture_none(workspace):
    run = Run(workspace, options={"run.steps": 1, "data.train": None})
    idle = {"optimizer.weight_decay": 0, "optimizer.weight_decay_on": "all"}
    errors = run.train(idle | {"data.mix.0.train": "text.txt"}).stderr
    assert "optimizer.weight_decay_on" in errors and "no effect" in errors
    (workspace / "mix.toml").write_text(
        JOB.replace('train = "text.txt"', 'mix = [{train = "text.txt"}]')
    )
    assert "data.train is not set" not in trainer("mix.toml", cwd=workspace).stderr
