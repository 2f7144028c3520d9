"""When checkpoints are saved, and which of them are kept."""

import json
import shutil
import signal
from pathlib import Path

from driver import signal_at
from program import DEADLINE_SECONDS, PREEMPTED, trainer, wait_until


def test_saves_and_evaluations_keep_their_own_absolute_periods(run):
    run.options |= {"checkpoint.every": 7, "eval.every": 9, "checkpoint.initial": True}
    run.options |= {"checkpoint.keep_best": 0}
    run.train({"run.steps": 10})
    run.train({"checkpoint.final": False})
    assert run.steps_of("checkpoint") == [0, 7, 10, 14, 21, 28]
    assert run.steps_of("eval") == [9, 10, 18, 27, 30]
    assert run.checkpoint_names() == {"0", "14", "21", "28"}


def test_c15_the_save_timer_spans_the_starts_and_the_time_limit_does_not(run):
    run.options |= {"checkpoint.every_seconds": 3600, "run.time_limit_seconds": 3600}
    run.options |= {"checkpoint.async": False}
    run.train(signal_at(3, signal.SIGKILL), expect=-signal.SIGKILL)
    assert run.checkpoint_names() == set()
    # An hour passes.
    file = run.dir / "run.json"
    identity = json.loads(file.read_text())
    file.write_text(json.dumps(identity | {"began": identity["began"] - 3600}))
    run.train({"run.steps": 5})
    assert run.steps_of("checkpoint") == [1, 5]


def test_listed_steps_are_saved_and_kept_beside_the_other_rules(run):
    keep = {"checkpoint.keep": 1, "checkpoint.keep_every": 10, "checkpoint.keep_steps": [3]}
    run.train(keep | {"checkpoint.every": 5, "checkpoint.at_steps": [3, 7]})
    assert run.steps_of("checkpoint") == [3, 5, 7, 10, 15, 20, 25, 30]
    assert run.checkpoint_names() == {"3", "7", "10", "20", "30"}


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
    message = run.refusal({"run.reset": "checkpoint.dir"})
    assert "elsewhere/12, which these checkpoint options would not find" in message


def test_without_milestones_saving_and_keeping_are_apart_as_in_orbax(run):
    rules = {"checkpoint.keep_every": 5, "checkpoint.keep_steps": [10], "checkpoint.keep": 1}
    run.train(rules | {"checkpoint.at_steps": [7, 15], "checkpoint.milestones": False})
    assert run.steps_of("checkpoint") == [7, 15, 30] and run.checkpoint_names() == {"15", "30"}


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
