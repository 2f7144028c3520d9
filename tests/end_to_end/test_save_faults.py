"""Saves that are cut short, fail, or are damaged later, in each format."""

import itertools
import os
import resource
import shutil
import signal

import pytest
from driver import Run, disk_fault, flip_a_byte
from program import DEADLINE_SECONDS, DONE, FAILED, REFUSED, trainer, wait_until


@pytest.fixture(scope="module", params=["orbax", "mdl"])
def straight(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    run = Run(folder, options={"checkpoint.every": 10, "ckpt": request.param})
    run.train()
    return run


@pytest.fixture
def run(workspace, straight):
    return Run(workspace, options={"ckpt": straight.options["ckpt"]})


def test_c1_a_kill_at_any_stage_of_a_save_loses_nothing(run, straight):
    run.options |= {"checkpoint.every": 10, "checkpoint.keep": 1}
    # Each attempt gets one operation further into saving step 20, and the last one commits it.
    for kills in itertools.count():
        fault = disk_fault("kill", f"{run.checkpoint(20)}.", after=kills)
        code = run.train({"run.steps": 20}, env=fault, expect=None).returncode
        if code != -signal.SIGKILL:
            break
    assert code == DONE and kills > (2 if run.saves_files() else 5)
    assert run.steps_of("restore") == [10] * kills

    # Step 20 is next touched to be deleted, once 30 is committed.
    run.train(env=disk_fault("kill", str(run.checkpoint(20))), expect=-signal.SIGKILL)
    run.train()
    assert run.last("restore")["step"] == 30
    assert run.outcome() == straight.outcome()


def test_c2_an_unfinished_save_is_cleared_and_written_anew(run):
    run.options |= {"checkpoint.every": 10}
    run.train(env=disk_fault("kill", str(run.checkpoint(20)), 2), expect=-signal.SIGKILL)
    assert run.checkpoint_names() == {
        "10",
        "20.tmp" if run.saves_files() else "20.orbax-checkpoint-tmp",
    }
    run.train()
    assert run.checkpoint_names() == {"10", "20", "30"}
    trainer("eval", f"{run.dir}@20", cwd=run.workspace)


def test_c13_a_resume_falls_back_past_damage_and_writes_that_step_anew(run, straight):
    shutil.copytree(straight.dir, run.dir)
    damaged = flip_a_byte(run.checkpoint(30))
    assert str(damaged) in run.train().stderr
    assert run.steps_of("restore") == [20]
    assert run.last("checkpoint")["path"] == str(run.checkpoint(30))
    assert run.outcome() == straight.outcome()


def test_c4_a_run_whose_checkpoints_are_all_damaged_is_refused(run, straight):
    shutil.copytree(straight.dir, run.dir)
    flip_a_byte(run.checkpoint(30))
    if run.saves_files():
        os.truncate(run.checkpoint(20), run.checkpoint(20).stat().st_size - 1)
        os.truncate(run.checkpoint(10), 0)
    else:
        os.truncate(run.checkpoint(20) / "items/manifest.ocdbt", 10)
        (run.checkpoint(10) / "items/_METADATA").unlink()
    message = run.refusal()
    for step in (10, 20, 30):
        assert f"step {step}: " in message and str(run.checkpoint(step)) in message


def test_c5_a_slow_background_save_holds_exactly_its_step(run):
    run.options |= {"run.steps": 15, "checkpoint.every": 10}
    release = run.workspace / "release"
    with run.in_background(env=disk_fault(release, str(run.checkpoint(10)))) as process:
        wait_until(lambda: 15 in run.steps_of("step"), process)
        assert not run.checkpoint(10).exists()
        release.touch()
        assert process.wait(DEADLINE_SECONDS) == DONE

    blocking = Run(
        run.workspace,
        "blocking",
        {"run.steps": 10, "checkpoint.async": False, "ckpt": run.options["ckpt"]},
    )
    blocking.train()
    slow, waited_for = run.events("checkpoint")[0], blocking.last("checkpoint")
    steps = run.events("step")
    assert slow["durable_seconds"] > steps[14]["time"] - steps[10]["time"]
    assert waited_for["stall_seconds"] >= waited_for["durable_seconds"] > 0
    run.checkpoint(15).rename(run.workspace / "later")
    # The digest at step 10 is out of reach, but any other state would lead elsewhere.
    for resumed in (run, blocking):
        resumed.train({"run.steps": 11})
        assert resumed.steps_of("restore") == [10]
    assert run.digest() == blocking.digest()


@pytest.mark.parametrize("lost", [20, 30])
def test_c7_a_failed_background_save_fails_the_run(run, straight, lost):
    run.options |= {"checkpoint.every": 10}
    result = run.train(env=disk_fault("full", str(run.checkpoint(lost))), expect=FAILED)
    reason = run.last("failed")["reason"]
    assert str(run.checkpoint(lost)) in reason and "No space left" in reason
    assert reason in result.stderr
    assert run.steps_of("save_failed") == [lost]
    assert lost not in run.steps_of("checkpoint") and not run.events("done")
    assert not any(name.startswith(str(lost)) for name in run.checkpoint_names())
    run.train()
    assert run.outcome() == straight.outcome()


def test_c7_a_failed_save_stops_the_run_without_waiting_for_the_next(run):
    endless = {"run.steps": 10**9, "checkpoint.initial": True}
    run.train(endless, env=disk_fault("full", str(run.checkpoint(0))), expect=FAILED)
    names = [event["event"] for event in run.events()]
    assert names[names.index("save_failed") :] == ["save_failed", "step", "failed"]


def test_c9_an_unusable_checkpoint_folder_is_refused_at_the_start(run):
    assert "text.txt" in run.refusal({"checkpoint.dir": "text.txt/inside"})
    assert "No space left" in run.refusal(env=disk_fault("full", "run/checkpoints"))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    assert "ulimit -f" in run.refusal(preexec_fn=limit_file_size)


def test_c11_a_second_copy_is_refused_while_the_first_saves(run, straight):
    release = run.workspace / "release"
    with run.in_background(env=disk_fault(release, str(run.checkpoint(30)))) as first:
        wait_until(lambda: run.events("eval"), first)
        message = run.train(expect=REFUSED).stderr
        assert f"process {first.pid}" in message
        sharing = Run(
            run.workspace,
            "other",
            {"checkpoint.dir": run.dir / "checkpoints", "ckpt": run.options["ckpt"]},
        )
        assert f"process {first.pid}" in sharing.train(expect=REFUSED).stderr
        assert not sharing.dir.exists()
        release.touch()
        assert first.wait(DEADLINE_SECONDS) == DONE
    assert len(run.events("start")) == 1
    assert run.outcome() == straight.outcome()


def test_k2_retention_goes_by_step_and_deletes_only_after_a_commit(run):
    run.options |= {"checkpoint.every": 1, "checkpoint.keep": 2}
    run.train({"run.steps": 9})
    for step, seconds in [(8, 2**31), (9, 1)]:
        for path in [run.checkpoint(step), *run.checkpoint(step).rglob("*")]:
            os.utime(path, (seconds, seconds))
    run.train({"run.steps": 10}, env=disk_fault("full", str(run.checkpoint(10))), expect=FAILED)
    assert run.checkpoint_names() == {"8", "9"}
    run.train({"run.steps": 10})
    assert run.checkpoint_names() == {"9", "10"}
    run.train({"run.steps": 11})
    assert run.checkpoint_names() == {"10", "11"}


@pytest.mark.parametrize("check_loss", [True, False])
def test_k3_a_diverged_state_is_never_committed(run, straight, check_loss):
    run.options |= {"checkpoint.every": 1, "checkpoint.keep": 2, "run.check_loss": check_loss}
    run.train({"transform.saboteur.nan_weight_at": 7}, expect=FAILED)
    assert run.checkpoint_names() == {"5", "6"}
    assert "norm.weight" in run.events("save_failed")[0]["reason"]
    run.train({"transform.saboteur.nan_weight_at": [], "checkpoint.every": 0})
    assert run.outcome() == straight.outcome()
