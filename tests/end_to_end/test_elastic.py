"""Workers die, freeze and come back, and the run goes on."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from driver import ENDLESS, ON_HOST, Run, disk_fault, doom, is_alive, signal_at
from hosts import launchers, together, two_hosts
from program import (
    BUILD,
    DEADLINE_SECONDS,
    FAILED,
    PREEMPTED,
    REFUSED,
    REPOSITORY,
    json_from,
    trainer,
    wait_until,
)

sys.path.append(str(REPOSITORY / "bench"))
import chaos

JOB = {"workers": 3, "data.batch_size": 12, "precision.dtype": "fp32", "eval.every": 10}
ELASTIC = JOB | {"elastic.enabled": True}
DIE_AT_8 = {"transform.saboteur.die_at": 8}
QUICK = {"elastic.timeout_seconds": 2}


@pytest.fixture
def run(workspace):
    return Run(workspace, options=ELASTIC)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("calm"), options=JOB)
    run.train()
    return run


def assert_kept_its_course(run, calm):
    assert run.series("first_row") == calm.series("first_row")
    assert run.series("loss") == pytest.approx(calm.series("loss"), rel=1e-4)
    losses = [{event["step"]: event["loss"] for event in one.events("eval")} for one in (run, calm)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def pids_of(run):
    return [event for event in run.events() if "pids" in event][-1]["pids"]


def await_workers(run, launcher, count, after=0):
    """Until a step has been taken by so many, in a generation later than `after`."""

    def has_happened():
        events = [one for one in run.events() if one["event"] in ("start", "membership", "step")]
        latest = [one for one in events if "workers" in one][-1:]
        return (
            latest
            and latest[0]["workers"] == count
            and latest[0].get("generation", 1) > after
            and events[-1]["event"] == "step"
        )

    wait_until(has_happened, launcher)


@contextmanager
def under_way(run, options=None, **popen):
    with run.in_background(
        ENDLESS | (options or {}), stderr=subprocess.PIPE, text=True, **popen
    ) as launcher:
        await_workers(run, launcher, run.options["workers"])
        yield launcher


def stop(launcher):
    launcher.terminate()
    errors = launcher.communicate(timeout=DEADLINE_SECONDS)[1]
    assert launcher.returncode == PREEMPTED, errors
    return errors


def test_without_a_fault_it_has_the_bits_of_any_other_run(run, calm):
    run.train()
    assert run.outcome() == calm.outcome() and not run.events("membership")


@pytest.mark.parametrize(
    ("rank", "moment"), [(1, "die_at"), (0, "die_at"), (2, "die_after"), (0, "die_after")]
)
def test_p1_p9_p10_each_update_applies_once_and_each_step_has_one_line(run, calm, rank, moment):
    doom(run.workspace, rank)
    errors = run.train({f"transform.saboteur.{moment}": 10, "checkpoint.every": 3}).stderr
    loss = run.events("membership")[0]
    assert f"rank {rank} (process {run.last('start')['pids'][rank]}" in errors
    assert (loss["workers"], loss["lost_steps"], loss["source"]) == (2, 0, "memory")
    survivors = [pid for index, pid in enumerate(run.last("start")["pids"]) if index != rank]
    assert loss["pids"] == survivors and loss["generation"] > 1 and loss["seconds"] > 0
    assert run.steps_of("step") == list(range(1, 31)) and run.steps_of("eval") == [10, 20, 30]
    assert_kept_its_course(run, calm)


@pytest.mark.parametrize(
    "options",
    [
        {"ckpt": "mdl-emergency", "checkpoint.local_dir": "ram"},
        ON_HOST,
        {"backend.name": "linked", "plugin": BUILD / "tests/end_to_end/linked.so"},
    ],
)
def test_other_checkpointers_and_backends_go_on_too(run, calm, options):
    doom(run.workspace, 1)
    run.train(DIE_AT_8 | options)
    assert run.steps_of("step") == list(range(1, 31))
    assert_kept_its_course(run, calm)


def test_a_replacement_gets_its_state_from_a_peer_and_the_options_of_the_start(run):
    config = run.workspace / "job.toml"
    config.write_text("[optimizer]\nlr = 2e-3\n")
    with run.in_background(ENDLESS | {"ckpt": "none"}, config=config) as launcher:
        await_workers(run, launcher, 3)
        config.write_text("no longer TOML")
        first = pids_of(run)
        os.kill(first[0], signal.SIGKILL)
        await_workers(run, launcher, 3, after=1)
    assert pids_of(run)[1:] == first[1:] and pids_of(run)[0] != first[0]
    assert {(one["source"], one["lost_steps"]) for one in run.events("membership")} == {
        ("memory", 0)
    }
    assert not run.events("restore") and len(run.events("start")) == 1


@pytest.mark.parametrize(("axis", "ranks"), [("fsdp", [1]), ("pipeline", [2]), ("fsdp", [0, 3])])
def test_sharded_replicas_heal_from_whoever_has_each_shard(run, calm, axis, ranks):
    doom(run.workspace, *ranks)
    run.train(DIE_AT_8 | {"workers": 4, f"mesh.{axis}": 2})
    assert run.steps_of("step") == list(range(1, 31)) and not run.events("restore")
    assert run.events("membership")[0]["workers"] == (2 if len(ranks) == 1 else 4)
    assert_kept_its_course(run, calm)


def test_expert_workers_heal_from_whoever_has_their_experts(run):
    job = {"model.experts": 4, "workers": 4, "mesh.expert": 2}
    undisturbed = Run(run.workspace, "undisturbed", JOB | job)
    undisturbed.train()
    doom(run.workspace, 1)
    run.train(DIE_AT_8 | job)
    assert run.events("membership")[0]["workers"] == 2 and not run.events("restore")
    assert run.series("loss") == pytest.approx(undisturbed.series("loss"), rel=1e-3)


def test_rows_that_do_not_divide_among_the_survivors_are_all_taken(run, calm):
    doom(run.workspace, 5)
    run.train(DIE_AT_8 | {"workers": 6})
    assert run.events("membership")[0]["workers"] == 5
    assert_kept_its_course(run, calm)


def test_with_scale_a_step_has_fewer_rows_and_none_is_left_out(run):
    doom(run.workspace, 1)
    run.train(DIE_AT_8 | {"elastic.batch": "scale"})
    rows = run.series("rows")
    assert rows[:8] == [12] * 7 + [8] and run.series("first_row") == [
        sum(rows[:step]) for step in range(30)
    ]


def test_survivors_that_are_half_updated_go_back_to_their_snapshot(run, calm):
    """A transform with state has changed it before the step's last collective."""
    doom(run.workspace, 1)
    run.train(DIE_AT_8 | {"transform.saboteur.has_state": True, "elastic.snapshot_every": 3})
    loss = run.events("membership")[0]
    assert (loss["step"], loss["lost_steps"], loss["source"]) == (6, 1, "memory")
    assert_kept_its_course(run, calm)
    assert run.last("done")["lost_progress_seconds"] > 0


def test_with_no_survivor_the_newest_checkpoint_is_restored(run, calm):
    doom(run.workspace, 0, 1, 2)
    run.train(DIE_AT_8 | {"checkpoint.every": 4, "checkpoint.async": False})
    assert run.steps_of("restore") == [4] and run.last("membership")["lost_steps"] == 3
    assert run.outcome() == calm.outcome()


def test_a_single_worker_is_restarted(workspace, straight):
    run = Run(workspace, options={"workers": 1, "elastic.enabled": True} | DIE_AT_8)
    doom(workspace, 0)
    run.train()
    assert run.last("membership")["source"] == "start" and run.outcome() == straight.outcome()


def test_p1_below_the_minimum_it_waits_and_at_the_limit_it_fails(run, calm):
    doom(run.workspace, 1)
    run.train(DIE_AT_8 | {"elastic.min_replicas": 3, "run.steps": 12})
    assert [one["workers"] for one in run.events("membership")] == [3]
    doom(run.workspace, 0)
    errors = run.train(
        {"transform.saboteur.die_at": 15, "elastic.max_failures": 1}, expect=FAILED
    ).stderr
    assert "rank 0 (process" in errors and "elastic.max_failures" in errors
    assert len(run.events("failed")) == 1 and run.last("failed")["reason"] in errors
    assert run.steps_of("checkpoint") == [10, 12, 14]  # Step 10 is the best so far.


def test_p3_failures_that_gain_no_step_are_capped_and_the_first_is_shown(run):
    errors = run.train(
        {"transform.saboteur.throw_at": 8, "elastic.max_retries": 2}, expect=FAILED
    ).stderr
    reason = run.last("failed")["reason"]
    assert "sabotage. Since then the run has failed 3 more" in reason and reason in errors
    assert len(run.events("membership")) >= 3


def test_a_divergence_ends_it_like_any_other_run(run):
    errors = run.train({"transform.saboteur.nan_weight_at": 8}, expect=FAILED).stderr
    assert errors.count("the loss of step 9 is not finite") == 1
    assert len(run.events("failed")) == 1 and not run.events("membership")


def test_p2_a_frozen_leader_is_dropped_and_never_writes_again(run):
    with under_way(run, QUICK | {"checkpoint.continuous": True}) as launcher:
        frozen = pids_of(run)[0]
        os.kill(frozen, signal.SIGSTOP)
        await_workers(run, launcher, 3, after=1)
        assert not is_alive(frozen)
        assert f"rank 0 (process {frozen}) was silent" in stop(launcher)
    for stored in json_from("ckpt", "ls", "run", cwd=run.workspace):
        trainer("ckpt", "verify", stored["path"], cwd=run.workspace)


def test_p11_a_pause_of_the_whole_job_evicts_nobody(run):
    with under_way(run, QUICK, start_new_session=True) as launcher:
        os.killpg(launcher.pid, signal.SIGSTOP)
        with pytest.raises(subprocess.TimeoutExpired):
            launcher.wait(5)
        os.killpg(launcher.pid, signal.SIGCONT)
        reached = run.last("step")["step"]
        wait_until(lambda: run.last("step")["step"] > reached + 50, launcher)
        stop(launcher)
    assert not run.events("membership")


@pytest.mark.parametrize(("workers", "cause"), [(3, "did not come"), (1, "a save has not ended")])
def test_p11_a_write_that_hangs_ends_the_run(run, workers, cause):
    hung = disk_fault(run.workspace / "never", "checkpoints/5.")
    options = {"workers": workers, "run.steps": 5, "mesh.timeout_seconds": 4}
    assert (
        f"{cause} within mesh.timeout_seconds" in run.train(options, env=hung, expect=FAILED).stderr
    )
    assert not any(map(is_alive, pids_of(run)))


def test_p4_the_workers_end_with_their_launcher_and_the_command_goes_on(run, calm):
    with under_way(run, {"checkpoint.every": 2}) as launcher:
        launcher.kill()
        wait_until(lambda: not any(map(is_alive, pids_of(run))))
    run.train({"run.steps": max(30, run.last("step")["step"] + 1)})
    assert run.series("loss")[:30] == calm.series("loss")


def test_p6_a_signal_stops_all_at_one_step_though_a_worker_dies_with_it(run, calm):
    doom(run.workspace, 2)
    run.train(signal_at(7, signal.SIGTERM) | {"transform.saboteur.die_after": 7}, expect=PREEMPTED)
    assert run.steps_of("checkpoint") == run.steps_of("done")
    run.train({"transform.saboteur.signal_at": []})
    assert_kept_its_course(run, calm)


def test_nccls_watchdog_is_told_to_let_the_survivors_live(run):
    with under_way(run, env={"TORCH_NCCL_DUMP_ON_TIMEOUT": "1"}):
        environment = Path(f"/proc/{pids_of(run)[0]}/environ").read_text().split("\0")
    assert {entry for entry in environment if entry.startswith("TORCH_NCCL_")} == {
        "TORCH_NCCL_ASYNC_ERROR_HANDLING=0",
        "TORCH_NCCL_DUMP_ON_TIMEOUT=0",
        "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=100",
    }


def test_wrong_options_are_refused(run):
    assert "start the run with --workers" in run.refusal({"workers": None})
    assert "this mesh has only 3" in run.refusal({"elastic.min_replicas": 4})
    assert "did you mean model.width" in run.refusal({"model.widht": 4})
    assert "missing.txt" in run.refusal({"data.train": "missing.txt"})
    assert "no effect without elastic.enabled" in run.refusal(
        {"elastic.enabled": None, "elastic.batch": "scale"}
    )


def test_a_partition_leaves_one_group_and_the_host_can_join_again(run):
    run.options |= ENDLESS | QUICK | {"workers": 1, "checkpoint.continuous": True}
    with two_hosts() as hosts, together(run, *launchers(hosts)) as (first, second):
        await_workers(run, first, 2)
        cut_off = pids_of(run)[1]
        hosts[1].ip("link", "set", "cable", "down")
        assert "lost contact with the first host" in second.communicate(timeout=DEADLINE_SECONDS)[1]
        assert second.returncode == FAILED and not is_alive(cut_off)
        await_workers(run, first, 1)
        hosts[1].ip("link", "set", "cable", "up")

        for key, cause in [("optimizer.lr", "is 0.5 here"), ("optimizer.lrr", "unknown option")]:
            with together(run, launchers(hosts, None, {key: 0.5})[1]) as (unfit,):
                assert cause in unfit.communicate(timeout=DEADLINE_SECONDS)[1]
                assert unfit.returncode == REFUSED
        with together(run, launchers(hosts)[1]) as (again,):
            await_workers(run, first, 2, after=1)
            stop(first)
            assert again.wait(DEADLINE_SECONDS) == PREEMPTED
    steps, commits = run.steps_of("step"), run.steps_of("checkpoint")
    assert steps == list(range(1, len(steps) + 1)) and commits == sorted(set(commits))


def test_p5_a_run_that_waits_for_a_lost_host_saves_when_it_is_stopped(run):
    run.options |= ENDLESS | {"workers": 1, "elastic.min_replicas": 2}
    with two_hosts() as hosts, together(run, *launchers(hosts)) as (first, second):
        await_workers(run, first, 2)
        lost = pids_of(run)[1]
        second.kill()
        wait_until(lambda: not is_alive(lost))
        stop(first)
    assert run.steps_of("checkpoint") == [run.last("step")["step"]]


def test_a_sample_of_seeded_faults_leaves_no_hang_no_stray_and_no_damage(workspace):
    job = chaos.harm(workspace, len(chaos.Faults.KINDS), seed=1, more={})
    assert any(event["source"] == "memory" for event in job.events("membership"))
