"""Checkpoints, memory and refusals on a mesh."""

import re
import shutil
import tomllib

import pytest
from driver import PLAIN_MODEL, Run, measures_memory, refusal, scripted
from meshes import JOB, assert_close, mesh, name_of, trained
from program import PROGRAM, json_from, measure, trainer


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return trained(folder, "alone", {})


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"data": 2, "context": 2}, {}),
        ({"fsdp": 2, "tensor": 2}, {}),
        ({"fsdp": 2, "pipeline": 2}, {"optimizer.name": "whole", "optimizer.lr": None}),
    ],
)
def test_a_mesh_resumes_bit_for_bit_on_itself(workspace, sizes, options):
    options = options | mesh(**sizes)
    resumed = trained(workspace, "resumed", options | {"run.steps": 9})
    resumed.train({"run.steps": 20})
    assert resumed.steps_of("restore") == [9]
    assert resumed.outcome() == trained(workspace, "straight", options).outcome()


def test_r7_any_mesh_goes_on_from_any_other(workspace, alone):
    run = Run(workspace, options=JOB)
    meshes = [
        {"data": 2},
        {},
        {"fsdp": 3},
        {"data": 4},
        {"tensor": 2, "pipeline": 2},
        {"fsdp": 2, "context": 2},
        {"data": 3},
        {"tensor": 4},
        {"pipeline": 3},
        {},
    ]
    for index, sizes in enumerate(meshes):
        run.train(mesh(**sizes) | {"run.steps": 2 * (index + 1)})
    assert run.steps_of("restore") == list(range(2, 20, 2))
    assert_close(run, alone)
    assert "mesh.fsdp was 1 and is now 3, so results will be close" in run.log()


@pytest.mark.parametrize(
    "sizes", [{"fsdp": 2, "tensor": 2}, {"data": 2, "pipeline": 2}], ids=name_of
)
def test_a_mesh_reads_what_one_worker_wrote(workspace, alone, sizes):
    shutil.copytree(alone.dir, workspace / "run")
    run = trained(workspace, "run", mesh(**sizes))
    assert run.steps_of("restore") == [20]
    assert run.digest() == alone.digest()

    flags = [mesh(**sizes), "--mesh.sharding_tolerance=1"]
    evaluation = json_from("eval", run.dir, *flags, cwd=workspace)
    assert evaluation["loss"] == pytest.approx(alone.last("eval")["loss"], rel=1e-5)
    generate = ["generate", run.dir, "--prompt=the", "--tokens=20"]
    assert (
        trainer(*generate, *flags, cwd=workspace).stdout == trainer(*generate, cwd=workspace).stdout
    )


def test_r9_equal_rows_get_other_masks_on_each_worker(workspace):
    def first_loss(name, options):
        return trained(workspace, name, scripted(16) | {"run.steps": 1} | options).series("loss")[0]

    two = mesh(data=2) | {"data.batch_size": 2}
    one = {"data.batch_size": 1}
    plain = {"model.dropout": 0}
    assert first_loss("a", two | plain) == pytest.approx(first_loss("b", one | plain), rel=1e-6)

    options = scripted(16) | two | {"model.dropout": 0.5}
    resumed = trained(workspace, "resumed", options | {"run.steps": 5})
    resumed.train({"run.steps": 20})
    assert resumed.outcome() == trained(workspace, "straight", options).outcome()
    first_row_alone = first_loss("c", one | {"model.dropout": 0.5})
    assert resumed.series("loss")[0] != pytest.approx(first_row_alone, rel=1e-3)


def peak_bytes(run):
    """Of the largest process, from its start to its end."""
    return measure(PROGRAM, *run.arguments(), cwd=run.workspace).peak_bytes


@measures_memory
def test_with_fsdp_4_a_worker_holds_about_a_quarter_of_the_state(workspace):
    job = JOB | {"run.steps": 2, "checkpoint.name": "none", "data.batch_size": 4}
    large = job | {"model.layers": 48, "model.width": 256, "model.mlp_width": 1024}
    program = peak_bytes(Run(workspace, "small", job | mesh(fsdp=4)))
    sharded = Run(workspace, "sharded", large | mesh(fsdp=4))
    peak = peak_bytes(sharded)
    # Weights, gradients and two moments.
    state = 16 * sharded.last("start")["parameters"]
    assert 0.24 * state < peak - program < 0.35 * state


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workers": 3, "mesh.tensor": 2}, ["mesh.tensor = 2", "multiple of 2", "has 3"]),
        ({"mesh.fsdp": 2}, ["mesh.fsdp = 2", "has 1", "--workers"]),
        (mesh(data=2) | {"data.batch_size": 5}, ["data.batch_size", "5", "multiple of 2"]),
        (mesh(tensor=3), ["model.heads", "4", "mesh.tensor (3)"]),
        (mesh(context=2) | {"data.sequence_length": 18}, ["4 spans", "18"]),
        (mesh(pipeline=4) | {"model.layers": 1}, ["mesh.pipeline is 4", "has 3"]),
        (
            mesh(tensor=2) | dict.fromkeys(JOB) | PLAIN_MODEL,
            ["mesh.tensor is 2", "cannot be split"],
        ),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused_with_the_numbers(workspace, options, words):
    message = Run(workspace, options=JOB | options).refusal()
    assert message.count("error: ") == 1
    for word in words:
        assert word in message


def test_the_sharding_assertion_names_the_worst_offenders(workspace):
    options = mesh(tensor=2) | {"model.max_positions": 512, "mesh.sharding_tolerance": None}
    message = Run(workspace, options=JOB | options).refusal()
    offenders = re.findall(r"^  (\S+) .*not split along tensor$", message, re.MULTILINE)
    assert len(offenders) == 5
    assert offenders[0] == "embed_positions.weight"
    assert re.search(r"leaves \d\d\.\d\d% .* allows 2\.00%", message)


def test_the_sharding_assertion_counts_fsdp_and_no_axis_that_only_copies(run):
    run.options |= {"workers": 64, "data.batch_size": 64, "mesh.sharding_tolerance": 0}
    trainer("config", *run.arguments({"mesh.context": 2, "mesh.pipeline": 2}), cwd=run.workspace)
    message = refusal("config", *run.arguments({"mesh.fsdp": 64}), cwd=run.workspace)
    assert "not split along fsdp" in message


def test_a_runs_own_file_goes_on_with_other_workers(workspace):
    run = trained(workspace, "run", {"workers": 2, "run.steps": 1})
    for steps, flags, sizes in [
        (2, ["--workers=2", "--mesh.fsdp=-1"], (1, 2)),
        (3, ["--workers=4"], (2, 2)),
    ]:
        trainer(run.dir / "config.toml", f"--run.steps={steps}", *flags, cwd=workspace)
        assert (run.config()["mesh"]["data"], run.config()["mesh"]["fsdp"]) == sizes


def test_config_warns_of_a_state_that_does_not_fit(workspace):
    huge = ["config", "--model.preset=small", "--model.width=24576", "--model.layers=900"]
    assert "the model's state needs" in trainer(*huge, "--workers=2", cwd=workspace).stderr


def test_config_tries_a_large_mesh_without_starting_it(workspace):
    flags = ["--model.preset=small", "--data.batch_size=512", "--mesh.fsdp=8", "--mesh.tensor=2"]
    text = trainer("config", "--workers=2", "--nodes=128", *flags, cwd=workspace).stdout
    assert tomllib.loads(text)["mesh"]["data"] == 16
    assert tomllib.loads(text)["data"]["micro_batch_size"] == 4
