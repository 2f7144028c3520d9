"""`eval`, `ckpt ls`, `plugins`, and wrong usage."""

import shutil

import pytest
from driver import Run, make_text, refusal, snapshot
from program import FAILED, json_from, trainer

ONE_THREAD = "--run.threads=1"


def evaluate(*arguments, cwd):
    return json_from("eval", *arguments, ONE_THREAD, cwd=cwd)


def test_eval_repeats_the_runs_own_evaluation_and_writes_nothing(straight):
    before = snapshot(straight.workspace)
    printed = evaluate("run", cwd=straight.workspace)
    for field in ("event", "step", "loss", "perplexity", "accuracy", "targets"):
        assert printed[field] == straight.last("eval")[field]
    words = trainer("eval", "run/", ONE_THREAD, cwd=straight.workspace).stdout
    assert f"loss {printed['loss']:.4f}" in words
    assert snapshot(straight.workspace) == before


def test_eval_takes_a_step_or_a_path(straight, workspace):
    shutil.copytree(straight.checkpoint(20), workspace / "copy@home")
    by_step = evaluate(f"{straight.dir}@20", cwd=workspace)
    by_path = evaluate("copy@home", cwd=workspace)
    assert by_step["step"] == by_path["step"] == 20
    assert by_step["loss"] == by_path["loss"] > straight.last("eval")["loss"]


def test_eval_takes_other_data_once_the_training_text_is_gone(run):
    run.train({"run.steps": 1, "data.eval_fraction": 0.2})
    (run.workspace / "text.txt").unlink()
    (run.workspace / "other.txt").write_text(make_text(101))
    assert "text.txt" in refusal("eval", "run", ONE_THREAD, cwd=run.workspace)
    assert evaluate("run", "--data.eval=other.txt", cwd=run.workspace)["targets"] == 100


def test_eval_warns_once_the_validation_set_has_changed(run):
    (run.workspace / "other.txt").write_text(make_text(101))
    run.train({"run.steps": 1, "data.eval": "other.txt"})
    assert trainer("eval", "run", ONE_THREAD, cwd=run.workspace).stderr == ""
    (run.workspace / "other.txt").write_text(make_text(90))
    assert (
        "not the run's own validation set"
        in trainer("eval", "run", ONE_THREAD, cwd=run.workspace).stderr
    )


def test_eval_of_a_damaged_checkpoint_fails_naming_the_file(straight, workspace):
    shutil.copytree(straight.checkpoint(20), workspace / "copy")
    (workspace / "copy/items/manifest.ocdbt").write_bytes(b"")
    result = trainer("eval", "copy", ONE_THREAD, cwd=workspace, expect=FAILED)
    assert "manifest.ocdbt" in result.stderr and "RUN@STEP" in result.stderr


def test_a_model_of_synthetic_tokens_has_no_text_to_write_or_evaluate(run):
    run.train({"run.steps": 1, "data.train": "synthetic"})
    assert "cannot generate text" in refusal("generate", "run", ONE_THREAD, cwd=run.workspace)
    assert "has no validation set" in refusal("eval", "run", ONE_THREAD, cwd=run.workspace)


def test_ckpt_ls_lists_a_runs_checkpoints(straight):
    listed = json_from("ckpt", "ls", "run", cwd=straight.workspace)
    assert listed == [
        {"step": step, "tier": "persistent", "path": str(straight.checkpoint(step))}
        for step in (10, 20, 30)
    ]
    table = trainer("ckpt", "ls", "run", cwd=straight.workspace).stdout.splitlines()
    assert [line.split()[0] for line in table] == ["step", "10", "20", "30"]


def test_ckpt_ls_follows_checkpoint_dir_and_may_find_nothing(workspace):
    for name, options, steps in [
        ("apart", {"checkpoint.dir": "store"}, [1]),
        ("unsaved", {"checkpoint.name": "none"}, []),
    ]:
        Run(workspace, name, options).train({"run.steps": 1})
        listed = json_from("ckpt", "ls", name, cwd=workspace)
        assert [checkpoint["step"] for checkpoint in listed] == steps


def test_plugins_lists_components_and_explains_options(workspace):
    listed = json_from("plugins", cwd=workspace)
    found = {(entry["kind"], entry["name"], entry["status"]) for entry in listed}
    assert {("backend", "cpu", "ok"), ("checkpointer", "orbax", "ok")} <= found
    assert "optimizer.betas" in trainer("plugins", "AdamW", cwd=workspace).stdout
    options = json_from("plugins", "run", cwd=workspace)
    assert {option["key"]: option["default"] for option in options}["run.seed"] == 0


@pytest.mark.parametrize(
    "command", ["config import text.txt", "data show run", "ckpt ls run", "report run", "plugins"]
)
def test_commands_that_do_not_train_look_for_the_plugin_that_they_are_given(straight, command):
    message = refusal(*command.split(), "--plugin=absent.so", cwd=straight.workspace)
    assert "absent.so" in message


def test_help_and_version_answer_on_standard_output(workspace):
    assert "--SECTION.KEY=VALUE" in trainer("--help", cwd=workspace).stdout
    assert "--temperature" in trainer("help", "generate", cwd=workspace).stdout
    assert trainer("--version", cwd=workspace).stdout.startswith("trainer ")
    assert list(workspace.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("genrate run", "nearest command is generate"),
        ("--steps=3", "--run.steps"),
        ("--run.steps", "needs a value"),
        ("a.toml b.toml", "b.toml"),
        ("text.txt", "--data.train=text.txt"),
        ("run", "run/config.toml"),
        ("ckpt", "ls"),
        ("ckpt ls .", "holds no run"),
        ("ckpt ls absent", "absent"),
        ("plugins adamww", "adamw"),
        ("plugins --run.steps=3", "no effect"),
        ("eval", "CHECKPOINT"),
        ("eval absent", "absent"),
        ("eval text.txt", "text.txt"),
        ("eval run@15", "10, 20, 30"),
        ("eval run --optimizer.lr=1", "no effect"),
        ("eval run --eval.every=1", "no effect"),
        ("eval run --model.heads=4 --model.kv_heads=4 --model.head_dim=8", "model.heads"),
        ("generate run --eval.batches=1", "no effect"),
        ("generate run --tokens=-1", "--tokens"),
        ("generate run --temperature=hot", "--temperature"),
    ],
)
def test_wrong_usage_is_refused(straight, command, told):
    assert told in refusal(*command.split(), cwd=straight.workspace)
