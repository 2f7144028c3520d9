"""What a step computes: accumulation, clipping, skips, precision, and evaluation."""

import math
from array import array

import pytest
from driver import Run, read_tensors, scripted
from program import FAILED

EXACT = {"precision.dtype": "fp32", "model.dropout": 0}
CONSTANT_RATE = {"scheduler.name": "constant", "scheduler.steps": None}


def recorded_run(workspace, name, options):
    """Trains, and returns the run with a function that reads what the recorder saw."""
    tensors = workspace / f"{name} tensors"
    run = Run(workspace, name, options | {"transform.recorder.dir": tensors})
    run.train()
    return run, lambda moment: read_tensors(tensors / moment)


def flat(tensors):
    return [value for tensor in tensors.values() for value in tensor]


def assert_close(left, right, tolerance):
    assert math.dist(left, right) <= tolerance * math.hypot(*right)


def test_n2_n4_the_loss_is_the_mean_over_targets_however_the_batch_is_cut(workspace):
    def first_step(name, targets, micro_batch):
        shape = {"data.batch_size": len(targets), "data.micro_batch_size": micro_batch}
        options = EXACT | scripted(*targets) | {"run.steps": 1, "data.sequence_length": 100}
        run, tensors = recorded_run(workspace, name, options | shape)
        assert run.series("targets") == run.series("tokens") == [sum(targets)]
        return run.series("loss")[0], flat(tensors("gradients-1"))

    short_loss, short_gradient = first_step("short", [10], 1)
    long_loss, long_gradient = first_step("long", [100], 1)
    expected = [
        (10 * a + 100 * b) / 110 for a, b in zip(short_gradient, long_gradient, strict=True)
    ]
    for name, targets, micro_batch in [
        ("whole", [10, 100], 2),
        ("cut", [10, 100], 1),
        ("with an empty pass", [0, 0, 10, 0, 100], 2),
    ]:
        loss, gradient = first_step(name, targets, micro_batch)
        assert loss == pytest.approx((10 * short_loss + 100 * long_loss) / 110, rel=1e-5)
        assert_close(gradient, expected, 1e-4)


def test_dropout_masks_do_not_depend_on_the_micro_batch(workspace):
    runs = [Run(workspace, str(rows), {"data.micro_batch_size": rows}) for rows in (4, 3)]
    for run in runs:
        run.train({"precision.dtype": "fp32", "model.dropout": 0.5, "run.steps": 10})
    assert runs[0].series("grad_norm") == pytest.approx(runs[1].series("grad_norm"), rel=1e-3)


@pytest.mark.parametrize(("clip_norm", "clip_value"), [(0, 0), (0.01, 0), (1000, 0), (0.5, 0.005)])
def test_an_update_is_the_clipped_gradient_applied_once(workspace, clip_norm, clip_value):
    sgd = {"optimizer.name": "sgd", "optimizer.lr": 0.5, "optimizer.clip_norm": clip_norm}
    sgd |= {"optimizer.clip_value": clip_value}
    run, tensors = recorded_run(workspace, "run", CONSTANT_RATE | sgd | {"run.steps": 2})
    gradient = flat(tensors("gradients-2"))
    norm = math.hypot(*gradient)
    assert run.series("grad_norm")[1] == pytest.approx(norm, rel=1e-5)
    scale = min(1, clip_norm / (norm + 1e-6)) if clip_norm else 1
    before, after = flat(tensors("weights-1")), flat(tensors("weights-2"))
    moved = [new - old for old, new in zip(before, after, strict=True)]
    limit = clip_value or math.inf
    clipped = [max(-limit, min(scale * value, limit)) for value in gradient]
    assert (limit in clipped) == bool(clip_value)
    assert_close(moved, [-0.5 * value for value in clipped], 1e-3)


def test_r10_a_tied_head_stays_one_tensor_over_a_resume(workspace, straight):
    tied, tensors = recorded_run(workspace, "tied", {"run.steps": 14})
    tied.train({"run.steps": 30})
    assert tensors("start-14") == tensors("weights-14")
    assert tied.outcome() == straight.outcome()
    assert "lm_head" not in (tied.checkpoint(30) / "items/_METADATA").read_text()
    # No row holds token 255, so only the head can have given its embedding a gradient.
    assert any(tensors("gradients-15")["embed_tokens.weight"][-32:])

    untied = Run(workspace, "untied", {"model.tie_embeddings": False, "run.steps": 1})
    untied.train()
    assert untied.last("start")["parameters"] - tied.last("start")["parameters"] == 256 * 32


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_n1_a_step_with_a_nan_gradient_makes_no_update(workspace, dtype):
    options = {"precision.dtype": dtype, "run.steps": 5, "transform.saboteur.nan_gradient_at": 3}
    run, tensors = recorded_run(workspace, "run", options | {"checkpoint.every": 3})
    assert run.series("skipped") == [False, False, True, False, False]
    assert run.series("grad_norm")[2] == "nan"
    assert "step 3 makes no update: the gradient of norm.weight" in run.log()
    assert run.series("lr")[3] == run.series("lr")[2] > run.series("lr")[1]
    assert all(map(math.isfinite, flat(tensors("weights-5"))))

    before = Run(workspace, "before", {"precision.dtype": dtype, "run.steps": 2})
    before.train()
    skipping = Run(workspace, "skipping", options | {"run.steps": 3})
    skipping.train()
    assert skipping.digest() == before.digest()


def test_n1_skips_in_a_row_end_the_run_even_over_a_resume(run):
    run.options |= {
        "run.max_consecutive_skips": 3,
        "transform.saboteur.nan_gradient_at": [2, 3, 5, 6, 7],
    }
    run.train({"run.steps": 6})
    run.train(expect=FAILED)
    failed = run.last("failed")
    assert (failed["step"], failed["tensor"], failed["rank"]) == (7, "norm.weight", 0)
    assert "skipped so far: 5" in run.log()


def test_a_non_finite_loss_ends_the_run_unless_unchecked(workspace):
    job = {"transform.saboteur.nan_weight_at": 3, "checkpoint.name": "none"}
    for name, options, step, reason in [
        ("training", {}, 4, "the loss of step 4"),
        ("evaluation", {"eval.every": 3}, 3, "the evaluation loss of step 3"),
        ("unchecked", {"run.check_loss": False}, 13, "run.max_consecutive_skips"),
    ]:
        run = Run(workspace, name, job | options)
        run.train(expect=FAILED)
        assert run.last("failed")["step"] == step
        assert reason in run.last("failed")["reason"]


def test_n5_steps_without_targets_make_no_update_and_never_pass_for_success(workspace):
    some = Run(workspace, "some", scripted(5, 0) | {"data.batch_size": 1, "run.steps": 3})
    assert "step 2 has no target" in some.train().stderr
    assert some.series("skipped") == [False, True, False]
    none = Run(workspace, "none", scripted(0))
    assert "no target" in none.train(expect=FAILED).stderr


def test_d2_a_token_beyond_the_vocabulary_never_reaches_the_model(workspace):
    run = Run(workspace, options=scripted(16) | {"data.ids": 100_000})
    assert "outside the model's vocabulary" in run.train(expect=FAILED).stderr


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_n8_one_batch_is_learned_in_bf16_as_in_fp32(workspace, backend):
    job = CONSTANT_RATE | scripted(13, 14, 15, 16) | {"run.steps": 50, "model.dropout": 0}
    losses = {}
    for dtype in ("fp32", "bf16"):
        run = Run(workspace, dtype, job | {"precision.dtype": dtype, "backend.name": backend})
        run.train({"optimizer.lr": 3e-3})
        losses[dtype] = run.series("loss")
    assert losses["fp32"][-1] < losses["fp32"][0] / 2
    assert losses["bf16"] == pytest.approx(losses["fp32"], rel=0.05)
    assert losses["bf16"] != losses["fp32"]


def test_n9_small_updates_build_up_in_fp32_and_are_saved_so(workspace):
    job = CONSTANT_RATE | {"precision.dtype": "bf16", "optimizer.lr": 1e-4, "run.steps": 100}
    run, tensors = recorded_run(workspace, "run", job)
    run.train()
    restored = tensors("start-100")["norm.weight"]
    assert set(tensors("start-0")["norm.weight"]) == {1.0}
    assert restored == tensors("weights-100")["norm.weight"]
    # Each update is far below bf16's spacing at 1, and their sum is above it.
    assert max(abs(value - 1) for value in restored) > 2**-8
    low_halves = array("H", restored.tobytes())[::2]
    assert sum(map(bool, low_halves)) > len(restored) / 2


def test_evaluation_weighs_every_target_alike(workspace):
    def evaluation(name, targets, options=None):
        frozen = EXACT | {"optimizer.lr": 0, "run.steps": 1}
        run = Run(workspace, name, frozen | scripted(*targets) | (options or {}))
        run.train()
        return run.last("eval")

    short, long = evaluation("short", [2]), evaluation("long", [16])
    both = evaluation("both", [2, 16, 16], {"eval.batch_size": 2})
    assert both["targets"] == 34
    assert both["loss"] == pytest.approx((2 * short["loss"] + 32 * long["loss"]) / 34, rel=1e-5)
    first = evaluation("first", [2, 16, 16], {"eval.batch_size": 1, "eval.batches": 2})
    assert first["targets"] == 18


def test_evaluating_and_logging_change_no_result(run, straight):
    run.train({"eval.every": 2, "log.every": 1, "log.level": "debug"})
    assert run.outcome() == straight.outcome()
    assert run.last("eval")["loss"] == straight.last("eval")["loss"]


def test_the_seed_decides_the_result(run, straight):
    run.train({"run.seed": 1})
    assert run.series("loss")[0] != straight.series("loss")[0]
    assert run.digest() != straight.digest()
