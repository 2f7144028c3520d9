"""A resumed run goes on as if nothing had happened, or is refused."""

import json
import shutil

import pytest
from driver import Run, make_text, scripted
from program import trainer


@pytest.mark.parametrize("stop", [14, 10])
def test_r1_a_resume_within_or_between_epochs_is_identical(run, straight, stop):
    run.train({"run.steps": stop})
    assert "in 40 sequences" in run.log()
    run.train()
    assert run.steps_of("restore") == [stop]
    assert run.steps_of("step") == list(range(1, 31))
    assert run.outcome() == straight.outcome()


def test_r2_a_second_resume_is_identical(run, straight):
    for stop in (14, 22, 30):
        run.train({"run.steps": stop})
    assert run.steps_of("restore") == [14, 22]
    assert run.outcome() == straight.outcome()


def test_r5_a_new_learning_rate_applies_and_is_logged(run, straight):
    run.train({"run.steps": 14})
    run.train({"optimizer.lr": 0.0005})
    assert "optimizer.lr was 0.001 and is now 0.0005" in run.log().replace("5e-04", "0.0005")
    assert run.series("lr")[14:] == [rate / 2 for rate in straight.series("lr")[14:]]
    assert run.digest() != straight.digest()


def test_r5_a_change_that_cannot_apply_is_refused(run):
    run.train({"run.steps": 5})
    accepting = {"run.accept_changes": True}
    assert "model.width was 32 and is now 64" in run.refusal({"model.width": 64} | accepting)
    assert "optimizer.name" in run.refusal({"optimizer.name": "sgd"})


def test_r6_a_resume_reads_no_consumed_row(workspace):
    run = Run(workspace, options=scripted(16))
    run.train({"run.steps": 200})
    run.train({"run.steps": 202, "data.read_log": "rows"})
    assert list(map(int, (workspace / "rows").read_text().split())) == list(range(800, 808))


def test_r12_changed_data_or_seeds_need_consent(workspace):
    (workspace / "a.part").write_text(make_text(seed=1))
    run = Run(workspace, options={"data.train": "*.part"})
    run.train({"run.steps": 5})
    for key, value in [("run.seed", 1), ("data.seed", 1), ("data.shuffle", False)]:
        assert f"{key} was" in run.refusal({key: value})

    (workspace / "b.part").write_text(make_text(seed=2))
    message = run.refusal()
    assert "the training data has changed" in message
    assert "run.dir" in message and "run.accept_changes" in message

    run.train({"run.accept_changes": True})
    assert run.steps_of("restore") == [5]


def test_r12_one_edited_byte_counts_as_a_change(run):
    run.train({"run.steps": 5})
    (run.workspace / "text.txt").write_text("#" + make_text()[1:])
    assert "the training data has changed" in run.refusal()


def test_r12_data_and_run_may_move(run, straight):
    run.train({"run.steps": 14})
    (run.workspace / "text.txt").rename(run.workspace / "moved.txt")
    run.dir.rename(run.workspace / "moved")
    moved = Run(run.workspace, "moved", {"data.train": "moved.txt"})
    moved.train()
    assert moved.steps_of("restore") == [14]
    assert moved.outcome() == straight.outcome()


def test_r15_a_finished_run_refuses_another_learning_rate(run):
    run.train()
    message = run.refusal({"optimizer.lr": 0.01})
    assert "nothing left to train" in message and "run.dir" in message
    assert "nothing left to train" in run.refusal({"run.steps": 20})


def test_repeating_a_finished_command_does_not_lengthen_the_run(run, straight):
    run.train()
    assert "already taken its last step" in run.train({"log.every": 7}).stderr
    assert run.steps_of("step") == list(range(1, 31))
    assert run.steps_of("checkpoint") == [30]
    assert run.digest() == straight.digest()


def test_a_new_batch_size_goes_on_from_the_next_row(run):
    run.train({"run.steps": 2})
    run.train({"run.steps": 4, "data.batch_size": 6})
    assert run.series("first_row") == [0, 4, 8, 14]


def test_options_that_would_miss_the_checkpoints_do_not_start_again(run):
    run.train({"run.steps": 5, "checkpoint.dir": "elsewhere"})
    assert "elsewhere/5" in run.refusal({"checkpoint.dir": "other"})
    assert "elsewhere/5" in run.refusal({"checkpoint.name": "none"})


def test_k1_the_checkpoints_of_another_run_are_refused(run):
    run.train({"run.steps": 5})
    other = Run(run.workspace, "other")
    other.train({"run.steps": 2, "checkpoint.name": "none"})
    assert "another run" in other.refusal({"checkpoint.dir": run.dir / "checkpoints"})


def test_a_second_folder_cannot_take_over_a_runs_checkpoints(workspace):
    shared = {"checkpoint.dir": "shared", "run.steps": 5}
    first = Run(workspace, "first", shared)
    first.train()
    second = Run(workspace, "second", shared | {"run.steps": 6})
    assert f"another run, the one in {first.dir}" in second.refusal()
    shutil.copytree(first.dir, second.dir)
    assert f"another run, the one in {first.dir}" in second.refusal()
    shutil.rmtree(first.dir)
    second.train()
    assert second.steps_of("restore") == [5]


def test_a_copied_runs_own_configuration_trains_the_copy(run):
    run.train({"run.steps": 5})
    copy = Run(run.workspace, "copy")
    shutil.copytree(run.dir, copy.dir)
    trainer("copy/config.toml", "--run.steps=6", cwd=run.workspace)
    assert (run.checkpoint_names(), copy.checkpoint_names()) == ({"5"}, {"5", "6"})


def test_a_run_inside_its_data_folder_resumes(run, straight):
    run.train({"data.train": ".", "run.steps": 14})
    run.train({"data.train": "."})
    assert run.outcome() == straight.outcome()


def test_the_checkpoints_alone_are_enough_to_resume(run, straight):
    shutil.copytree(straight.checkpoint(20), run.checkpoint(20))
    run.train()
    assert run.steps_of("restore") == [20]
    assert run.digest() == straight.digest()


def test_a_run_folder_that_is_newer_or_damaged_is_refused(run):
    run.train({"run.steps": 5})
    file = run.dir / "run.json"
    identity = json.loads(file.read_text())
    file.write_text(json.dumps(identity | {"version": 2}))
    assert "upgrade" in run.refusal()
    file.write_text("{")
    assert "Delete that file" in run.refusal()
    file.unlink()
    run.train()
    assert json.loads(file.read_text())["id"] == identity["id"]


def test_p10_a_torn_last_line_of_the_metrics_is_dropped(run, straight):
    run.train({"run.steps": 5})
    with (run.dir / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"event":"step","st')
    run.train()
    assert run.outcome() == straight.outcome()


def test_a_configuration_that_no_run_wrote_is_not_overwritten(run):
    run.dir.mkdir()
    (run.dir / "config.toml").write_text("# mine\n")
    assert "would overwrite" in run.refusal()
