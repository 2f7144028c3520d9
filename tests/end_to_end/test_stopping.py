"""Signals, the time limit, and SIGKILL."""

import os
import random
import resource
import signal
import subprocess
import time

import pytest
from driver import ENDLESS, Run, disk_fault, scripted, signal_at
from program import DEADLINE_SECONDS, DONE, FAILED, PREEMPTED, wait_until


@pytest.mark.parametrize("seed", [1, 2])
def test_a_job_killed_at_random_moments_ends_like_a_straight_run(workspace, seed):
    job = {"run.steps": 200, "scheduler.steps": 200, "run.threads": seed, "eval.every": 25}
    straight = Run(workspace, "straight", job)
    straight.train()

    run = Run(workspace, "killed", job | {"checkpoint.every": 3, "checkpoint.keep": 1})
    moments = random.Random(seed)
    for step in sorted(moments.sample(range(1, 150), 6)):
        with run.in_background() as process:
            earlier = len(run.events("step"))
            wait_until(
                lambda step=step, earlier=earlier: (
                    max(run.steps_of("step")[earlier:], default=0) >= step
                ),
                process,
            )
            time.sleep(moments.uniform(0, 0.01))
    run.train()
    assert len(set(run.steps_of("restore"))) > 2
    assert run.outcome() == straight.outcome()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU])
def test_a_signal_saves_and_exits_with_75(run, number):
    with run.in_background(ENDLESS) as process:
        wait_until(lambda: run.events("step"), process)
        process.send_signal(number)
        assert process.wait(DEADLINE_SECONDS) == PREEMPTED
    step = run.last("step")["step"]
    assert (run.last("done")["step"], run.last("done")["reason"]) == (step, "preempted")
    assert run.steps_of("checkpoint") == [step]
    assert f"stopping on {number.name}" in run.log()

    end = {"run.steps": step + 5}
    run.train(end)
    uninterrupted = Run(run.workspace, "uninterrupted", end)
    uninterrupted.train()
    assert run.outcome() == uninterrupted.outcome()


ALONE_AND_LAUNCHED = pytest.mark.parametrize(
    "options",
    [{}, {"workers": 2}, {"workers": 2, "elastic.enabled": True}],
    ids=["alone", "launcher", "elastic"],
)


@ALONE_AND_LAUNCHED
def test_closing_the_terminal_saves_and_exits_with_75(run, options):
    window, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with run.in_background(ENDLESS | options, under=["setsid", "--ctty"], **streams) as process:
        os.close(terminal)
        wait_until(lambda: run.events("step"), process)
        os.close(window)
        assert process.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.steps_of("checkpoint")[-1] == run.last("step")["step"]
    assert "stopping on SIGHUP" in run.log()


@ALONE_AND_LAUNCHED
def test_a_limit_on_processor_time_saves_and_exits_with_75(run, options):
    with run.in_background(ENDLESS | options) as process:
        wait_until(lambda: run.events("step"), process)
        hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
        resource.prlimit(run.last("start")["pids"][-1], resource.RLIMIT_CPU, (1, hard))
        assert process.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.steps_of("checkpoint")[-1] == run.last("step")["step"]


@ALONE_AND_LAUNCHED
def test_under_nohup_a_hang_up_changes_nothing(run, options):
    settings = {"under": ["nohup"], "process_group": 0, "stdout": subprocess.DEVNULL}
    with run.in_background(ENDLESS | options, **settings) as process:
        wait_until(lambda: run.events("step"), process)
        os.killpg(process.pid, signal.SIGHUP)
        reached = run.last("step")["step"]
        wait_until(lambda: run.last("step")["step"] > reached + 20, process)
        process.terminate()
        assert process.wait(DEADLINE_SECONDS) == PREEMPTED
    assert "stopping on SIGTERM" in run.log()


def test_only_the_chosen_signals_stop_a_run_gently(run):
    only_usr1 = {"run.stop_signals": "usr1", "checkpoint.final": False}
    run.train(only_usr1 | signal_at(3, signal.SIGUSR1), expect=PREEMPTED)
    assert run.checkpoint_names() == {"3"}
    run.train(only_usr1 | signal_at(6, signal.SIGTERM), expect=-signal.SIGTERM)


def test_a_repeated_sigterm_does_not_cut_the_save_short(run):
    release = run.workspace / "release"
    held = disk_fault(release, "checkpoints/3")
    with run.in_background(signal_at(3, signal.SIGTERM), env=held) as process:
        wait_until(lambda: 3 in run.steps_of("step"), process)
        process.terminate()
        release.touch()
        assert process.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.checkpoint_names() == {"3"}


def test_pressing_control_c_again_ends_a_stuck_save(run):
    held = disk_fault(run.workspace / "never", "checkpoints/3")
    with run.in_background(signal_at(3, signal.SIGINT), env=held) as process:
        wait_until(lambda: 3 in run.steps_of("step"), process)
        wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll(), process)
        assert process.returncode == -signal.SIGINT


def test_p7_an_evaluation_that_was_cut_short_comes_first_on_resume(workspace):
    run = Run(workspace, options=scripted(*[16] * 12) | {"eval.every": 10})
    run.train({"data.terminate_in_evaluation": True}, expect=PREEMPTED)
    assert (run.steps_of("eval"), run.steps_of("checkpoint")) == ([], [10])
    earlier = len(run.events())
    run.train({"data.terminate_in_evaluation": False})
    resumed = [(event["event"], event["step"]) for event in run.events()[earlier:]]
    resumed.remove(("memory_plan", 10))
    assert resumed[:4] == [("start", 10), ("restore", 10), ("eval", 10), ("step", 11)]
    assert run.steps_of("eval") == [10, 20, 30]


def test_even_the_shortest_time_limit_lets_a_run_finish(workspace):
    job = {"run.steps": 2, "eval.every": 1}
    run = Run(workspace, options=job | {"run.time_limit_seconds": 1e-9})
    assert [run.train(expect=None).returncode for _ in range(3)] == [PREEMPTED, PREEMPTED, DONE]
    assert run.steps_of("eval") == [1, 2]
    straight = Run(workspace, "straight", job)
    straight.train()
    assert run.outcome() == straight.outcome()


def test_a_stop_without_a_checkpointer_is_a_failure(run):
    run.train({"checkpoint.name": "none"} | signal_at(3, signal.SIGTERM), expect=FAILED)
    assert "nothing was saved" in run.last("failed")["reason"]


def test_a_closed_log_pipe_does_not_end_the_run(run, straight):
    reader, writer = os.pipe()
    os.close(reader)
    with run.in_background(stderr=writer) as process:
        os.close(writer)
        assert process.wait(DEADLINE_SECONDS) == DONE
    assert run.digest() == straight.digest()
