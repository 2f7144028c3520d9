"""What the tests of meshes share."""

import math

import pytest
from driver import Run

AXES = ["data", "fsdp", "tensor", "context", "pipeline"]
# Sizes that two and four workers cannot share evenly, where they need not.
JOB = {
    "run.steps": 20,
    "model.layers": 3,
    "model.heads": 4,
    "model.width": 40,
    "model.vocab_size": 259,
    "model.init_std": 0.1,
    "data.batch_size": 12,
    "optimizer.lr": 3e-3,
    "precision.dtype": "fp32",
    "mesh.sharding_tolerance": 0.1,
}
MODELS = {
    "gpt2": {"model.arch": "gpt2"},
    "llama": {"model.arch": "llama", "model.kv_heads": 2, "model.tie_embeddings": False},
}


def mesh(**sizes):
    return {"workers": math.prod(sizes.values())} | {
        f"mesh.{axis}": size for axis, size in sizes.items()
    }


def name_of(sizes):
    return "-".join(f"{axis}{size}" for axis, size in sizes.items())


def trained(workspace, name, options):
    run = Run(workspace, name, JOB | options)
    run.train()
    return run


def assert_close(run, alone, tolerance=1e-4):
    for field in ["first_row", "rows", "tokens", "targets", "skipped"]:
        assert run.series(field) == alone.series(field)
    assert run.series("loss") == pytest.approx(alone.series("loss"), rel=tolerance)
    assert run.series("grad_norm") == pytest.approx(alone.series("grad_norm"), rel=10 * tolerance)
    ours, theirs = run.last("eval"), alone.last("eval")
    assert ours["targets"] == theirs["targets"]
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=tolerance)
    # One target of the few may change sides.
    assert ours["accuracy"] == pytest.approx(theirs["accuracy"], abs=1.5 / ours["targets"])
