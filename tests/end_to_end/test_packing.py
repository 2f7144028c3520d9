"""A packed batch trains as its documents do, each in a row of its own."""

import json
import random

import pytest
from driver import ON_HOST, Run
from meshes import JOB, MODELS, mesh

DOCUMENTS, TOKENS = 14, 96
# Each step takes all the documents once, so the second shows that the updates were equal too.
WHOLE_EPOCHS = JOB | {
    "run.steps": 2,
    "model.dropout": 0,
    "model.init_std": 0.2,
    "model.head_dim": 8,
    "model.max_positions": TOKENS,
    "data.train": "pairs.jsonl",
    "data.eval": "pairs.jsonl",
    "data.sequence_length": TOKENS,
    "data.shuffle": False,
    "scheduler.warmup_steps": 0,
}
PACKED_ROWS = 4
PACKED = {"data.packing": True, "data.batch_size": PACKED_ROWS, "data.micro_batch_size": 2}
WAYS = {
    "alone": {},
    "padded": mesh(context=2) | {"data.padding_free": False},
    "context": mesh(context=2),
    "unbalanced": mesh(context=3) | {"mesh.balance_context": False},
    "tensor and pipeline": mesh(tensor=2, pipeline=2),
}


def write_documents(folder):
    dice = random.Random(0)

    def text(longest):
        return "".join(dice.choices("abcdefgh ", k=dice.randint(1, longest)))

    lines = [json.dumps({"prompt": text(12), "completion": text(30)}) for _ in range(DOCUMENTS)]
    (folder / "pairs.jsonl").write_text("\n".join(lines))


@pytest.fixture(scope="module", params=MODELS)
def one_by_one(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_by_one")
    write_documents(folder)
    rows = {"data.batch_size": DOCUMENTS, "data.micro_batch_size": 1, "data.padding_free": False}
    run = Run(folder, "apart", WHOLE_EPOCHS | MODELS[request.param] | rows)
    run.train()
    return run


def check_packed(workspace, one_by_one, options, tolerance):
    write_documents(workspace)
    run = Run(workspace, "run", one_by_one.options | {"run.dir": workspace / "run"})
    del run.options["data.padding_free"]
    run.train(PACKED | options)
    assert run.series("targets") == one_by_one.series("targets")
    for field in ["loss", "grad_norm"]:
        assert run.series(field) == pytest.approx(one_by_one.series(field), rel=tolerance)
    assert run.last("eval")["loss"] == pytest.approx(one_by_one.last("eval")["loss"], rel=tolerance)


@pytest.mark.parametrize("way", WAYS)
def test_a_packed_batch_has_the_loss_and_gradients_of_its_documents(workspace, one_by_one, way):
    check_packed(workspace, one_by_one, WAYS[way], tolerance=2e-5)


def test_the_cuda_backend_finds_the_documents_in_each_span(workspace, one_by_one):
    # Its kernel for documents takes only 16 bits.
    sixteen_bits = {"precision.dtype": "fp16", "precision.loss_scale": 64, "backend.kernels": False}
    check_packed(workspace, one_by_one, ON_HOST | sixteen_bits | mesh(context=2), tolerance=3e-3)
