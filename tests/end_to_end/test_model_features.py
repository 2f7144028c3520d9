"""The features of the families of models go with each mesh axis, backend and way to save memory."""

import signal

import pytest
from driver import ON_HOST, Run, scripted, signal_at
from meshes import FEATURES, JOB, assert_close, mesh, trained

SHORT = {"run.steps": 4, "data.micro_batch_size": 3, "data.pack_odd_rows": True}
SHORT |= scripted(16, 13, 7, 0, 16, 9, 3)
WAYS = {
    "data and pipeline": mesh(data=2, pipeline=2),
    "fsdp and tensor": mesh(fsdp=2, tensor=2) | {"model.recompute": "cheap"},
    "context": mesh(context=2) | {"model.recompute": "layer"},
    "reference": {"backend.name": "reference"},
    "cuda": ON_HOST,
    "cuda with fsdp and context": ON_HOST | {"backend.kernels": False} | mesh(fsdp=2, context=2),
}


@pytest.fixture(scope="module", params=FEATURES)
def alone(request, tmp_path_factory):
    options = SHORT | FEATURES[request.param]
    return options, trained(tmp_path_factory.mktemp("alone"), "alone", options)


@pytest.mark.parametrize("way", WAYS)
def test_the_losses_are_those_of_one_worker_on_the_cpu(workspace, alone, way):
    options, expected = alone
    run = trained(workspace, "run", options | WAYS[way])
    assert_close(run, expected)
    assert "does not support" not in run.log()


@pytest.mark.parametrize("checkpointer", ["orbax", "mdl"])
def test_a_killed_run_resumes_to_the_same_bits(workspace, alone, checkpointer):
    job = JOB | alone[0] | {"checkpoint.name": checkpointer, "checkpoint.every": 2}
    job |= {"transform.saboteur.signal_at": [], "precision.dtype": "bf16"}
    straight, killed = Run(workspace, "straight", job), Run(workspace, "killed", job)
    straight.train()
    killed.train(signal_at(4, signal.SIGKILL), expect=-signal.SIGKILL)
    killed.train()
    assert killed.outcome() == straight.outcome()
