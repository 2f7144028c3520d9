"""Every optimizer through resumes and meshes, parameter groups, and muP."""

import json

import pytest
from driver import ON_HOST, Run, read_tensors
from meshes import JOB, MODELS, assert_close, mesh, trained
from program import trainer

OPTIMIZERS = {
    "adadelta": {},
    "adafactor": {},
    "adagrad": {"initial_accumulator_value": 0.1},
    "adam": {"amsgrad": True, "weight_decay": 0.01},
    "adam_pax": {},
    "adamax": {},
    "adamw": {"first_moment_dtype": "bf16", "skip_unused": True},
    "asgd": {"t0": 2},
    "lamb": {"lr": 0.02},
    "lion": {},
    "muon": {},
    "nadam": {},
    "radam": {"betas": [0.9, 0.9]},
    "rmsprop": {"lr": 1e-4, "momentum": 0.5, "centered": True},
    "rprop": {"lr": 1e-4},
    "sgd": {"lr": 0.05, "momentum": 0.9},
}
SHORT = MODELS["llama"] | {"run.steps": 8, "model.layers": 2, "optimizer.lr": None}
GROUPS = """
[[optimizer.group]]
role = "embedding"
lr_scale = 0.5
tags = "tables"
[[optimizer.group]]
filter = ["layers.0.self_attn.k_proj", "norm"]
frozen = true
[[optimizer.group]]
filter = "layers.1.mlp"
weight_decay = 0.5
[scheduler.weight_decay]
name = "linear"
steps = 8
[[scheduler.extra]]
tags = "tables"
phase = [{name = "constant", steps = 3}, {name = "cosine", steps = 5}]
"""


def optimizer(name):
    options = {"name": name} | OPTIMIZERS[name]
    return SHORT | {f"optimizer.{key}": value for key, value in options.items()}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_resumes_bit_for_bit_from_both_formats_and_stays_close_on_shards(workspace, name):
    alone = trained(workspace, "alone", optimizer(name) | {"checkpoint.every": 4})
    assert alone.series("loss")[-1] < alone.series("loss")[0]
    straight = alone.outcome()
    sharded = trained(workspace, "sharded", optimizer(name) | mesh(fsdp=2) | {"ckpt": "none"})
    assert_close(sharded, alone, 3e-4)

    alone.train({"run.resume": 4})
    assert alone.steps_of("restore") == [4] and alone.outcome() == straight
    other = trained(workspace, "mdl", optimizer(name) | {"ckpt": "mdl", "run.steps": 4})
    other.train({"run.steps": 8})
    assert other.steps_of("restore") == [4] and other.outcome() == straight


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("muon", {"data": 2, "tensor": 2}),
        ("muon", {"pipeline": 2, "context": 2}),
        ("adafactor", {"fsdp": 2, "tensor": 2}),
        ("lamb", {"pipeline": 2, "tensor": 2}),
    ],
)
def test_whole_tensors_are_seen_on_every_mesh_and_the_state_moves_to_another(
    workspace, name, sizes
):
    job = optimizer(name) | {"model.tie_embeddings": True}
    split = trained(workspace, "split", job | mesh(**sizes) | {"run.steps": 5})
    Run(workspace, "split", JOB | job).train()
    assert_close(split, trained(workspace, "alone", job))


def train_with_groups(run, options=None):
    (run.workspace / "groups.toml").write_text(GROUPS)
    return trainer("groups.toml", *run.arguments(options), cwd=run.workspace)


def test_groups_freeze_and_are_recorded_resumed_and_changed(workspace):
    job = optimizer("muon") | {"optimizer.weight_decay": 0.1}
    run = Run(workspace, "a", job | {"transform.recorder.dir": "seen"})
    assert "frozen: layers.0.self_attn.k_proj.weight and 1 more" in train_with_groups(run).stderr
    first, last = (read_tensors(workspace / "seen" / when) for when in ("start-0", "weights-8"))
    unmoved = {name for name in first if first[name] == last[name]}
    assert unmoved == {"layers.0.self_attn.k_proj.weight", "norm.weight"}
    stored = trainer("ckpt", "show", "a", "--json", cwd=workspace).stdout
    assert sum("layers.0.self_attn.k_proj" in key for key in json.loads(stored)["tensors"]) == 1

    stopped = Run(workspace, "b", job)
    train_with_groups(stopped, {"run.steps": 4})
    trainer("b/config.toml", "--run.steps=8", cwd=workspace)
    assert stopped.outcome() == run.outcome()
    more = ["b/config.toml", "--run.steps=9"]
    errors = trainer(*more, "--optimizer.group.1.frozen=false", cwd=workspace, expect=2).stderr
    assert "optimizer.group.1.frozen was true and is now false" in errors
    errors = trainer(*more, "--optimizer.group.1.filter=norm", cwd=workspace, expect=2).stderr
    assert "cannot resume" in errors and "optimizer.group.1.filter was" in errors
    errors = trainer(*more, "--scheduler.extra.0.phase.cosine.steps=6", cwd=workspace).stderr
    assert "scheduler.extra.0.phase.1.steps was 5 and is now 6" in errors


def test_under_muon_a_groups_decay_reaches_what_adamw_updates(workspace):
    def digest(name, options):
        run = Run(workspace, name, SHORT | {"optimizer.name": "muon", "ckpt": "none"} | options)
        run.train()
        return run.events("done")[-1]["state_digest"]

    group = {"optimizer.group.0.role": "embedding", "optimizer.group.0.weight_decay": 5}
    assert digest("group", group) != digest("other", group | {"optimizer.group.0.weight_decay": 0})


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_groups_and_schedules_change_no_bit_in_a_graph(workspace, name):
    job = SHORT | ON_HOST | {"optimizer.name": name, "log.level": "debug", "ckpt": "none"}
    graphed, waiting = Run(workspace, "graphed", job), Run(workspace, "waiting", job)
    assert "replaying a graph" in train_with_groups(graphed).stderr
    train_with_groups(waiting, {"transform.saboteur.signal_at": []})
    assert graphed.outcome() == waiting.outcome()


def test_a_plugins_optimizer_gets_groups_too(workspace):
    job = SHORT | {"optimizer.name": "whole", "optimizer.group.0.role": "norm"}
    job |= {"optimizer.group.0.lr_scale": 0.1}
    assert_close(trained(workspace, "split", job | mesh(fsdp=2)), trained(workspace, "alone", job))


MUP = {"model.mup.base_width": 32, "model.mup.base_mlp_width": 64}


def test_mup_scales_the_initial_weights_and_the_rates(workspace):
    job = MUP | {"model.width": 128, "model.mlp_width": 512, "model.layers": 8, "run.steps": 1}
    job |= {"scheduler.warmup_steps": 0, "optimizer.name": "lion", "optimizer.lr": 0.01}
    Run(workspace, options=job | {"transform.recorder.dir": "seen", "ckpt": "none"}).train()
    first, then = (read_tensors(workspace / "seen" / when) for when in ("start-0", "weights-1"))
    for name, deviation, rate in [
        ("embed_tokens", 0.02, 1),
        ("layers.3.self_attn.q_proj", 0.01, 1 / 4),
        ("layers.3.self_attn.o_proj", 0.0025, 1 / 4),
        ("layers.3.mlp.up_proj", 0.01, 1 / 4),
        ("layers.3.mlp.down_proj", 0.00177, 1 / 8),
    ]:
        weights, moved = first[f"{name}.weight"], then[f"{name}.weight"]
        mean_square = sum(weight**2 for weight in weights) / len(weights)
        assert mean_square**0.5 == pytest.approx(deviation, rel=0.03)
        assert abs(moved[0] - weights[0]) == pytest.approx(0.01 * rate, rel=1e-3)


def test_under_mup_activations_keep_their_size_and_without_it_they_grow(run):
    def largest_spread(options):
        job = {"model.dropout": None, "run.threads": None} | options
        flags = run.arguments(job | dict.fromkeys(["run.dir", "run.steps", "scheduler.steps"]))
        check = ["check", "--coordinates", "--widths=128,1024", "--json"]
        rows = json.loads(trainer(*check, *flags, cwd=run.workspace).stdout)
        return max(row["spread"] for row in rows)

    assert largest_spread({"model.mup.base_width": 128, "model.mup.base_mlp_width": 512}) < 2
    assert largest_spread({}) > 4
    assert "needs both" in run.refusal({"model.mup.base_width": 32})
