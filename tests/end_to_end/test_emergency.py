"""The local tier, on one host and on two launchers with a folder each."""

import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from driver import Run, disk_fault, flip_a_byte, signal_at
from program import DEADLINE_SECONDS, DONE, FAILED, PREEMPTED, REFUSED, json_from, trainer

TIERS = {
    "checkpoint.name": "emergency",
    "checkpoint.every": 10,
    "checkpoint.local_every": 4,
    "checkpoint.local_dir": "ram",
    # So that a kill finds the saves before it committed.
    "checkpoint.async": False,
    "transform.saboteur.signal_at": [],
}


@pytest.fixture
def run(workspace):
    return Run(workspace, options=TIERS)


def kill_at(run, step, options=None):
    run.train(signal_at(step, signal.SIGKILL) | (options or {}), expect=-signal.SIGKILL)


def listed(run):
    return json_from("ckpt", "ls", run.dir, cwd=run.workspace)


def restores(run):
    return [(event["tier"], event["step"]) for event in run.events("restore")]


def test_it_needs_no_further_option_and_frees_the_ram_disk_at_the_end(workspace, straight):
    run = Run(workspace, options={"ckpt": "emergency"})
    run.train(signal_at(7, signal.SIGTERM), expect=PREEMPTED)
    persistent, local = listed(run)[-2:]
    assert [(one["tier"], one["step"]) for one in (persistent, local)] == [
        ("persistent", 7),
        ("local", 7),
    ]
    folder = Path(local["path"]).parent
    assert folder.stat().st_mode & 0o777 == 0o700 and workspace not in folder.parents
    run.train({"transform.saboteur.signal_at": []})
    assert restores(run) == [("local", 7)] and not folder.exists()
    assert run.outcome() == straight.outcome()


def test_a_killed_run_goes_on_from_the_newest_step_of_either_tier(run, straight):
    kill_at(run, 11)
    kill_at(run, 19)
    assert ", step 16," in trainer("ckpt", "verify", run.dir, cwd=run.workspace).stdout
    run.train()
    assert restores(run) == [("persistent", 10), ("local", 16)]
    assert run.outcome() == straight.outcome()


@pytest.mark.parametrize("workers", [1, 2])
def test_c3_c13_a_damaged_local_step_is_named_passed_over_and_written_anew(run, workers):
    run.options |= {"workers": workers, "mesh.fsdp": workers}
    run.train({"transform.saboteur.throw_at": 19}, expect=FAILED)
    damaged = flip_a_byte(Path(listed(run)[-1]["path"]))
    assert str(damaged) in run.train().stderr
    assert restores(run) == [("persistent", 10)]
    assert run.steps_of("checkpoint").count(16) == 2


def test_c4_a_damaged_local_step_with_nothing_behind_it_is_refused(run, straight):
    kill_at(run, 7)
    damaged = flip_a_byte(Path(listed(run)[-1]["path"]))
    assert str(damaged) in run.train(expect=REFUSED).stderr
    run.train({"run.resume": "never"})
    assert run.outcome() == straight.outcome()


def test_c12_a_new_run_in_the_same_folder_starts_at_0(run):
    kill_at(run, 19)
    shutil.rmtree(run.dir)
    assert "the local tier of an earlier run" in run.train().stderr
    assert restores(run) == []


def test_c14_a_full_ram_disk_is_one_warning(run, straight):
    full = disk_fault("full", "ram/trainer-", after=40)
    assert run.train({"checkpoint.async": True}, env=full).stderr.count("continues without it") == 1
    assert run.steps_of("save_failed")[-2:] == [24, 28]
    assert run.checkpoint_names() == {"10", "20", "30"}
    assert run.outcome() == straight.outcome()


def test_k3_a_diverged_state_ends_the_run_at_the_next_local_save(run):
    run.train({"transform.saboteur.nan_weight_at": 8, "run.check_loss": False}, expect=FAILED)
    assert [one["step"] for one in listed(run)] == [4]


@pytest.mark.parametrize("resume", [10, "never"])
def test_r14_k1_going_back_applies_once_and_abandoned_steps_never_return(run, resume):
    kill_at(run, 29)
    away = shutil.copytree(run.workspace / "ram", run.workspace / "away")
    back = {"run.resume": resume, "optimizer.lr": 5e-4}
    kill_at(run, 19, back)
    assert [one["step"] for one in listed(run)] == [10, 16]
    assert "20.set-aside" in run.checkpoint_names()
    # As when a host returns that missed all that.
    shutil.copytree(away, run.workspace / "ram", dirs_exist_ok=True)
    run.train(back)
    assert restores(run) == [("persistent", 10)] * (resume == 10) + [("local", 16)]


def on_hosts(run, folders, options=None, expect=DONE):
    """One launcher for each local folder. Returns what the first one printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"nodes": len(folders), "rendezvous": "{}:{}".format(*probe.getsockname())}
    with ExitStack() as stack:
        launchers = [
            stack.enter_context(
                run.in_background(
                    meeting | {"node-rank": rank, "checkpoint.local_dir": folder} | (options or {}),
                    stderr=subprocess.PIPE,
                    text=True,
                )
            )
            for rank, folder in enumerate(folders)
        ]
        errors = [launcher.communicate(timeout=DEADLINE_SECONDS)[1] for launcher in launchers]
    assert [launcher.returncode for launcher in launchers] == [expect] * len(folders), errors
    return errors[0]


def fail_at(step):
    return {"transform.saboteur.throw_at": step}


def same_job_on_one_host(run):
    straight = Run(run.workspace, "straight", run.options | {"run.dir": "straight", "workers": 2})
    straight.train()
    return straight.outcome()


def damage(run, host, array):
    (folder,) = (run.workspace / host).glob(f"*/*/items/{array}")
    return flip_a_byte(folder)


def test_replicas_make_up_for_each_others_lost_or_damaged_copies(run):
    run.options |= {"checkpoint.every": 0, "checkpoint.use_ocdbt": False}
    on_hosts(run, "ab", fail_at(7), FAILED)
    on_hosts(run, "cb", fail_at(19), FAILED)  # The first host is replaced.
    damaged = [damage(run, "c", "model.norm.weight/c"), damage(run, "b", "model.norm.bias/c")]
    errors = on_hosts(run, "cb")
    assert all(str(file) in errors for file in damaged)
    assert restores(run) == [("local", 4), ("local", 16)]
    assert run.events("restore")[0]["read_bytes"] == 0
    assert run.outcome() == same_job_on_one_host(run)


@pytest.mark.parametrize("axis", ["fsdp", "pipeline"])
def test_shards_are_taken_from_whichever_host_has_them_or_else_all_fall_back(run, axis):
    run.options |= {f"mesh.{axis}": 2}
    on_hosts(run, "ab", fail_at(7), FAILED)
    assert (
        "only one host's part"
        in trainer(
            "eval", "run", "--checkpoint.local_dir=a", cwd=run.workspace, expect=REFUSED
        ).stderr
    )
    on_hosts(run, "ac", fail_at(19), FAILED)  # With no whole step left, it starts again.
    on_hosts(run, "ca", fail_at(29), FAILED)
    assert "no host has" in on_hosts(run, "cb")
    assert restores(run) == [("local", 16), ("persistent", 20)]
    assert run.outcome() == same_job_on_one_host(run)


def test_with_read_once_a_worker_reads_its_share_and_receives_the_rest(workspace):
    run = Run(workspace, options={"workers": 2})
    run.train({"run.steps": 10})
    other = shutil.copytree(run.dir, workspace / "other")
    run.train({"checkpoint.read_once": True})
    restore, digest = run.last("restore"), run.digest()
    state_bytes = 12 * run.last("start")["parameters"]
    assert restore["read_bytes"] + restore["received_bytes"] == state_bytes
    assert restore["read_bytes"] < 0.7 * state_bytes
    plain = Run(workspace, other.name, {"workers": 2})
    plain.train()
    assert (plain.last("restore")["read_bytes"], plain.digest()) == (state_bytes, digest)


def test_a_local_step_that_other_options_gave_up_never_returns(run):
    kill_at(run, 19)
    without = {key: None for key in TIERS if "local" in key} | {"checkpoint.name": "orbax"}
    assert "It is abandoned" in run.train(without | {"run.steps": 12, "optimizer.lr": 5e-4}).stderr
    shown = trainer(
        "ckpt", "verify", "run", "--ckpt=emergency", "--checkpoint.local_dir=ram", cwd=run.workspace
    )
    assert ", step 12," in shown.stdout
    run.train({"optimizer.lr": 5e-4})
    assert restores(run) == [("persistent", 10), ("persistent", 12)]


def test_a_run_that_moved_is_told_of_the_local_step_that_it_left(run):
    kill_at(run, 19)
    left = listed(run)[-1]["path"]
    moved = Run(run.workspace, run.dir.rename(run.workspace / "moved").name, TIERS)
    assert f"{left} is not used" in moved.train().stderr


def test_a_command_passes_over_a_local_step_that_does_not_open(run):
    kill_at(run, 19)
    (Path(listed(run)[-1]["path"]) / "items/_METADATA").write_text("{")
    result = trainer("ckpt", "show", "run", cwd=run.workspace)
    assert "skipping step 16" in result.stderr and ", step 10," in result.stdout
