"""Local saves, and the replicator that copies them to a peer and backs them up."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from driver import ENDLESS, Run, disk_fault, doom, signal_at
from hosts import launchers, together, two_hosts
from program import DEADLINE_SECONDS, DONE, FAILED, PREEMPTED, trainer, wait_until

TIERS = {"ckpt": "multitier", "checkpoint.local_dir": "ram", "checkpoint.local_every": 4}


@pytest.fixture
def run(workspace):
    return Run(workspace, options=TIERS)


def restores(run):
    return [(event["tier"], event["step"]) for event in run.events("restore")]


def backups(run):
    return [event["step"] for event in run.events("checkpoint") if event["tier"] == "persistent"]


def test_it_needs_no_further_option_and_ends_with_a_backup(workspace, straight):
    run = Run(workspace, options={"ckpt": "multitier"})
    run.train(signal_at(7, signal.SIGTERM), expect=PREEMPTED)
    trainer("ckpt", "verify", run.checkpoint(7), cwd=workspace)
    run.train({"transform.saboteur.signal_at": []})
    assert restores(run) == [("local", 7)] and backups(run) == [7, 30]
    assert not Path(run.last("restore")["path"]).parent.exists()
    assert run.outcome() == straight.outcome()
    trainer("ckpt", "diff", run.checkpoint(30), straight.dir, cwd=workspace)


def test_backups_come_by_the_clock_and_a_slow_one_stalls_no_step(run):
    release = run.workspace / "release"
    options = ENDLESS | {"workers": 2, "checkpoint.backup_seconds": 0.05, "checkpoint.keep": 2}
    with run.in_background(options, env=disk_fault(release, "checkpoints/.backup/")) as launcher:
        wait_until(lambda: any(one["tier"] == "persistent" for one in run.events("save")), launcher)
        reached = run.last("step")["step"]
        wait_until(lambda: run.last("step")["step"] > reached + 50, launcher)
        assert not backups(run)
        release.touch()
        wait_until(lambda: len(backups(run)) > 3, launcher)
        launcher.terminate()
        assert launcher.wait(DEADLINE_SECONDS) == PREEMPTED
    assert run.checkpoint_names() == set(map(str, backups(run)[-2:]))
    assert not (run.dir / "checkpoints/.backup").exists()


def test_the_replicator_finishes_a_backup_that_the_workers_did_not_live_to_see(run):
    release = run.workspace / "release"
    options = ENDLESS | {"workers": 2, "checkpoint.at_steps": [8]}
    with run.in_background(options, env=disk_fault(release, "checkpoints/.backup/")) as launcher:
        wait_until(lambda: (run.dir / "checkpoints/.backup").exists(), launcher)
        pids = run.last("start")["pids"]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))
        release.touch()
        assert launcher.wait(DEADLINE_SECONDS) == FAILED
    trainer("ckpt", "verify", run.checkpoint(8), cwd=run.workspace)


def test_c7_a_backup_that_fails_ends_the_run_and_the_local_step_stays(run, straight):
    result = run.train(env=disk_fault("full", "checkpoints/.backup/"), expect=FAILED)
    assert "No space left" in result.stderr and not run.checkpoint_names()
    run.train()
    assert restores(run) == [("local", 30)] and backups(run) == [30]
    assert run.outcome() == straight.outcome()


def test_it_goes_on_over_a_lost_worker(run):
    doom(run.workspace, 0)
    run.train(
        {
            "workers": 2,
            "elastic.enabled": True,
            "transform.saboteur.die_at": 11,
            "checkpoint.every": 10,
        }
    )
    assert run.steps_of("step") == list(range(1, 31)) and backups(run)[-1] == 30


def test_bench_times_the_backup(run):
    timed = trainer("ckpt", "bench", *run.arguments(), "--saves=1", "--json", cwd=run.workspace)
    assert [tier["tier"] for tier in json.loads(timed.stdout)] == ["persistent", "local"]


@pytest.mark.parametrize("axis", ["fsdp", "pipeline"])
def test_a_wiped_host_restores_from_its_peer_and_two_from_the_backup(run, axis):
    run.options |= {f"mesh.{axis}": 2, "checkpoint.local_every": 100, "checkpoint.every": 0}

    def on_hosts(options, until=None, expect=DONE):
        starts = launchers(
            hosts, options | {"checkpoint.local_dir": "a"}, {"checkpoint.local_dir": "b"}
        )
        with together(run, *starts) as both:
            if until:
                wait_until(until, both[0])
                return
            errors = [launcher.communicate(timeout=DEADLINE_SECONDS)[1] for launcher in both]
            assert [launcher.returncode for launcher in both] == [expect] * 2, errors

    def have_copies():
        return backups(run) and all(
            any((run.workspace / host).glob("*/from-peer/9")) for host in "ab"
        )

    with two_hosts() as hosts:
        # Step 3 is backed up, and step 9 is only local. Then the run stands still, and is killed.
        pause = signal_at(12, signal.SIGSTOP) | {"checkpoint.async": False}
        on_hosts(pause | {"checkpoint.at_steps": [3], "checkpoint.local_every": 9}, have_copies)
        shutil.rmtree(run.workspace / "a")
        on_hosts({"transform.saboteur.throw_at": 15}, expect=FAILED)
        for host in "ab":
            shutil.rmtree(run.workspace / host, ignore_errors=True)
        on_hosts({"transform.saboteur.throw_at": []})
    assert restores(run) == [("local", 9), ("persistent", 3)]
    straight = Run(run.workspace, "straight", {f"mesh.{axis}": 2, "workers": 2})
    straight.train()
    assert run.outcome() == straight.outcome()
    trainer("ckpt", "diff", run.checkpoint(30), "straight", cwd=run.workspace)
