"""The launcher on one host: starting, stopping and failing."""

import os
import random
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from driver import ENDLESS, Run, disk_fault, is_alive, refusal, scripted, signal_at
from hosts import listening_addresses
from program import DEADLINE_SECONDS, DONE, FAILED, PREEMPTED, REFUSED, wait_until

TWO = {"workers": 2, "mesh.fsdp": 2}


@pytest.fixture
def run(workspace):
    return Run(workspace, options=TWO)


@contextmanager
def training(run, options=None, **settings):
    """Gives the launcher and the workers' ids, once they have taken a step."""
    earlier = len(run.events("step"))
    with run.in_background(
        ENDLESS | (options or {}), stderr=subprocess.PIPE, text=True, **settings
    ) as launcher:
        wait_until(lambda: len(run.events("step")) > earlier, launcher)
        yield launcher, run.last("start")["pids"]


def failure_of(launcher, pids):
    errors = launcher.communicate(timeout=DEADLINE_SECONDS)[1]
    assert launcher.returncode == FAILED, errors
    assert not any(map(is_alive, pids))
    assert errors.count("error: ") == 1, errors
    return errors[errors.index("error: ") :]


def assert_goes_on_like_a_straight_run(run):
    end = {"run.steps": run.last("step")["step"] + 3}
    run.train(end)
    straight = Run(run.workspace, "straight", TWO | end)
    straight.train()
    assert run.outcome() == straight.outcome()


def test_the_output_is_that_of_one_run(run):
    result = run.train()
    assert run.steps_of("step") == list(range(1, 31))
    assert run.last("start")["workers"] == len(set(run.last("start")["pids"])) == 2
    assert result.stderr.count("run folder: ") == 1
    assert "2 workers, 2 on this host; mesh: data 1, fsdp 2" in result.stderr
    assert result.stdout == ""


def test_one_host_listens_on_loopback_only(run):
    with training(run) as (_, pids):
        for pid in pids:
            assert listening_addresses([pid]) == {"127.0.0.1"}


def test_p4_the_workers_of_a_killed_launcher_end(run):
    with training(run, {"checkpoint.every": 2}) as (launcher, pids):
        wait_until(lambda: run.events("checkpoint"), launcher)
        launcher.kill()
        wait_until(lambda: not any(map(is_alive, pids)))
    assert_goes_on_like_a_straight_run(run)
    assert run.events("restore")


def test_workers_killed_at_random_moments_lose_nothing(run):
    moments = random.Random(3)
    for _ in range(4):
        goal = len(run.events("step")) + moments.randint(2, 12)
        with training(run, {"checkpoint.every": 1, "checkpoint.keep": 1}) as (launcher, pids):
            wait_until(lambda goal=goal: len(run.events("step")) >= goal, launcher)
            os.kill(moments.choice(pids), signal.SIGKILL)
            failure_of(launcher, pids)
    assert_goes_on_like_a_straight_run(run)
    assert len(set(run.steps_of("restore"))) > 1


def test_p5_the_launcher_waits_for_a_slow_save(run):
    release = run.workspace / "release"
    held = disk_fault(release, "checkpoint-tmp")
    with training(run, {"run.grace_seconds": DEADLINE_SECONDS}, env=held) as (launcher, _):
        launcher.terminate()
        # Longer than the launcher gives a worker after a failure.
        with pytest.raises(subprocess.TimeoutExpired):
            launcher.wait(6)
        release.touch()
        assert launcher.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.checkpoint_names() == {str(run.last("step")["step"])}


@pytest.mark.parametrize("options", [TWO, {}], ids=["two", "one"])
def test_a_save_that_outlasts_the_grace_is_a_failure(workspace, options):
    run = Run(workspace, options=options)
    held = disk_fault(workspace / "never", "checkpoint-tmp")
    with training(run, {"run.grace_seconds": 0.5}, env=held) as (launcher, pids):
        launcher.terminate()
        assert "run.grace_seconds" in failure_of(launcher, pids)
    assert "run.grace_seconds" in run.last("failed")["reason"]
    assert not run.events("checkpoint")


@pytest.mark.parametrize("rank", [0, 1])
def test_p6_a_signal_to_one_worker_stops_all_at_one_step(run, rank):
    with training(run) as (launcher, pids):
        os.kill(pids[rank], signal.SIGTERM)
        assert launcher.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.steps_of("checkpoint") == run.steps_of("done") == [run.last("step")["step"]]
    assert ["stopping on SIGTERM", "another worker has had a signal"][rank] in run.log()
    assert_goes_on_like_a_straight_run(run)


def test_control_c_reaches_every_process_and_still_saves(run):
    with training(run, process_group=0) as (launcher, _):
        os.killpg(launcher.pid, signal.SIGINT)
        assert launcher.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.steps_of("checkpoint") == [run.last("step")["step"]]


def test_p7_a_signal_cuts_an_evaluation_short(workspace):
    run = Run(workspace, options=TWO | scripted(*[16] * 24) | {"eval.every": 10})
    run.train({"data.terminate_in_evaluation": True}, expect=PREEMPTED)
    assert (run.steps_of("eval"), run.steps_of("checkpoint")) == ([], [10])
    run.train({"data.terminate_in_evaluation": False})
    assert run.steps_of("eval") == [10, 20, 30]


def test_p7_a_signal_does_not_cut_a_save_short(run):
    release = run.workspace / "release"
    options = {"checkpoint.every": 3} | signal_at(5, signal.SIGTERM)
    with run.in_background(options, env=disk_fault(release, "checkpoints/3")) as launcher:
        wait_until(lambda: 5 in run.steps_of("step"), launcher)
        release.touch()
        assert launcher.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.checkpoint_names() == {"3", "5"}


@pytest.mark.parametrize("axis", ["data", "pipeline"])
def test_p1_a_killed_worker_ends_all_and_is_named(workspace, axis):
    run = Run(workspace, options={"workers": 3, "data.batch_size": 6, f"mesh.{axis}": 3})
    with training(run) as (launcher, pids):
        os.kill(pids[2], signal.SIGKILL)
        message = failure_of(launcher, pids)
    assert f"rank 2 (process {pids[2]}" in message
    assert "SIGKILL" in message
    assert run.last("failed")["rank"] == 2


def test_a_hung_worker_ends_all_at_the_timeout(workspace):
    run = Run(workspace, options={"workers": 3, "mesh.pipeline": 3, "mesh.timeout_seconds": 5})
    with training(run) as (launcher, pids):
        os.kill(pids[2], signal.SIGSTOP)
        message = failure_of(launcher, pids)
    assert "rank 2 did not answer within mesh.timeout_seconds (5 s)" in message
    assert run.last("failed")["rank"] == 2


def test_an_error_in_one_worker_is_the_cause_shown(run):
    errors = run.train({"transform.saboteur.throw_at": 4}, expect=FAILED).stderr
    assert errors.count("error: ") == 1
    assert "error: rank 1: sabotage" in errors
    assert (run.last("failed")["rank"], run.last("failed")["reason"]) == (1, "rank 1: sabotage")


def test_c8_a_full_disk_ends_all_and_keeps_the_last_checkpoint(run):
    options = {"checkpoint.every": 5}
    only_rank_1 = "10.orbax-checkpoint-tmp/items/ocdbt.process_1"
    run.train(options | {"run.steps": 10}, env=disk_fault("full", only_rank_1), expect=FAILED)
    assert re.fullmatch(r"/.*/10: rank 1: .*No space left.*", run.last("failed")["reason"])
    assert run.checkpoint_names() == {"5"}
    run.train(options, expect=DONE)


def test_damage_that_one_worker_finds_sends_all_back(run):
    run.train({"checkpoint.every": 10})
    digest = run.digest()
    shards = run.checkpoint(30) / "items/ocdbt.process_1/d/data0"
    content = bytearray(shards.read_bytes())
    content[len(content) // 2] ^= 1
    shards.write_bytes(content)
    run.train()
    assert run.steps_of("restore") == [20]
    assert "skipping the damaged checkpoint of step 30: rank 1" in run.log()
    assert run.digest() == digest


def test_c11_a_second_copy_is_refused(run):
    with training(run):
        assert "in use" in run.train(expect=REFUSED).stderr


def test_l6_the_workers_share_the_cores_that_affinity_allows(run):
    def on_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    run.train({"run.threads": None, "run.steps": 1})
    cores = int(run.log().split("usable cores: ")[1].split(")")[0])
    assert f"compute threads: {max(1, cores // 2)} for each worker" in run.log()

    errors = run.train({"run.threads": 2, "run.steps": 2}, preexec_fn=on_one_core).stderr
    assert errors.count("2 workers together may use only 1 of") == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--workers=0"], "--workers takes a whole number from 1"),
        (["--workers=two"], "not 'two'"),
        (["--nodes=2"], "needs --node-rank"),
        (["--nodes=2", "--node-rank=2", "--rendezvous=127.0.0.1:1"], "must be below --nodes (2)"),
        (["--nodes=2", "--node-rank=0", "--rendezvous=node1"], "HOST:PORT"),
        (["--rendezvous=127.0.0.1:1"], "give their number as --nodes"),
        (["--workers=2", "--model.widht=8"], "model.width"),
        (["--workers=2", "--data.train=absent.txt"], "absent.txt"),
    ],
)
def test_wrong_flags_are_refused_once(workspace, flags, words):
    message = refusal(*flags, cwd=workspace)
    assert words in message
    assert message.count("error: ") == 1
    assert not message.startswith("error: rank")


@pytest.mark.parametrize("workers", [1, 2])
def test_even_a_killed_run_leaves_nothing_in_shared_memory(workspace, workers):
    def registrations():
        return {file for folder in ("/dev/shm", "/tmp") for file in Path(folder).glob("__KMP_*")}

    earlier = registrations()
    with training(Run(workspace, options={"workers": workers})) as (launcher, pids):
        pids.append(launcher.pid)
    assert not [file for file in registrations() - earlier if int(file.name.split("_")[-2]) in pids]


def test_options_that_this_mesh_does_not_use_get_a_warning(workspace):
    idle = {
        "mesh.balance_context": False,
        "mesh.sharding_tolerance": 0.5,
        "mesh.timeout_seconds": 500,
        "elastic.max_retries": 9,
        "profile.all_workers": True,
        "profile.wait_for_device": False,
    }
    job = idle | {"elastic.enabled": False, "profile.first": 1, "run.steps": 1}

    def warned_of(name, options):
        errors = Run(workspace, name, job | options).train().stderr
        return sorted(re.findall(r"warning: (\S+) = .*: it has no effect", errors))

    assert warned_of("alone", {}) == sorted(idle)
    busy = {"workers": 4, "mesh.context": 2, "mesh.fsdp": 2, "elastic.enabled": True}
    assert warned_of("busy", busy) == ["profile.wait_for_device"]


def test_the_choice_of_a_bf16_kernel_gets_a_warning_in_fp32(workspace):
    job = {"backend.name": "cpu", "precision.dtype": "fp32", "run.steps": 1}
    errors = [
        Run(workspace, kernel, job | {"backend.bf16_products": kernel}).train().stderr
        for kernel in ("auto", "own", "onednn")
    ]
    # One of the last two is what `auto` takes on this processor.
    assert "no effect" not in errors[0]
    assert "".join(errors).count("no effect unless precision.dtype is bf16") == 1
