"""Packed frozen weights, bf16 masters, 8-bit state, offload and the MLP's chunks, in whole runs."""

import signal

import pytest
from driver import ON_HOST, Run, make_text, signal_at
from program import json_from, trainer

WIDE = {"model.arch": "llama", "model.width": 128, "model.mlp_width": 256, "run.steps": 6}
WIDE |= {"precision.dtype": "bf16", "mesh.sharding_tolerance": 0.5}
EXPERTS = {"model.experts": 4, "model.active_experts": 2, "model.expert_width": 128}
QLORA = {"transform.lora.rank": 4, "precision.frozen_dtype": "nf4", "optimizer.lr": 0.01}
COMPACT = {"optimizer.state_dtype": "int8", "precision.master_dtype": "bf16"}
JOBS = {
    "qlora": QLORA | {"ckpt": "mdl"},
    "int8 experts": QLORA | EXPERTS | {"precision.frozen_dtype": "int8"},
    "adamw": COMPACT | {"data.micro_batch_size": 2},
    "muon": COMPACT | {"optimizer.name": "muon", "ckpt": "mdl"},
    "bf16 state": EXPERTS | {"optimizer.state_dtype": "bf16", "precision.master_dtype": "bf16"},
    "adafactor": {"optimizer.name": "adafactor", "precision.master_dtype": "bf16"},
}
IN_FULL = dict.fromkeys([*COMPACT, "precision.frozen_dtype"])


def trained(workspace, name, job):
    run = Run(workspace, name, WIDE | job)
    run.train()
    return run


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_it_follows_full_precision_and_resumes_bit_for_bit(workspace, job):
    watched = {"transform.saboteur.signal_at": [], "log.level": "debug", "checkpoint.every": 2}
    straight = trained(workspace, "straight", job | watched)
    assert "plain ATen" not in straight.log()
    full = trained(workspace, "full", job | IN_FULL)
    assert straight.series("loss") == pytest.approx(full.series("loss"), rel=2e-2)
    assert straight.series("loss") != full.series("loss")

    killed = Run(workspace, "killed", WIDE | job | watched)
    killed.train(signal_at(4, signal.SIGKILL), expect=-signal.SIGKILL)
    killed.train()
    assert killed.outcome() == straight.outcome()


@pytest.mark.parametrize("name", ["qlora", "int8 experts", "adamw", "muon"])
def test_it_shards_and_moves_between_meshes_and_formats(workspace, name):
    job = JOBS[name] | {"ckpt": None}
    alone = trained(workspace, "alone", job)
    mesh = {"workers": 4, "mesh.fsdp": 2, "mesh.tensor": 2}
    moved = trained(workspace, "moved", job | mesh | {"run.steps": 2})
    sharded = moved.digest()
    moved.train({"workers": None, "mesh.fsdp": 1, "mesh.tensor": 1})
    assert moved.digest() == sharded
    moved.train({"workers": 2, "mesh.fsdp": 1, "mesh.tensor": 1, "run.steps": 6})
    assert moved.series("loss") == pytest.approx(alone.series("loss"), rel=1e-2)

    trainer("ckpt", "convert", alone.dir, "other.mdl", "--to=mdl", cwd=workspace)
    whole = {"run.init_from": "other.mdl", "run.init_states": "all", "run.steps": 8}
    rate = {"optimizer.lr": alone.config()["optimizer"]["lr"]}
    converted = trained(workspace, "converted", job | whole | rate)
    alone.train({"run.steps": 8})
    assert converted.digest() == alone.digest()


def test_state_in_one_format_starts_a_run_in_another(workspace):
    first = trained(workspace, "first", COMPACT | {"optimizer.lr": 1e-3})
    start = {
        "run.init_from": first.dir,
        "run.init_states": "all",
        "optimizer.lr": 1e-3,
        "run.steps": 9,
    }
    unpacked = trained(workspace, "unpacked", start)
    first.train({"run.steps": 9})
    assert unpacked.values("step", "loss") == pytest.approx(first.series("loss")[6:], rel=2e-3)
    assert "cannot resume" in first.refusal({"optimizer.state_dtype": "bf16", "run.steps": 12})


def test_evaluating_and_generating_take_the_base_that_was_trained_on(workspace):
    run = trained(workspace, "run", QLORA | {"precision.dtype": "fp32"})
    exact = ["--precision.dtype=fp32"]
    assert json_from("eval", run.dir, *exact, cwd=workspace)["loss"] == run.last("eval")["loss"]
    greedy = ["--prompt=the king", "--tokens=12", "--temperature=0", *exact]
    packed = json_from("generate", run.dir, *greedy)["ids"]
    assert packed == json_from("generate", run.dir, *greedy, "--precision.frozen_dtype=fp32")["ids"]

    plain = trained(workspace, "plain", {})
    losses = [
        json_from("eval", plain.dir, f"--precision.frozen_dtype={name}", *exact, cwd=workspace)[
            "loss"
        ]
        for name in ("fp32", "int8", "nf4")
    ]
    assert 0 < abs(losses[1] - losses[0]) < abs(losses[2] - losses[0]) < 0.1


@pytest.mark.parametrize(
    "job",
    [
        {"model.tie_embeddings": False, "data.micro_batch_size": 2},
        EXPERTS | {"optimizer.name": "muon"},
        COMPACT,
        {"workers": 2, "mesh.fsdp": 2, "precision.dtype": "fp16", "optimizer.name": "lamb"},
    ],
    ids=["adamw", "muon", "compact", "fsdp"],
)
def test_offload_changes_no_bit(workspace, job):
    job = (
        ON_HOST | {"model.width": 64, "model.mlp_width": 64, "run.steps": 4, "eval.every": 2} | job
    )
    plain = trained(workspace, "plain", job)
    offloaded = trained(workspace, "offloaded", job | {"optimizer.offload": True, "run.steps": 2})
    offloaded.train({"run.steps": 4})
    assert offloaded.outcome() == plain.outcome()
    assert offloaded.values("eval", "loss") == plain.values("eval", "loss")
    assert (
        offloaded.last("memory_plan")["optimizer_bytes"]
        == 0
        < plain.last("memory_plan")["optimizer_bytes"]
    )


def test_the_mlp_in_chunks_computes_the_same(workspace):
    (workspace / "text.txt").write_text(make_text(20_000))
    job = {"data.sequence_length": 8192, "data.batch_size": 1, "data.eval_fraction": 0}
    job |= {"model.width": 16, "model.mlp_width": 48, "model.heads": 1, "model.sliding_window": 8}
    job |= {"run.steps": 2, "precision.dtype": "fp32", "ckpt": "none"}
    kept, recomputed = (
        trained(workspace, how, job | {"model.recompute": how}) for how in ("none", "layer")
    )
    assert recomputed.outcome() == kept.outcome()
    # The debugging tools see the MLP whole.
    whole = trained(
        workspace,
        "whole",
        job | {"debug.first": 1, "debug.activations": True, "debug.statistics": True},
    )
    assert whole.digest() != kept.digest()
    assert whole.series("grad_norm") == pytest.approx(kept.series("grad_norm"), rel=1e-5)


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ({"optimizer.offload": True}, "in host memory anyway"),
        ({"precision.frozen_dtype": "nf4"}, "nothing is frozen"),
        (QLORA | {"workers": 2, "mesh.tensor": 2, "model.mlp_width": 192}, "within a block"),
        (COMPACT | {"workers": 2, "mesh.tensor": 2, "model.mlp_width": 192}, "within a block"),
        (COMPACT | {"transform.sparsity.sparsity": 0.5}, "a state in bf16 works"),
        (COMPACT | {"optimizer.first_moment_dtype": "bf16"}, "leave out one of the two"),
        (
            {"precision.master_dtype": "bf16", "optimizer.name": "whole"},
            "needs fp32 master weights",
        ),
        (ON_HOST | COMPACT | {"precision.dtype": "fp16"}, "needs precision.dtype=bf16"),
    ],
)
def test_what_cannot_work_is_refused(workspace, job, said):
    assert said in Run(workspace, "run", WIDE | job).refusal()
