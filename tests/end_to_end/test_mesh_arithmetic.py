"""A mesh changes nothing but the rounding."""

from itertools import combinations

import pytest
from driver import ON_HOST, PLAIN_MODEL, Run, scripted
from meshes import AXES, JOB, MODELS, assert_close, mesh, name_of, trained
from program import FAILED

MESHES = [dict.fromkeys(axes, 2) for count in (1, 2) for axes in combinations(AXES, count)]


@pytest.fixture(scope="module", params=MODELS)
def alone(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return trained(folder, "alone", MODELS[request.param])


@pytest.mark.parametrize("sizes", MESHES, ids=name_of)
def test_each_axis_and_each_pair_gives_the_losses_of_one_worker(workspace, alone, sizes):
    run = trained(workspace, "run", alone.options | {"run.dir": workspace / "run"} | mesh(**sizes))
    assert_close(run, alone)
    assert run.last("start")["parameters"] == alone.last("start")["parameters"]
    assert alone.series("loss")[-1] < 0.8 * alone.series("loss")[0]


PACKED = scripted(16, 13, 7, 0, 16, 9, 3) | {"data.pack_odd_rows": True}
WITH_SPLIT_ROWS = {"data.micro_batch_size": 2}
HEAD_NORMS = MODELS["llama"] | {"model.qk_norm": True}
VARIANTS = {
    "head norms": (HEAD_NORMS | WITH_SPLIT_ROWS, {"tensor": 2, "pipeline": 2}),
    "sharded head norms": (HEAD_NORMS | {"model.recompute": "layer"}, {"fsdp": 2, "tensor": 2}),
    "head norms in spans": (HEAD_NORMS | {"model.recompute": "cheap"}, {"context": 2, "tensor": 2}),
    "packed": (PACKED | MODELS["llama"], {"context": 2, "tensor": 2}),
    "packed stages": (PACKED | WITH_SPLIT_ROWS, {"context": 2, "pipeline": 2}),
    "unbalanced": (
        PACKED | {"mesh.balance_context": False, "data.sequence_length": 18},
        {"context": 3},
    ),
    "long rows": ({"data.sequence_length": 200} | scripted(200, 150), {"context": 4}),
    "four stages": (WITH_SPLIT_ROWS, {"pipeline": 4}),
    "three axes": (WITH_SPLIT_ROWS, {"fsdp": 2, "tensor": 2, "pipeline": 2}),
    "recomputed": (WITH_SPLIT_ROWS | {"model.recompute": "layer"}, {"fsdp": 2, "tensor": 2}),
    "remade": ({"model.recompute": "cheap"}, {"fsdp": 3}),
    "reference": ({"backend.name": "reference"} | MODELS["llama"], {"fsdp": 2, "context": 2}),
    "cuda's ops": (ON_HOST | {"run.steps": 4}, {"fsdp": 2, "tensor": 2}),
    "cuda's spans": (ON_HOST | {"run.steps": 4}, {"context": 2, "pipeline": 2}),
    "whole tensors": ({"optimizer.name": "whole", "optimizer.lr": None}, {"fsdp": 2, "tensor": 2}),
    "frozen": (
        {"transform.freezer.names": ["embed_", "layers.0.", "layers.1.", "k_proj"]},
        {"fsdp": 2, "pipeline": 2},
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_options_go_with_a_mesh(workspace, variant):
    options, sizes = VARIANTS[variant]
    assert_close(
        trained(workspace, "run", options | mesh(**sizes)), trained(workspace, "alone", options)
    )


def test_spans_take_the_librarys_dropout_when_asked(workspace):
    def losses(name, options):
        spans = ON_HOST | mesh(context=2) | {"run.steps": 2}
        return trained(workspace, name, spans | options).series("loss")

    library = {"backend.attention_dropout": "library"}
    drawn = losses("library", library)
    assert drawn == losses("recomputed", library | {"model.recompute": "layer"})
    exact = losses("exact", {})
    assert drawn == pytest.approx(exact, rel=2e-2)
    assert drawn != pytest.approx(exact, rel=1e-5)


def test_weights_travel_in_bf16_where_they_are_used_in_it(workspace):
    options = {"precision.dtype": "bf16", "backend.name": "reference", "run.steps": 6}
    run = trained(workspace, "run", options | mesh(fsdp=2))
    assert_close(run, trained(workspace, "alone", options), tolerance=5e-3)
    wide = trained(workspace, "wide", options | mesh(fsdp=2) | {"precision.dtype": "fp32"})
    assert run.last("traffic")["sent_bytes"] < 0.8 * wide.last("traffic")["sent_bytes"]


def test_a_model_in_plain_aten_is_sharded_and_keeps_its_metrics(workspace):
    options = dict.fromkeys(key for key in JOB if key.startswith("model.")) | PLAIN_MODEL
    run = trained(workspace, "run", options | WITH_SPLIT_ROWS | mesh(data=2, fsdp=2))
    alone = trained(workspace, "alone", options)
    assert run.series("loss") == pytest.approx(alone.series("loss"), rel=1e-4)
    assert run.series("logit_bytes") == [4] * 20
    assert run.last("eval")["logit_bytes"] == 4


def test_n2_the_loss_is_the_sum_over_all_targets(workspace):
    options = scripted(10, 100) | {"data.sequence_length": 100, "data.batch_size": 2}
    run = trained(workspace, "run", options | mesh(data=2))
    assert run.series("targets") == [110] * 20
    assert_close(run, trained(workspace, "alone", options))


@pytest.mark.parametrize("axis", ["data", "fsdp", "context"])
def test_n4_a_worker_without_targets_adds_nothing(workspace, axis):
    options = scripted(3, 0) | {"data.batch_size": 2}
    assert_close(
        trained(workspace, "run", options | mesh(**{axis: 2})), trained(workspace, "alone", options)
    )


@pytest.mark.parametrize("axis", ["fsdp", "pipeline"])
def test_n1_a_nan_on_one_worker_stops_the_update_on_all(workspace, axis):
    options = {"transform.saboteur.nan_gradient_at": [3, 6, 7], "run.max_consecutive_skips": 2}
    run = Run(workspace, "run", JOB | options | mesh(**{axis: 2}))
    alone = Run(workspace, "alone", JOB | options)
    for each in (run, alone):
        each.train(expect=FAILED)
    assert run.series("skipped") == [False, False, True, False, False, True, True]
    assert run.series("loss") == pytest.approx(alone.series("loss"), rel=1e-4)
    assert run.last("failed")["tensor"] == "norm.weight"
    assert "step 3 makes no update" in run.log()


@pytest.mark.parametrize("rows", [7, 1])
def test_p8_each_held_out_row_counts_once(workspace, rows):
    targets = [16, 3, 9, 1, 12, 5, 7][:rows]
    options = scripted(*targets) | {"run.steps": 1, "eval.micro_batch_size": 2}
    alone = trained(workspace, "alone", options)
    assert alone.last("eval")["targets"] == sum(targets)
    for sizes in [{"data": 2}, {"fsdp": 3}]:
        assert_close(trained(workspace, name_of(sizes), options | mesh(**sizes)), alone)
