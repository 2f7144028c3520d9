"""A LoRA run's frozen base, and the rows of the tokens that its vocabulary gains."""

import shutil

import pytest
from driver import ON_HOST, Run, flip_a_byte, refusal
from meshes import MODELS, assert_close, mesh, name_of, trained
from program import FAILED, json_from, trainer

LORA = {"transform.lora.rank": 2, "optimizer.lr": 3e-3}


def frozen_base(run):
    (base,) = (run.dir / "checkpoints/frozen").iterdir()
    return base


@pytest.mark.parametrize("ckpt", ["multitier", "mdl-emergency"])
def test_the_base_is_stored_once_and_outlives_its_source_and_a_move(workspace, straight, ckpt):
    shutil.copytree(straight.dir, workspace / "source")
    options = LORA | {"run.init_from": "source", "ckpt": ckpt, "run.steps": 6}
    options |= {"checkpoint.every": 1, "checkpoint.keep": 1, "checkpoint.local_dir": "ram"}
    whole = Run(workspace, "whole", options | {"checkpoint.frozen_once": False})
    whole.train()
    run = Run(workspace, "run", options)
    run.train({"run.steps": 3})
    written = frozen_base(run).stat().st_mtime_ns
    shutil.rmtree(workspace / "source")
    moved = Run(workspace, "moved", options)
    run.dir.rename(moved.dir)

    moved.train()
    assert moved.outcome() == whole.outcome()
    assert frozen_base(moved).stat().st_mtime_ns == written
    assert moved.last("checkpoint")["bytes"] < whole.last("checkpoint")["bytes"] - 100_000
    trainer("ckpt", "diff", moved.dir, whole.dir)
    copy = trainer("ckpt", "convert", moved.dir, "copy", "--to=orbax", cwd=workspace).stdout.strip()
    shutil.rmtree(moved.dir)
    trainer("ckpt", "diff", copy, whole.dir)


def test_a_damaged_or_missing_base_is_named_and_a_new_start_mends_it(workspace):
    run = Run(workspace, options=LORA | {"run.steps": 2})
    run.train()
    base = frozen_base(run)
    flip_a_byte(base)
    assert f"{base}, and that is damaged" in run.refusal({"run.steps": 3})
    assert f"{base} again" in run.train({"run.resume": "never"}).stderr
    assert json_from("ckpt", "verify", run.dir)["sound"]
    shutil.rmtree(base)
    said = trainer("eval", run.dir, expect=FAILED).stderr
    assert f"{base}, and that is missing" in said


GROWN = LORA | {"model.vocab_size": 300, "run.steps": 3, "mesh.sharding_tolerance": 0.5}
GROWN |= {"transform.lora.trainable_token_indices": [299, ord("e"), 260, ord(" ")]}


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("grown")
    source = trained(workspace, "source", MODELS["gpt2"] | {"run.steps": 1})
    return trained(workspace, "alone", GROWN | {"run.init_from": source.dir})


@pytest.mark.parametrize(
    "other",
    [mesh(tensor=2, fsdp=2), mesh(pipeline=2), {"backend.name": "reference"}, ON_HOST],
    ids=name_of,
)
def test_a_vocabulary_grows_and_its_rows_train_alike_everywhere(workspace, grown, other):
    run = trained(
        workspace, "other", GROWN | {"run.init_from": grown.options["run.init_from"]} | other
    )
    assert_close(run, grown)
    assert frozen_base(run).name == frozen_base(grown).name


def test_more_tokens_join_those_of_an_adapter(workspace, grown):
    more = {"run.init_from": grown.dir, "model.vocab_size": 301, "checkpoint.initial": True}
    run = trained(workspace, "run", GROWN | more | {"transform.lora.trainable_token_indices": 97})
    ids = grown.config()["transform"][0]["trainable_token_indices"]
    assert run.config()["transform"][0]["trainable_token_indices"] == [*ids, 97]
    tensors = json_from("ckpt", "show", run.dir)["tensors"]
    assert [one["shape"] for key, one in tensors.items() if "lora_tokens" in key] == 3 * [[40, 5]]
    # The new token takes about one part in 300 of the chance.
    loss = json_from("eval", f"{run.dir}@0", "--precision.dtype=fp32")["loss"]
    assert 0 < loss - grown.last("eval")["loss"] < 0.005
    run.train({"run.steps": 4})
    assert "lora_tokens" in refusal(
        "ckpt", "convert", run.dir, "out", "--to=mdl", "--layout=modelzoo", cwd=workspace
    )
