"""What the tests of meshes share."""

import math

import pytest
from driver import Run

AXES = ["data", "fsdp", "tensor", "context", "pipeline"]
# Sizes that two and four workers cannot share evenly, where they need not.
JOB = {
    "run.steps": 20,
    "model.layers": 3,
    "model.heads": 4,
    "model.width": 40,
    "model.vocab_size": 259,
    "model.init_std": 0.1,
    "data.batch_size": 12,
    "optimizer.lr": 3e-3,
    "precision.dtype": "fp32",
    "mesh.sharding_tolerance": 0.1,
}
MODELS = {
    "gpt2": {"model.arch": "gpt2"},
    "llama": {"model.arch": "llama", "model.kv_heads": 2, "model.tie_embeddings": False},
}
# Between them, these have every feature of the decoder that a family of models needs.
FEATURES = {
    "windows and caps": MODELS["llama"]
    | {
        "model.layer_types": ["sliding_attention", "full_attention"],
        "model.sliding_window": 5,
        "model.rope_sliding_theta": 30,
        "model.rope_scaling.type": "yarn",
        "model.rope_scaling.factor": 4,
        "model.rope_scaling.original_max_positions": 8,
        "model.score_softcap": 1,
        "model.logit_softcap": 3,
        "model.attention_sinks": True,
        "model.norm_placement": "both",
        "model.norm_plus_one": True,
        "model.qk_norm": True,
        "model.embedding_scale": 3,
    },
    "norms after": MODELS["llama"]
    | {
        "model.sliding_window": 6,
        "model.rope_layers": [True, False],
        "model.rope_dim": 4,
        "model.rope_scaling.type": "longrope",
        "model.rope_scaling.factor": 4,
        "model.rope_scaling.original_max_positions": 12,
        "model.rope_scaling.short_factor": [1, 2],
        "model.rope_scaling.long_factor": [3, 9],
        "model.norm_placement": "after",
        "model.qk_norm": "all_heads",
        "model.residual_scale": 0.5,
    },
    "gated delta": MODELS["llama"]
    | {
        "model.layer_types": ["linear_attention", "full_attention"],
        "model.delta.key_heads": 2,
        "model.delta.value_heads": 4,
        "model.attention_gate": True,
        "model.rope_scaling.type": "yarn",
        "model.rope_scaling.factor": 4,
        "model.rope_scaling.original_max_positions": 8,
        "model.rope_scaling.query_beta": 0.5,
    },
    "experts": MODELS["llama"]
    | {
        "model.experts": 5,
        "model.expert_width": 16,
        "model.expert_layers": [True, False],
        "model.shared_experts": 2,
        "model.shared_expert_gate": True,
        "model.router.aux_loss_weight": 0.5,
        "model.router.z_loss_weight": 0.1,
    },
    "latent attention and groups": MODELS["llama"]
    | {
        "model.kv_heads": 4,
        "model.latent.kv_rank": 12,
        "model.latent.query_rank": 14,
        "model.experts": 6,
        "model.expert_width": 16,
        "model.router.scores": "sigmoid",
        "model.router.choice_bias": True,
        "model.router.groups": 3,
        "model.router.bias_rate": 0.02,
    },
    "clamped experts with biases": MODELS["llama"]
    | {
        "model.bias": True,
        "model.experts": 4,
        "model.expert_width": 10,
        "model.expert_swiglu_limit": 0.5,
    },
}


def mesh(**sizes):
    return {"workers": math.prod(sizes.values())} | {
        f"mesh.{axis}": size for axis, size in sizes.items()
    }


def name_of(sizes):
    return "-".join(f"{axis}{size}" for axis, size in sizes.items())


def trained(workspace, name, options):
    run = Run(workspace, name, JOB | options)
    run.train()
    return run


def assert_close(run, alone, tolerance=1e-4):
    for field in ["first_row", "rows", "tokens", "targets", "skipped"]:
        assert run.series(field) == alone.series(field)
    assert run.series("loss") == pytest.approx(alone.series("loss"), rel=tolerance)
    assert run.series("grad_norm") == pytest.approx(alone.series("grad_norm"), rel=10 * tolerance)
    ours, theirs = run.last("eval"), alone.last("eval")
    assert ours.keys() == theirs.keys()
    for field in {"aux_loss", "max_expert_load", "mtp_loss"} & alone.last("step").keys():
        assert run.series(field) == pytest.approx(alone.series(field), rel=tolerance)
    for field in {"aux_loss", "max_expert_load"} & theirs.keys():
        assert ours[field] == pytest.approx(theirs[field], rel=tolerance)
    assert ours["targets"] == theirs["targets"]
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=tolerance)
    # One target of the few may change sides.
    assert ours["accuracy"] == pytest.approx(theirs["accuracy"], abs=1.5 / ours["targets"])
