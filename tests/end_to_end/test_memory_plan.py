"""What a run will need, before it takes any."""

import resource

import pytest
from driver import Run, measures_memory
from program import PROGRAM, REFUSED, json_from, measure, trainer

LLAMA_8B = ["--model.arch=llama", "--model.layers=32", "--model.width=4096", "--model.heads=32"]
LLAMA_8B += ["--model.kv_heads=8", "--model.mlp_width=14336", "--model.vocab_size=128256"]
LLAMA_8B += ["--model.tie_embeddings=false", "--data.train=synthetic", "--data.batch_size=64"]
PARAMETERS = 8_030_261_248
WHOLE_COPY = ["--checkpoint.max_copy_gb=1000"]


def planned(workspace, *flags):
    return json_from("check", "--memory", *LLAMA_8B, *flags, cwd=workspace, expect=None)


@measures_memory
def test_the_plan_is_near_the_measured_peak(workspace):
    flags = ["--model.preset=small", "--data.train=synthetic", "--run.steps=2", "--run.dir=run"]
    peak = measure(PROGRAM, *flags, cwd=workspace).peak_bytes
    memory = Run(workspace).last("memory")
    assert memory["planned_bytes"] == pytest.approx(peak, rel=0.15)
    assert memory["peak_resident_bytes"] == pytest.approx(peak, rel=0.05)


def test_any_mesh_is_planned_without_its_workers(workspace):
    alone = planned(workspace, *WHOLE_COPY)
    assert [
        alone[f"{part}_bytes"] / PARAMETERS
        for part in ("weights", "gradients", "optimizer", "staging")
    ] == [4, 4, 8, 12]
    sharded = planned(
        workspace,
        "--workers=8",
        "--nodes=8",
        "--mesh.fsdp=32",
        "--ckpt=emergency",
        "--elastic.enabled=true",
        *WHOLE_COPY,
    )
    state = 12 * PARAMETERS / 32
    assert [sharded[f"{part}_bytes"] / state for part in ("snapshots", "staging", "ram_disk")] == [
        1,
        0.5,
        2,
    ]
    staged = planned(workspace, "--workers=4", "--mesh.pipeline=4")
    assert 1 < staged["weights_bytes"] / PARAMETERS < 1.3
    evaluating = planned(workspace, "--eval.batch_size=4096", "--eval.micro_batch_size=4096")
    assert evaluating["activations_bytes"] > 50 * alone["activations_bytes"]
    tuned = planned(workspace, "--transform.lora.rank=8", "--precision.frozen_dtype=bf16")
    assert tuned["weights_bytes"] / PARAMETERS == pytest.approx(2, rel=0.01)
    assert (
        tuned["gradients_bytes"] + tuned["optimizer_bytes"] + tuned["staging_bytes"]
        < PARAMETERS / 10
    )
    assert not any(workspace.iterdir())


def test_a_stage_may_take_what_the_others_on_its_host_leave(workspace):
    small = ["--model.layers=4", "--model.width=256", "--model.mlp_width=256", "--workers=4"]
    stage, replica = (
        planned(workspace, *small, f"--mesh.{axis}=4") for axis in ("pipeline", "data")
    )
    assert stage["device_available_bytes"] > 2 * replica["device_available_bytes"]


@pytest.mark.parametrize("command", [["train"], ["check"], ["check", "--memory"]], ids=" ".join)
def test_a_plan_that_cannot_fit_is_refused_before_anything_is_allocated(workspace, command):
    refused = trainer(*command, *LLAMA_8B, "--model.layers=3200", cwd=workspace, expect=REFUSED)
    assert "mesh.fsdp" in refused.stderr
    assert "optimizer " in refused.stderr
    assert not any(workspace.iterdir())


def limited_to(gibibytes, limit=resource.RLIMIT_AS):
    return {"preexec_fn": lambda: resource.setrlimit(limit, (int(gibibytes * 2**30),) * 2)}


@measures_memory
@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_DATA], ids=["v", "d"])
def test_a_model_beyond_ulimit_is_refused(workspace, limit):
    flags = ["--model.preset=gpt2", "--data.train=synthetic", "--run.steps=1"]
    refused = trainer(*flags, cwd=workspace, expect=REFUSED, **limited_to(2, limit))
    assert "`ulimit -v` or `ulimit -d` limits this process" in refused.stderr


@measures_memory
def test_the_micro_batch_is_chosen_to_fit_within_ulimit(workspace):
    flags = ["--model.preset=small", "--data.train=synthetic", "--data.batch_size=48"]
    flags += ["--run.steps=1", "--precision.dtype=fp32", "--run.threads=2"]
    trainer(*flags, "--run.dir=run", cwd=workspace, **limited_to(3))
    assert 1 < Run(workspace).last("memory_plan")["micro_batch_size"] < 48


def test_a_large_state_is_saved_without_a_copy(workspace):
    assert planned(workspace)["staging_bytes"] == 0
    copying, direct = (
        Run(
            workspace,
            str(limit),
            {"checkpoint.max_copy_gb": limit, "checkpoint.every": 1, "run.steps": 5},
        )
        for limit in (1, 0)
    )
    for run in (copying, direct):
        run.train()
        run.train({"run.steps": 7})
    assert direct.outcome() == copying.outcome()
    assert (
        direct.last("memory_plan")["staging_bytes"]
        == 0
        < copying.last("memory_plan")["staging_bytes"]
    )


def test_compact_formats_take_the_bytes_that_they_promise(workspace):
    def per_parameter(*flags):
        plan = planned(workspace, "--device-memory=1TB", *flags)
        parts = ("weights", "gradients", "optimizer", "offloaded")
        return pytest.approx([plan[f"{part}_bytes"] / PARAMETERS for part in parts], abs=0.01)

    hidden = 1 - 2 * 128256 * 4096 / PARAMETERS
    qlora = ["--transform.lora.rank=1", "--precision.frozen_dtype=nf4"]
    assert per_parameter(*qlora) == [hidden * 36 / 64 + (1 - hidden) * 2, 0, 0, 0]
    compact = ["--optimizer.state_dtype=int8", "--precision.master_dtype=bf16"]
    assert per_parameter(*compact) == [2, 2, 2 * 68 / 64, 0]
    table = (1 - hidden) / 2
    assert per_parameter("--optimizer.offload=true") == [2 + 2 * table, 4, 0, 12 - 4 * table]


def test_as_many_layers_are_recomputed_as_the_job_needs_and_no_more(workspace):
    job = [
        "--transform.lora.rank=16",
        "--precision.frozen_dtype=nf4",
        "--data.sequence_length=2048",
    ]
    plans = {size: planned(workspace, *job, f"--device-memory={size}GB") for size in (12, 16, 80)}
    assert 32 > plans[12]["recomputed_layers"] > plans[16]["recomputed_layers"] > 0
    assert plans[80]["recomputed_layers"] == 0 and plans[80]["micro_batch_size"] > 1
    for size in (12, 16):
        assert 0.85 * size < plans[size]["planned_bytes"] / 1e9 < size


@pytest.mark.parametrize(
    ("size", "flags", "expected"),
    [
        ("140GB", [], ["--optimizer.state_dtype=int8"]),
        ("64GB", [], ["--optimizer.state_dtype=int8", "--precision.master_dtype=bf16"]),
        ("16GiB", ["--transform.lora.rank=16"], ["--precision.frozen_dtype=nf4"]),
        (
            "12 gb",
            ["--transform.lora.rank=16", "--model.recompute=none"],
            ["--model.recompute=auto", "--precision.frozen_dtype=nf4"],
        ),
    ],
)
def test_a_job_that_does_not_fit_is_told_the_settings_that_do(workspace, size, flags, expected):
    job = [*flags, f"--device-memory={size}", "--data.sequence_length=1024"]
    refused = trainer("check", "--memory", *LLAMA_8B, *job, cwd=workspace, expect=REFUSED)
    assert f"\n  {' '.join(expected)}\n" in refused.stdout
    assert planned(workspace, *job)["settings_that_fit"] == expected
    assert json_from("check", "--memory", *LLAMA_8B, *job, *expected, cwd=workspace)["fits"]


@pytest.mark.parametrize("size", ["16", "0GB", "-1GB", "lots", "nanGB"])
def test_a_size_needs_a_number_and_a_unit(workspace, size):
    said = trainer("check", "--memory", f"--device-memory={size}", cwd=workspace, expect=REFUSED)
    assert "--device-memory" in said.stderr
