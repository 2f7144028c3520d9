"""Saves that are cut short, fail, or are damaged later; and which of them are kept."""

import itertools
import json
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from driver import (
    DEADLINE_SECONDS,
    DONE,
    FAILED,
    PREEMPTED,
    REFUSED,
    Run,
    disk_fault,
    flip_a_byte,
    signal_at,
    trainer,
    wait_until,
)


def test_c1_a_kill_at_any_stage_of_a_save_loses_nothing(run, straight):
    run.options |= {"checkpoint.every": 10, "checkpoint.keep": 1}
    # Each attempt gets one operation further into saving step 20, and the last one commits it.
    for kills in itertools.count():
        fault = disk_fault("kill", "checkpoints/20.", after=kills)
        code = run.train({"run.steps": 20}, env=fault, expect=None).returncode
        if code != -signal.SIGKILL:
            break
    assert code == DONE and kills > 5
    assert run.steps_of("restore") == [10] * kills

    # Step 20 is next touched to be deleted, once 30 is committed.
    run.train(env=disk_fault("kill", "checkpoints/20"), expect=-signal.SIGKILL)
    run.train()
    assert run.last("restore")["step"] == 30
    assert run.outcome() == straight.outcome()


def test_c2_an_unfinished_save_is_cleared_and_written_anew(run):
    run.options |= {"checkpoint.every": 10}
    run.train(env=disk_fault("kill", "checkpoints/20", 2), expect=-signal.SIGKILL)
    assert run.checkpoint_names() == {"10", "20.orbax-checkpoint-tmp"}
    run.train()
    assert run.checkpoint_names() == {"10", "20", "30"}
    trainer("eval", f"{run.dir}@20", cwd=run.workspace)


def test_a_resume_falls_back_past_damage_and_writes_that_step_anew(run, straight):
    shutil.copytree(straight.dir, run.dir)
    damaged = flip_a_byte(run.checkpoint(30))
    assert str(damaged) in run.train().stderr
    assert run.steps_of("restore") == [20]
    assert run.last("checkpoint")["path"] == str(run.checkpoint(30))
    assert run.outcome() == straight.outcome()


def test_c4_a_run_whose_checkpoints_are_all_damaged_is_refused(run, straight):
    shutil.copytree(straight.dir, run.dir)
    flip_a_byte(run.checkpoint(30))
    os.truncate(run.checkpoint(20) / "items/manifest.ocdbt", 10)
    (run.checkpoint(10) / "items/_METADATA").unlink()
    message = run.refusal()
    for step in (10, 20, 30):
        assert f"step {step}: " in message and str(run.checkpoint(step)) in message


def test_c5_a_slow_background_save_holds_exactly_its_step(run):
    run.options |= {"run.steps": 15, "checkpoint.every": 10}
    release = run.workspace / "release"
    with run.in_background(env=disk_fault(release, "checkpoints/10")) as process:
        wait_until(lambda: 15 in run.steps_of("step"), process)
        assert not run.checkpoint(10).exists()
        release.touch()
        assert process.wait(DEADLINE_SECONDS) == DONE

    blocking = Run(run.workspace, "blocking", {"run.steps": 10, "checkpoint.async": False})
    blocking.train()
    shutil.rmtree(run.checkpoint(15))
    # The digest at step 10 is out of reach, but any other state would lead elsewhere.
    for resumed in (run, blocking):
        resumed.train({"run.steps": 11})
        assert resumed.steps_of("restore") == [10]
    assert run.digest() == blocking.digest()


@pytest.mark.parametrize("lost", [20, 30])
def test_c7_a_failed_background_save_fails_the_run(run, straight, lost):
    run.options |= {"checkpoint.every": 10}
    result = run.train(env=disk_fault("full", f"checkpoints/{lost}"), expect=FAILED)
    reason = run.last("failed")["reason"]
    assert f"checkpoints/{lost}" in reason and "No space left" in reason
    assert reason in result.stderr
    assert run.steps_of("save_failed") == [lost]
    assert lost not in run.steps_of("checkpoint") and not run.events("done")
    assert not any(name.startswith(str(lost)) for name in run.checkpoint_names())
    run.train()
    assert run.outcome() == straight.outcome()


def test_c7_a_failed_save_stops_the_run_without_waiting_for_the_next(run):
    endless = {"run.steps": 10**9, "checkpoint.initial": True}
    run.train(endless, env=disk_fault("full", "checkpoints/0"), expect=FAILED)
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
    with run.in_background(env=disk_fault(release, "checkpoints/30")) as first:
        wait_until(lambda: run.events("eval"), first)
        message = run.train(expect=REFUSED).stderr
        assert f"process {first.pid}" in message
        sharing = Run(run.workspace, "other", {"checkpoint.dir": run.dir / "checkpoints"})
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
    run.train({"run.steps": 10}, env=disk_fault("full", "checkpoints/10"), expect=FAILED)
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


def test_saves_and_evaluations_keep_their_own_absolute_periods(run):
    run.options |= {"checkpoint.every": 7, "eval.every": 9, "checkpoint.initial": True}
    run.train({"run.steps": 10})
    run.train({"checkpoint.final": False})
    assert run.steps_of("checkpoint") == [0, 7, 10, 14, 21, 28]
    assert run.steps_of("eval") == [9, 10, 18, 27, 30]


def test_listed_steps_are_saved_and_kept_beside_the_other_rules(run):
    keep = {"checkpoint.keep": 1, "checkpoint.keep_every": 10, "checkpoint.keep_steps": [3]}
    run.train(keep | {"checkpoint.every": 5, "checkpoint.at_steps": [3, 7]})
    assert run.steps_of("checkpoint") == [3, 5, 7, 10, 15, 20, 25, 30]
    assert run.checkpoint_names() == {"3", "10", "20", "30"}


def test_the_best_evaluations_are_kept_and_can_be_named(run):
    run.options |= {"checkpoint.every": 3, "checkpoint.keep": 1, "checkpoint.keep_best": 2}
    (run.workspace / "unlike.txt").write_text("QXZ" * 50)  # Training only makes it less likely.
    run.options |= {"data.eval": "unlike.txt"}
    assert "set eval.every" in run.refusal()
    run.train({"eval.every": 3, "run.steps": 15})
    run.train({"eval.every": 3})
    losses = {event["step"]: event["loss"] for event in run.events("eval")}
    best = sorted(losses, key=losses.get)[:2]
    assert 30 not in best
    assert run.checkpoint_names() == {"30", *map(str, best)}
    shown = trainer("ckpt", "show", "run@best", "--json", cwd=run.workspace).stdout
    assert json.loads(shown)["step"] == best[0]


def test_continuous_saves_follow_one_another_without_waiting(run, straight):
    run.train({"checkpoint.continuous": True, "checkpoint.final": False})
    assert run.steps_of("save")[0] == 1
    assert run.steps_of("checkpoint") == run.steps_of("save")
    names = [event["event"] for event in run.events() if event["event"] in ("save", "checkpoint")]
    assert names == ["save", "checkpoint"] * (len(names) // 2)
    assert run.outcome() == straight.outcome()


def test_sigusr1_saves_the_step_and_training_goes_on(run):
    run.train(signal_at(7, signal.SIGUSR1))
    assert run.steps_of("checkpoint") == [7, 30]


def test_sigusr1_during_start_up_waits_for_the_first_step(run):
    def holds_it_back():
        status = Path(f"/proc/{process.pid}/status").read_text()
        blocked = int(status.partition("SigBlk:")[2].split()[0], 16)
        return blocked >> (signal.SIGUSR1 - 1) & 1

    with run.in_background() as process:
        wait_until(holds_it_back, process)
        process.send_signal(signal.SIGUSR1)
        assert process.wait(DEADLINE_SECONDS) == 0
    assert len(run.steps_of("checkpoint")) == 2


def test_a_checkpoint_under_another_steps_name_is_refused(run, straight):
    shutil.copytree(straight.checkpoint(10), run.checkpoint(500))
    assert "500 holds step 10" in run.refusal()


def test_a_newer_step_in_the_last_checkpoint_dir_is_not_dropped_unasked(run, straight):
    shutil.copytree(straight.checkpoint(10), run.checkpoint(10))
    shutil.copytree(run.checkpoint(10), run.workspace / "elsewhere/10")
    run.train({"checkpoint.dir": "elsewhere", "run.steps": 12})
    assert "elsewhere/12, which these checkpoint options would not find" in run.refusal()


def test_rules_that_no_save_would_meet_are_pointed_out(run):
    rules = {"checkpoint.keep_every": 5, "checkpoint.keep_steps": [10], "run.steps": 1}
    warnings = run.train(rules).stderr
    assert "set checkpoint.every too" in warnings and "add 10 to checkpoint.at_steps" in warnings
    assert "causes no save" not in run.train(rules | {"checkpoint.every": 5}).stderr


def test_a_launcher_passes_sigusr1_on_and_starts_no_grace(run):
    options = {"workers": 2, "run.steps": 10**9, "run.grace_seconds": 100}
    with run.in_background(options) as launcher:
        wait_until(lambda: run.events("step"), launcher)
        launcher.send_signal(signal.SIGUSR1)
        wait_until(lambda: run.events("checkpoint"), launcher)
        saved = run.last("checkpoint")["step"]
        wait_until(lambda: run.last("step")["step"] > saved + 3, launcher)
        launcher.terminate()
        assert launcher.wait(DEADLINE_SECONDS) == PREEMPTED
    asked, *_, stopped = run.events("save")
    assert (asked["preempted"], asked["signalled_at"]) == (False, None)
    assert stopped["preempted"] and asked["time"] < stopped["signalled_at"] < stopped["time"]
    assert stopped["seconds_since_commit"] >= 0 and not stopped["synchronous"]


def test_without_a_checkpointer_nothing_is_saved_and_the_result_is_the_same(run, straight):
    run.train({"checkpoint.name": "none"})
    assert not (run.dir / "checkpoints").exists()
    assert run.outcome() == straight.outcome()
