"""The core's side of a backend's own collectives, which on a GPU are NCCL's."""

import re

import pytest
from driver import Run
from meshes import assert_close, mesh, name_of, trained
from program import BUILD, FAILED

LINKED = {"plugin": BUILD / "tests/end_to_end/linked.so", "backend.name": "linked"}


@pytest.mark.parametrize(
    "sizes", [{"fsdp": 2, "pipeline": 2}, {"tensor": 2, "context": 2}], ids=name_of
)
def test_they_give_the_losses_of_one_worker(workspace, sizes):
    job = LINKED | {"run.steps": 4}
    assert_close(trained(workspace, "run", job | mesh(**sizes)), trained(workspace, "alone", job))


def test_one_host_is_told_to_use_loopback_and_may_refuse(run):
    message = run.refusal(LINKED | {"workers": 2, "backend.connecting": "refuses"})
    assert message == "error: nothing may listen on lo\n"


def test_a_connection_that_hangs_ends_the_run(workspace):
    options = LINKED | {"workers": 2, "backend.connecting": "hangs", "mesh.timeout_seconds": 4}
    assert "timed out" in Run(workspace, options=options).train(expect=FAILED).stderr


def test_what_only_the_devices_watchdog_notices_ends_the_run(workspace):
    options = LINKED | {"workers": 2, "backend.connecting": "stalls", "elastic.enabled": True}
    run = Run(workspace, options=options | {"run.steps": 10**9, "run.time_limit_seconds": 60})
    run.train(expect=FAILED)
    # The words depend on whether the roll call finds a worker that is not waiting.
    assert re.search("mesh.timeout_seconds|It timed out", run.last("failed")["reason"])
