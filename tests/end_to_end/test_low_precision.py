"""Training with 8-bit matmuls: int8 on the CPU, and fp8 with the host in place of a GPU."""

import signal

import pytest
from driver import ON_HOST, Run, signal_at

INT8 = {"precision.matmul": "int8", "precision.dtype": "fp32", "run.steps": 8}
FULL = {"precision.matmul": "full"}
FP8 = ON_HOST | {"precision.matmul": "fp8", "backend.fp8_min_width": 0, "run.steps": 8}
LLAMA = {"model.arch": "llama", "model.mlp_width": 48}


def trained(workspace, name, job):
    run = Run(workspace, name, job)
    run.train()
    return run


@pytest.mark.parametrize(
    "job",
    [
        {"precision.dtype": "bf16", "data.micro_batch_size": 3},
        {"precision.dtype": "fp16", "transform.lora.rank": 4, "transform.lora.targets": "*"},
        LLAMA | {"model.experts": 4, "model.active_experts": 2},
        LLAMA | {"workers": 4, "mesh.fsdp": 2, "mesh.tensor": 2, "mesh.sharding_tolerance": 0.5},
        {
            "transform.compression.format": "mx8-e4m3",
            "transform.compression.filter": "*_proj.weight",
        },
    ],
    ids=["accumulating", "lora", "experts", "mesh", "compression"],
)
def test_int8_follows_full_precision_on_the_fused_kernels(workspace, job):
    ours = trained(workspace, "int8", INT8 | job | {"log.level": "debug"})
    full = trained(workspace, "full", INT8 | job | FULL)
    assert ours.series("loss") == pytest.approx(full.series("loss"), rel=2e-3)
    assert ours.series("grad_norm") == pytest.approx(full.series("grad_norm"), rel=5e-2)
    assert ours.digest() != full.digest()
    assert "plain ATen" not in ours.log()


def test_int8_repeats_and_resumes_bit_for_bit(workspace):
    job = INT8 | LLAMA | {"checkpoint.every": 3, "precision.full_last_steps": 2, "run.threads": 2}
    straight = trained(workspace, "straight", job | {"transform.saboteur.signal_at": []})
    killed = Run(workspace, "killed", job)
    killed.train(signal_at(5, signal.SIGKILL), expect=-signal.SIGKILL)
    killed.train({"transform.saboteur.signal_at": []})
    assert killed.outcome() == straight.outcome()


@pytest.mark.parametrize("job", [INT8, FP8], ids=["int8", "fp8"])
def test_activation_checkpointing_changes_no_bit(workspace, job):
    runs = [
        trained(workspace, how, job | LLAMA | {"model.recompute": how, "run.steps": 3})
        for how in ("none", "cheap", "layer")
    ]
    assert runs[0].outcome() == runs[1].outcome() == runs[2].outcome()


def test_evaluation_and_a_forward_pass_that_is_kept_exact_are_not_quantized(workspace):
    job = INT8 | {"eval.initial": True}
    full = trained(workspace, "full", job | FULL)
    both = trained(workspace, "both", job)
    backward = trained(workspace, "backward", job | {"precision.matmul_passes": "backward"})
    assert both.values("eval", "loss")[0] == full.values("eval", "loss")[0]
    assert both.series("loss")[0] != full.series("loss")[0] == backward.series("loss")[0]
    assert backward.series("grad_norm")[0] != full.series("grad_norm")[0]


def test_the_last_steps_in_full_are_those_of_a_resume_without_int8(workspace):
    planned = trained(workspace, "planned", INT8 | {"precision.full_last_steps": 3})
    switched = trained(workspace, "switched", INT8 | {"run.steps": 5})
    assert "results will be close" in switched.train(FULL | {"run.steps": 8}).stderr
    assert planned.outcome() == switched.outcome()
    assert planned.digest() != trained(workspace, "throughout", INT8).digest()


def test_fp8_is_replayed_as_graphs_and_follows_its_emulation(workspace):
    job = FP8 | {"data.micro_batch_size": 3, "eval.every": 3, "precision.full_last_steps": 3}
    graphed = trained(workspace, "graphed", job | {"log.level": "debug"})
    # The first step in each precision runs op by op.
    assert graphed.log().count("replaying a graph") == 2 * (8 - 2)
    assert (
        graphed.outcome() == trained(workspace, "plain", job | {"backend.graphs": False}).outcome()
    )

    on_reference = {"backend.name": "reference", "backend.fp8_min_width": None}
    emulated = trained(workspace, "emulated", job | on_reference | {"precision.dtype": "bf16"})
    assert "fp8 matmuls are only emulated here" in emulated.log()
    assert graphed.series("loss") == pytest.approx(emulated.series("loss"), rel=1e-3)


def test_small_layers_go_without_fp8_and_the_log_says_so(workspace):
    small = trained(workspace, "small", FP8 | {"backend.fp8_min_width": None})
    assert "do not use fp8" in small.log()
    assert small.outcome() == trained(workspace, "full", ON_HOST | {"run.steps": 8}).outcome()


def test_what_cannot_work_is_refused_and_what_has_no_effect_is_said(workspace):
    run = Run(workspace)
    assert "cannot run matmuls in it; use fp8" in run.refusal(ON_HOST | INT8)
    assert "needs them" in run.refusal(FP8 | {"backend.kernels": False})
    said = run.train({"precision.matmul_passes": "backward", "run.steps": 1}).stderr
    assert "no effect unless precision.matmul is int8 or fp8" in said
