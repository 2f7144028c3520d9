"""Micro-batches without padding train as padded ones do, dropout's masks included."""

import json
import random
import signal

import numpy as np
import pytest
from driver import ON_HOST, Run, signal_at
from meshes import FEATURES, JOB, MODELS, assert_close, mesh

UNEVEN = JOB | {
    "run.steps": 6,
    "model.head_dim": 8,
    "model.max_positions": 96,
    "data.train": "pairs.jsonl",
    "data.eval": "pairs.jsonl",
    "data.sequence_length": 96,
    "data.micro_batch_size": 1,
}
PADDED = {"data.padding_free": False}
LORA = {
    "transform.lora.rank": 4,
    "transform.lora.dropout": 0.2,
    "transform.lora.targets": ["*"],
    "mesh.sharding_tolerance": 1,
}
NO_DROPOUT = {"model.dropout": 0, "transform.lora.dropout": 0}
KINDS = {
    "gpt2": MODELS["gpt2"],
    "llama with adapters": MODELS["llama"] | LORA,
    "shared prefixes": MODELS["llama"] | LORA | NO_DROPOUT | {"data.micro_batch_size": 3},
}
WAYS = {
    "one micro-batch": {"data.micro_batch_size": 12},
    "reference": {"backend.name": "reference", "model.recompute": "layer"},
    "cuda": ON_HOST | {"backend.kernels": False},
    "data and fsdp": mesh(data=2, fsdp=2),
    "tensor and context": mesh(tensor=2, context=2),
    "pipeline": mesh(pipeline=2),
}


def job_in(folder, name, options):
    dice = random.Random(0)

    def text(longest):
        return "".join(dice.choices("abcdefgh ", k=dice.randint(1, longest)))

    def prompt():
        return dice.choice(["", "Be brief. ", "Be brief and be kind. "]) + text(12)

    records = [{"prompt": prompt(), "completion": text(dice.choice([5, 60]))} for _ in range(27)]
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, records)))
    return Run(folder, name, UNEVEN | options)


def flops(event):
    return event["tflops_per_second"] * event["seconds"]


@pytest.fixture(scope="module", params=KINDS)
def padded(request, tmp_path_factory):
    run = job_in(tmp_path_factory.mktemp("padded"), "run", KINDS[request.param] | PADDED)
    run.train()
    return KINDS[request.param], run


@pytest.mark.parametrize("way", WAYS)
def test_the_losses_are_those_of_padded_sequences(workspace, padded, way):
    kind, expected = padded
    run = job_in(workspace, "run", kind | WAYS[way])
    run.train()
    assert_close(run, expected)

    assert flops(run.last("step")) < flops(expected.last("step")) / 2


@pytest.mark.parametrize("features", FEATURES)
def test_so_they_are_with_the_features_of_other_families(workspace, features):
    job = FEATURES[features] | LORA | NO_DROPOUT | {"run.steps": 3, "data.micro_batch_size": 3}
    ways = {"padded": PADDED, "joined": {}, "context": mesh(context=2)}
    if job.get("model.experts", 1) % 2 == 0:
        ways["expert"] = mesh(expert=2)
    expected, *others = (job_in(workspace, name, job | way) for name, way in ways.items())
    expected.train()
    for run in others:
        run.train()
        assert_close(run, expected)


def test_a_shared_prompt_is_computed_once_unless_there_is_dropout(workspace):
    job = {"run.steps": 1, "data.micro_batch_size": 12} | LORA | NO_DROPOUT
    found = []
    for more in [{}, {"model.dropout": 0.1}, {"transform.lora.dropout": 0.1}]:
        run = job_in(workspace, f"run{len(found)}", job | more)
        run.train()
        found.append(flops(run.last("step")))
    shared, *others = found
    assert all(shared < 0.9 * other for other in others)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_a_killed_run_resumes_to_the_same_bits(workspace, dropout):
    job = {"checkpoint.every": 2, "transform.saboteur.signal_at": [], "model.dropout": dropout}
    job["data.micro_batch_size"] = 3
    straight, killed = job_in(workspace, "straight", job), job_in(workspace, "killed", job)
    straight.train()
    killed.train(signal_at(5, signal.SIGKILL), expect=-signal.SIGKILL)
    killed.train()
    assert killed.outcome() == straight.outcome()


@pytest.mark.parametrize(
    ("packing", "axis"), [(False, None), (True, None), (False, "data"), (False, "context")]
)
def test_a_few_graphs_serve_all_steps(workspace, packing, axis):
    job = ON_HOST | {"backend.kernels": False, "log.level": "debug", "data.packing": packing}
    job |= {"run.steps": 24, "model.dropout": 0, "model.layers": 1, "data.batch_size": 4}
    if axis:
        job |= {"workers": 2, f"mesh.{axis}": 2, "backend.collectives": "store"}
    graphed, plain = job_in(workspace, "graphed", job), job_in(workspace, "plain", job)
    graphed.train()
    plain.train({"backend.graphs": False})
    assert graphed.outcome() == plain.outcome()
    assert graphed.log().count("replaying a graph") >= 2 * 8


def test_a_dump_has_the_sequences_in_their_places(workspace):
    job = {"run.steps": 1, "data.micro_batch_size": 12, "debug.inputs": True, "model.dropout": 0}
    dumps = []
    for name, options in {"joined": {}, "padded": PADDED}.items():
        run = job_in(workspace, name, job | options | {"debug.activations": True})
        run.train()
        dumps.append(np.load(run.dir / "debug/step_1_rank_0.npz"))
    joined, expected = dumps
    for name in ("input.tokens", "input.weights"):
        assert np.array_equal(joined[name], expected[name])
    real = joined["input.segments"] > 0
    assert real.sum() == run.last("step")["tokens"]
    name = "layers.1.mlp.up_proj.fwd"
    assert np.allclose(joined[name], expected[name] * real[..., None], atol=1e-4)
