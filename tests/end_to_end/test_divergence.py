"""The divergence guard, skipped rows, and goodput."""

import signal

import pytest
from driver import ON_HOST, Run, signal_at
from program import FAILED, PREEMPTED

GUARD = {"run.on_divergence": "rollback"}
USES = [
    "productive",
    "startup",
    "data",
    "save",
    "restore",
    "lost_progress",
    "recovery",
    "evaluation",
]


@pytest.fixture
def run(workspace):
    return Run(workspace, options=GUARD)


def by_hand(run, options=None):
    skips = {"data.skip_steps": run.last("rollback")["skip_steps"]}
    other = Run(run.workspace, "by hand", skips | (options or {}))
    other.train()
    return other.outcome()


def test_a_calm_run_is_not_touched(run, straight):
    run.train()
    assert run.outcome() == straight.outcome() and not run.events("rollback")


def test_skip_steps_passes_over_a_steps_rows_each_time_that_it_is_named(workspace):
    run = Run(workspace, options={"data.skip_steps": [2, 4, 4]})
    run.train({"run.steps": 3})
    run.train({"run.steps": 5})
    assert run.series("first_row") == [0, 8, 12, 24, 28]


@pytest.mark.parametrize("mesh", [{}, {"workers": 2, "mesh.fsdp": 2}, ON_HOST])
def test_a_spike_goes_back_to_the_snapshot_and_passes_over_its_rows(run, mesh):
    errors = run.train({"transform.saboteur.spike_after": 12} | mesh).stderr
    (rollback,) = run.events("rollback")
    assert (rollback["step"], rollback["diverged_step"], rollback["skip_steps"]) == (10, 13, [13])
    assert "run.spike_threshold" in errors and "skipping sequences 48 to 51" in errors
    assert run.outcome() == by_hand(run, mesh)
    assert run.last("done")["lost_progress_seconds"] > 0


def test_a_ruined_snapshot_gives_way_to_the_one_before_and_its_checkpoint_too(run):
    run.train({"transform.saboteur.spike_after": 10, "checkpoint.every": 10, "checkpoint.keep": 9})
    first, second = run.events("rollback")
    assert (first["step"], second["step"], second["first_row"], second["rows"]) == (10, 5, 20, 28)
    assert run.checkpoint_names() == {"0", "5", "10", "10.set-aside", "20", "30"}
    assert run.outcome() == by_hand(run)


def test_the_skipped_rows_are_part_of_the_state(run):
    # The replay from step 10 stops at 12, before the step that is to pass over its rows.
    stop = {"transform.saboteur.spike_after": 13, "transform.saboteur.signal_on_replay": True}
    run.train(stop | signal_at(12, signal.SIGTERM), expect=PREEMPTED)
    assert run.steps_of("rollback") == [10] and run.steps_of("checkpoint") == [0, 12]
    run.train({"transform.saboteur.spike_after": []})
    assert len(run.events("rollback")) == 1 and run.outcome() == by_hand(run)


def test_skips_outlive_a_kill_before_the_next_save_and_add_to_those_by_hand(run):
    run.options |= {"data.skip_steps": [3, 8], "checkpoint.every": 5, "checkpoint.async": False}
    kill = {"transform.saboteur.spike_after": 10, "transform.saboteur.signal_on_replay": True}
    run.train(kill | signal_at(8, signal.SIGKILL), expect=-signal.SIGKILL)
    run.train({"transform.saboteur.spike_after": []})
    assert run.steps_of("rollback") == [10, 5] and run.outcome() == by_hand(run)


def test_after_a_resume_from_ruined_weights_it_goes_back_to_a_checkpoint(run):
    run.options |= {"checkpoint.every": 10}
    ruin = {"transform.saboteur.spike_after": 12}
    run.train(ruin | signal_at(12, signal.SIGTERM), expect=PREEMPTED)
    run.train({"transform.saboteur.spike_after": []})
    assert run.steps_of("rollback") == [12, 0] and run.last("rollback")["first_row"] == 20
    assert run.outcome() == by_hand(run)


def test_a_divergence_that_recurs_gives_the_same_bits_whatever_is_saved_or_killed(workspace):
    # The threshold is so low that mere noise diverges, again and again, up to the limit.
    options = GUARD | {"run.spike_threshold": 1.01, "run.max_rollbacks": 16, "optimizer.lr": 0.1}
    options |= {"run.steps": 400, "scheduler.name": "constant", "scheduler.steps": None}
    options |= {"precision.dtype": "fp32", "transform.saboteur.signal_at": []}

    def history(run):
        run.train(expect=FAILED)
        rollbacks = [(one["diverged_step"], one["skip_steps"]) for one in run.events("rollback")]
        return rollbacks, run.last("step")["step"], run.last("step")["loss"]

    straight = Run(workspace, "straight", options)
    expected = history(straight)
    before = (
        next(one for one in straight.events("rollback") if one["rows"] > 4)["diverged_step"] - 1
    )

    assert history(Run(workspace, "saved", options | {"checkpoint.at_steps": [before]})) == expected
    stopped = Run(workspace, "stopped", options | {"checkpoint.keep": 1})
    stopped.train(signal_at(before, signal.SIGTERM), expect=PREEMPTED)
    assert history(stopped) == expected
    killed = Run(workspace, "killed", options | {"checkpoint.every": 7, "checkpoint.keep": 1})
    killed.train(signal_at(before, signal.SIGKILL), expect=-signal.SIGKILL)
    assert history(killed) == expected


def test_no_rollback_takes_steps_again_under_options_that_came_after_them(run):
    run.train({"run.steps": 12, "transform.saboteur.spike_after": []})
    rates = run.series("lr")
    run.train({"optimizer.lr": 5e-4, "transform.saboteur.nan_weight_at": 13}, expect=FAILED)
    assert set(run.steps_of("rollback")) == {12} and run.series("lr")[:12] == rates
    assert "12" in run.checkpoint_names()


def test_a_loss_that_stays_non_finite_ends_the_run_at_the_limit(run):
    options = {"transform.saboteur.nan_weight_at": 7, "run.max_rollbacks": 3, "checkpoint.every": 1}
    assert (
        "rolled back 3 times, which is run.max_rollbacks"
        in run.train(options, expect=FAILED).stderr
    )
    assert len(run.events("rollback")) == 3


def test_its_options_need_it(workspace):
    assert "no effect without run.on_divergence" in Run(workspace).refusal(
        {"run.spike_threshold": 3}
    )


def test_goodput_spans_the_starts_and_its_parts_add_up_to_the_wall_time(workspace):
    run = Run(workspace, options={"checkpoint.every": 10, "checkpoint.async": False})
    run.train(signal_at(17, signal.SIGKILL), expect=-signal.SIGKILL)
    errors = run.train({"transform.saboteur.signal_at": []}).stderr
    done = run.last("done")
    seconds = {use: done[f"{use}_seconds"] for use in USES}
    wall = done["time"] - run.events("start")[0]["began"]
    assert sum(seconds.values()) == pytest.approx(wall) == done["wall_seconds"]
    assert min(seconds.values()) > 0 and done["goodput"] == pytest.approx(
        seconds["productive"] / wall
    )
    assert "the run's time over all its starts" in errors
