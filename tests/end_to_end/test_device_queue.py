"""The loop over the cuda backend's own code, with the host in place of the GPU."""

import re
import signal

import pytest
from driver import ON_HOST, PLAIN_MODEL, Run, scripted
from program import DEADLINE_SECONDS, FAILED, PREEMPTED, trainer, wait_until

QUICK = ON_HOST | {"backend.kernels": False, "log.level": "debug"}
WITH_OWN_COLLECTIVES = QUICK | {"backend.collectives": "store", "mesh.sharding_tolerance": 0.5}
CONSTANT_RATE = {"scheduler.name": "constant", "scheduler.steps": None}


def replays(run):
    return run.log().count("replaying a graph")


@pytest.mark.parametrize(
    "job",
    [
        {"backend.kernels": True},
        {"backend.kernels": True, "model.arch": "llama", "model.recompute": "layer"},
        {"backend.kernels": True, "model.arch": "llama", "model.qk_norm": True},
        {"data.micro_batch_size": 3, "optimizer.clip_value": 0.01, "run.deterministic": True},
        {"optimizer.name": "sgd", "optimizer.momentum": 0.9, "optimizer.lr": 0.1},
        {"precision.dtype": "fp16", "precision.initial_loss_scale": 2**20}
        | {"precision.max_loss_scale": 2**20, "precision.growth_steps": 1},
        scripted(*[16] * 8, 0, 0, 0, 0, 5),
    ],
    ids=["gpt2", "llama", "head norms", "accumulating", "sgd", "overflowing", "without targets"],
)
def test_graphs_and_running_ahead_change_no_bit(workspace, job):
    job = QUICK | {"run.steps": 8, "eval.every": 4, "checkpoint.every": 5} | job
    graphed = Run(workspace, "graphed", job)
    graphed.train()
    assert replays(graphed) == 2 * 7

    # A transform makes the host wait for every step, and decide on its update.
    waiting = Run(workspace, "waiting", job | {"transform.saboteur.signal_at": []})
    waiting.train()
    assert replays(waiting) == 0
    assert graphed.outcome() == waiting.outcome()
    assert graphed.series("skipped") == waiting.series("skipped")
    assert graphed.last("eval")["loss"] == waiting.last("eval")["loss"]


@pytest.mark.parametrize(
    "job",
    [
        {"workers": 2, "backend.kernels": True},
        {"workers": 2, "mesh.fsdp": 2, "data.micro_batch_size": 1, "backend.kernels": True},
        {"workers": 2, "mesh.context": 2, "optimizer.name": "muon"},
        {"workers": 4, "mesh.tensor": 2, "mesh.fsdp": 2, "model.arch": "llama"}
        | {"transform.lora.rank": 4, "precision.frozen_dtype": "bf16"},
    ],
    ids=["data", "fsdp", "context", "tensor"],
)
def test_workers_replay_their_collectives_together(workspace, job):
    job = WITH_OWN_COLLECTIVES | {"run.steps": 6, "eval.every": 3, "checkpoint.every": 4} | job
    graphed, plain = Run(workspace, "graphed", job), Run(workspace, "plain", job)
    graphed.train()
    plain.train({"backend.graphs": False})
    assert (replays(graphed), replays(plain)) == (2 * 5, 0)
    assert graphed.outcome() == plain.outcome()
    sent = plain.values("traffic", "sent_bytes")
    assert graphed.values("traffic", "sent_bytes") == sent
    assert min(sent) > 0


@pytest.mark.parametrize(
    ("job", "replayed_steps"),
    [
        ({"backend.fault": "capture"}, 0),
        ({"backend.fault": "late capture", "backend.kernels": True, "mesh.fsdp": 2}, 0),
        ({"backend.collectives": "gloo"}, 0),
        ({"mesh.pipeline": 2, "data.micro_batch_size": 2}, 0),
        (scripted(*[16] * 15, 15) | {"data.pack_odd_rows": True}, 2),
    ],
    ids=["one capture fails", "in the backward pass", "gloo", "pipeline", "one has documents"],
)
def test_workers_do_without_graphs_together(workspace, job, replayed_steps):
    job = WITH_OWN_COLLECTIVES | {"workers": 2, "run.steps": 6} | job
    ours, plain = Run(workspace, "ours", job), Run(workspace, "plain", job)
    ours.train()
    plain.train({"backend.graphs": False})
    assert replays(ours) == 2 * replayed_steps
    assert ours.outcome() == plain.outcome()


def test_a_resume_keeps_the_algorithms_that_were_measured_fastest(workspace):
    job = ON_HOST | {"run.steps": 6, "log.level": "debug", "precision.dtype": "bf16"}
    job |= {"data.micro_batch_size": 2, "model.activation": "gelu_tanh"}
    runs = {fast: Run(workspace, f"fast-{fast}", job) for fast in (0, 1, None)}
    for fast, run in runs.items():
        run.train({"backend.fast_algorithm": fast})
        # The others seem faster still, and are wrong or refused.
        chosen = set(re.findall(r"algorithm (\d) is [\d.]+ times as fast", run.log()))
        assert chosen == {str(fast)} - {"None"}
        assert run.series("loss") == pytest.approx(runs[0].series("loss"), rel=2e-3)
    assert re.search("times as fast .* with GELU", runs[0].log())
    assert len({run.digest() for run in runs.values()}) == 3

    for ckpt in ("orbax", "mdl"):
        resumed = Run(workspace, ckpt, job | {"ckpt": ckpt})
        resumed.train({"backend.fast_algorithm": 0, "run.steps": 3})
        resumed.train({"backend.fast_algorithm": 1})
        assert resumed.outcome() == runs[0].outcome()

    exact = Run(workspace, "exact", job | {"backend.fast_algorithm": 0, "run.deterministic": True})
    exact.train()
    assert exact.outcome() == runs[None].outcome()


def test_neither_recomputing_nor_debugging_changes_a_bit_of_the_fused_norms(workspace):
    job = ON_HOST | {"model.arch": "llama", "model.qk_norm": True, "precision.dtype": "bf16"}
    job |= {"run.steps": 3}
    usual = Run(workspace, "usual", job)
    usual.train()
    for name, options in {
        "cheap": {"model.recompute": "cheap"},
        "layer": {"model.recompute": "layer"},
        "watched": {"debug.first": 2, "debug.statistics": True},
    }.items():
        other = Run(workspace, name, job | options)
        other.train()
        assert other.outcome() == usual.outcome(), name


@pytest.mark.parametrize(
    "job",
    [
        {},
        {"transform.lora.targets": ["q_proj", "v_proj", "up_proj"], "model.recompute": "cheap"},
        {"workers": 2, "mesh.tensor": 2, "mesh.sharding_tolerance": 0.1},
    ],
    ids=["all", "some", "tensor"],
)
def test_adapters_that_share_a_matmul_learn_as_separate_ones_do(workspace, job):
    job = job | {"model.arch": "llama", "model.qk_norm": True, "precision.dtype": "fp32"}
    job |= {"transform.lora.rank": 4, "optimizer.lr": 0.03, "run.steps": 6}
    ours = Run(workspace, "ours", job | ON_HOST)
    reference = Run(workspace, "reference", job | {"backend.name": "reference"})
    ours.train()
    reference.train()
    assert "plain ATen" not in ours.log()
    for field in ("loss", "grad_norm"):
        assert ours.series(field) == pytest.approx(reference.series(field), rel=1e-4)


def test_an_evaluation_after_every_step_leaves_no_stale_weights_in_a_graph(workspace):
    job = QUICK | {"run.steps": 5, "optimizer.lr": 0.05}
    runs = [Run(workspace, "a", job | {"eval.every": 1}), Run(workspace, "b", job)]
    runs[0].train()
    runs[1].train({"backend.graphs": False})
    assert (replays(runs[0]), replays(runs[1])) == (8, 0)
    assert runs[0].outcome() == runs[1].outcome()


def test_the_losses_are_those_of_the_cpu_backend(workspace):
    job = {"precision.dtype": "fp32", "run.steps": 10}
    ours, cpu = Run(workspace, "ours", job | ON_HOST), Run(workspace, "cpu", job)
    ours.train()
    cpu.train()
    assert ours.series("loss") == pytest.approx(cpu.series("loss"), rel=1e-4)
    assert ours.last("memory")["peak_reserved_bytes"] == 2
    trainer("eval", "ours", "--run.threads=1", cwd=workspace)


def test_a_signal_while_a_step_is_unread_loses_nothing(workspace):
    run = Run(workspace, options=QUICK)
    with run.in_background({"run.steps": 10**9}) as process:
        wait_until(lambda: len(run.events("step")) > 3, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(DEADLINE_SECONDS) == PREEMPTED
    step = run.last("step")["step"]
    assert run.steps_of("checkpoint") == [step]
    run.train({"run.steps": step + 3})
    straight = Run(workspace, "straight", QUICK | {"run.steps": step + 3})
    straight.train()
    assert run.outcome() == straight.outcome()


def test_a_loss_that_is_found_non_finite_a_step_late_is_never_saved(workspace):
    job = QUICK | CONSTANT_RATE | {"optimizer.lr": 1e30, "checkpoint.every": 3}
    run = Run(workspace, options=job)
    run.train(expect=FAILED)
    assert run.last("failed")["step"] == run.last("step")["step"] == 2
    assert run.checkpoint_names() == set()


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_n8_a_model_in_plain_aten_is_autocast_and_learns_as_in_fp32(workspace, dtype):
    job = QUICK | PLAIN_MODEL | CONSTANT_RATE | scripted(13, 14, 15, 16)
    job |= {"run.steps": 50, "optimizer.lr": 0.01}
    wide = Run(workspace, "wide", job | {"precision.dtype": "fp32"})
    narrow = Run(workspace, "narrow", job | {"precision.dtype": dtype, "model.replayable": True})
    wide.train()
    narrow.train()
    assert (wide.last("step")["logit_bytes"], narrow.last("step")["logit_bytes"]) == (4, 2)
    assert (replays(wide), replays(narrow)) == (0, 2 * 49)
    assert wide.series("loss")[-1] < wide.series("loss")[0] / 2
    assert narrow.series("loss") == pytest.approx(wide.series("loss"), rel=0.05)


def test_a_failed_capture_warns_and_the_run_goes_on_unharmed(workspace):
    job = QUICK | PLAIN_MODEL | {"model.reads_back": True, "run.steps": 5}
    honest = Run(workspace, "honest", job)
    lying = Run(workspace, "lying", job | {"model.replayable": True})
    honest.train()
    assert "warning: the graph capture failed" in lying.train().stderr
    assert lying.outcome() == honest.outcome()


def test_packed_rows_end_the_replays(workspace):
    job = QUICK | scripted(*[16] * 12, 15) | {"data.pack_odd_rows": True, "run.steps": 6}
    job |= {"precision.dtype": "fp32"}
    ours = Run(workspace, "ours", job)
    cpu = Run(workspace, "cpu", job | {"backend.name": "cpu", "backend.kernels": None})
    ours.train()
    cpu.train()
    assert replays(ours) == 2 * 2
    assert ours.series("loss") == pytest.approx(cpu.series("loss"), rel=1e-5)


def test_running_out_of_device_memory_names_the_option_that_helps(run):
    run.train(QUICK | {"backend.fault": "memory"}, expect=FAILED)
    assert "lower data.micro_batch_size" in run.last("failed")["reason"]
