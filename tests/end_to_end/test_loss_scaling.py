"""fp16 and the loss scaler, on a backend that is waited for and on one that runs ahead."""

import math
from itertools import pairwise

import pytest
from driver import ON_HOST, PLAIN_MODEL, Run, read_tensors
from program import FAILED

FP16 = {"precision.dtype": "fp16"}
backends = pytest.mark.parametrize(
    "backend", [{"backend.name": "cpu"}, ON_HOST | {"backend.kernels": False}], ids=["cpu", "cuda"]
)


def scales(initial, most):
    return {"precision.initial_loss_scale": initial, "precision.max_loss_scale": most}


@backends
def test_r3_the_scaler_recovers_from_overflows_and_goes_on_over_a_resume(workspace, backend):
    job = FP16 | backend | scales(2**32, 2**32) | {"precision.growth_steps": 3}
    straight = Run(workspace, "straight", job)
    straight.train()
    used, skipped = straight.series("loss_scale"), straight.series("skipped")
    first_update = skipped.index(False)
    assert first_update > 10  # More in a row than run.max_consecutive_skips.
    assert used[: first_update + 1] == [2 ** (32 - step) for step in range(first_update + 1)]
    assert any(later > earlier for earlier, later in pairwise(used))
    assert straight.series("lr")[: first_update + 1] == [0] * (first_update + 1)
    assert straight.series("loss")[-1] < straight.series("loss")[0]

    run = Run(workspace, options=job)
    run.train({"run.steps": first_update + 2})
    run.train()
    assert run.outcome() == straight.outcome()
    assert run.series("loss_scale") == used
    assert f"skipped so far: {sum(skipped)})" in run.log()


@backends
def test_n6_endless_overflows_stop_at_the_floor_and_end_the_run(workspace, backend):
    floor = {"precision.min_loss_scale": 4096, "model.overflows": True}
    run = Run(workspace, options=PLAIN_MODEL | FP16 | backend | floor)
    run.train(expect=FAILED)
    assert run.series("loss_scale") == [32768, 16384, 8192] + [4096] * 10
    failed = run.last("failed")
    assert (failed["step"], failed["tensor"]) == (13, "head")
    assert "precision.dtype=bf16" in failed["reason"]
    assert run.checkpoint_names() == set()


@backends
def test_n7_a_growing_scale_stops_at_its_ceiling(workspace, backend):
    growth = {"precision.initial_loss_scale": 1, "precision.growth_steps": 1, "run.steps": 200}
    run = Run(
        workspace, options=PLAIN_MODEL | FP16 | backend | growth | {"model.loss_factor": 1e-6}
    )
    run.train()
    assert run.series("loss_scale") == [min(2 ** (step // 2), 32768) for step in range(200)]
    assert not any(run.series("skipped"))


def test_a_scale_that_is_a_power_of_two_changes_no_bit_in_fp32(run, straight):
    run.train({"precision.loss_scale": 1024, "precision.dtype": straight.last("start")["dtype"]})
    assert run.outcome() == straight.outcome()
    assert set(run.series("loss_scale")) == {1024}
    assert "loss_scale" not in straight.last("step")


def test_transforms_see_unscaled_gradients(run):
    folder = run.workspace / "tensors"
    run.train({"precision.loss_scale": 1024, "run.steps": 1, "transform.recorder.dir": folder})
    gradients = read_tensors(folder / "gradients-1").values()
    norm = math.hypot(*(value for tensor in gradients for value in tensor))
    assert run.last("step")["grad_norm"] == pytest.approx(norm, rel=1e-5)


def test_cbfloat16_means_bf16(run):
    assert (
        "warning: cbfloat16" in run.train({"precision.dtype": "cbfloat16", "run.steps": 1}).stderr
    )
    assert run.last("start")["dtype"] == "bf16"


def test_scaler_options_that_cannot_apply_are_refused(run):
    assert "precision.loss_scale=dynamic" in run.refusal({"precision.growth_steps": 5})
    assert "max_loss_scale" in run.refusal(FP16 | {"precision.min_loss_scale": 2**20})
    assert "precision.loss_scale" in run.refusal({"precision.loss_scale": 0})
