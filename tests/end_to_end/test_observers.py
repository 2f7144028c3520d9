"""TensorBoard, norms, profiles and debug dumps, read by the programs that they are for."""

import json
import re
import signal

import numpy as np
import pytest
from driver import ON_HOST, Run, disk_fault, make_text, signal_at
from meshes import MODELS, mesh, name_of, trained
from program import FAILED
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def board(run):
    return EventAccumulator(str(run.dir / "tensorboard"), {"scalars": 0}).Reload()


def points(accumulator, tag):
    return [(point.step, point.value) for point in accumulator.Scalars(tag)]


def logged(run, event, field):
    latest = {one["step"]: float(np.float32(one[field])) for one in run.events(event)}
    return sorted(latest.items())


def listeners(*tables):
    return {
        f"debug.listener.{index}.{key}": value
        for index, table in enumerate(tables)
        for key, value in table.items()
    }


EVERYTHING = {"log.norms": True, "debug.statistics": True, "debug.inputs": True}
EVERYTHING |= listeners({"type": "norm", "tensors": ["*.bwd", "*.grad"]})


def test_tensorboard_has_the_values_of_the_metrics_file(run):
    run.train(
        {"eval.every": 10, "log.norms": True, "precision.loss_scale": 8}
        | {"optimizer.group.0.role": "norm", "optimizer.group.0.lr_scale": 3}
        | {"transform.sparsity.sparsity": 0.5, "transform.sparsity.add_summaries": True}
    )
    accumulator = board(run)
    for tag, event, field in [
        ("train/loss", "step", "loss"),
        ("train/lr", "step", "lr"),
        ("train/lr.layers.0.input_layernorm.weight", "step", "lr.layers.0.input_layernorm.weight"),
        ("train/loss_scale", "step", "loss_scale"),
        ("speed/tokens_per_second", "step", "tokens_per_second"),
        ("speed/tflops_per_second", "step", "tflops_per_second"),
        ("eval/accuracy", "eval", "accuracy"),
        ("norms/grad_norm.layers.1", "norms", "grad_norm.layers.1"),
        ("sparsity/*/actual", "summary", "sparsity/*/actual"),
        ("goodput/goodput", "done", "goodput"),
    ]:
        assert points(accumulator, tag) == logged(run, event, field) != []
    text = {
        tag: accumulator.Tensors(tag)[0].tensor_proto.string_val[0].decode()
        for tag in ("configuration", "parameters")
    }
    assert "    [optimizer]\n" in text["configuration"]
    assert text["parameters"].startswith(str(run.last("start")["parameters"]))

    step = run.events("step")[5]
    assert step["lr.layers.0.input_layernorm.weight"] == pytest.approx(3 * step["lr"])
    # MaxText's count for 4 rows of 16 tokens, 2 layers of width 32, and 256 tokens.
    mlp, projections, attention, head = 2 * 32 * 128, 4 * 32 * 32, 16 * 32, 32 * 256
    flops = 3 * 2 * 64 * (2 * (mlp + projections + attention) + head)
    assert step["tflops_per_second"] * step["seconds"] == pytest.approx(flops / 1e12)


def test_d6_a_resume_replaces_the_steps_after_its_checkpoint(run):
    run.options |= {"checkpoint.every": 10, "checkpoint.async": False}
    run.train(signal_at(16, signal.SIGKILL), expect=-signal.SIGKILL)
    before = points(board(run), "train/loss")
    assert len(before) == 15
    run.train({"optimizer.lr": 0.01, "transform.saboteur.signal_at": []})
    after = points(board(run), "train/loss")
    assert after == logged(run, "step", "loss")
    assert after[:10] == before[:10] and after[14] != before[14]


def test_tensorboard_can_be_off_and_cannot_end_a_run(workspace):
    off, full = Run(workspace, "off"), Run(workspace, "full")
    off.train({"log.tensorboard": False, "run.steps": 1})
    assert not (off.dir / "tensorboard").exists()
    log = full.train(env=disk_fault("full", "tfevents", 2)).stderr
    assert log.count("without TensorBoard") == 1


@pytest.mark.parametrize(
    "backend", [{}, ON_HOST | {"backend.kernels": False}], ids=["cpu", "graphs"]
)
def test_no_observer_changes_the_state(workspace, backend):
    job = backend | {"run.steps": 12, "data.micro_batch_size": 2, "eval.every": 4}
    bare = Run(workspace, "bare", job | {"log.tensorboard": False})
    windows = {"profile.first": 3, "profile.steps": 2, "profile.every": 6}
    windows |= {"debug.steps": 2, "debug.every": 7}
    watched = Run(workspace, "watched", job | EVERYTHING | windows | {"debug.activations": True})
    bare.train()
    log = watched.train({"log.level": "debug"}).stderr
    assert watched.outcome() == bare.outcome()
    assert watched.steps_of("debug") == [1, 2, 8, 9]
    if backend:
        assert "replaying a graph" in log
        assert len(re.findall(r" ([1-9]\d+) ranges pushed, \1 popped", log)) == 2


def test_a_profile_is_a_trace_and_a_table(run):
    log = run.train(
        {"profile.first": 9, "profile.steps": 2, "profile.every": 21, "checkpoint.every": 10}
    ).stderr
    assert {path.stem for path in (run.dir / "profile").iterdir()} == {
        "step_9_rank_0",
        "step_30_rank_0",
    }
    trace = json.loads((run.dir / "profile/step_9_rank_0.json").read_text())
    spans = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    names = [span["name"] for span in spans]
    for name, count in {
        "step": 2,
        "save": 1,
        "attention/1": 4,
        "attention/1 backward": 4,
        "adamw-update/1": 2,
    }.items():
        assert names.count(name) == count
    assert any(name.startswith("aten::") for name in names)
    ends = [float("inf")]
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
        while ends[-1] <= span["ts"] + 0.002:
            ends.pop()
        assert span["ts"] + span["dur"] <= ends[-1] + 0.002, "the spans nest"
        ends.append(span["ts"] + span["dur"])
    table = (run.dir / "profile/step_9_rank_0.txt").read_text()
    assert re.search(r"linear/1 backward +8 ", table)
    assert sum(map(float, re.findall(r"([\d.]+)%", table))) == pytest.approx(100, abs=2)
    assert "the profile of steps 9 to 10" in log


ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "silu": lambda x: x / (1 + np.exp(-x))}


@pytest.mark.parametrize(("recompute", "activation"), [("cheap", "relu"), ("layer", "silu")])
def test_dumps_hold_what_the_layers_computed(run, recompute, activation):
    run.train(
        EVERYTHING
        | {"debug.activations": True, "debug.first": 2, "run.steps": 2, "model.dropout": 0}
        | {"precision.dtype": "fp32", "precision.loss_scale": 64, "data.micro_batch_size": 3}
        | {"model.recompute": recompute, "model.activation": activation, "eval.micro_batch_size": 2}
        | {"debug.listener.1.type": "summary", "debug.listener.1.tensors": "q_proj.fwd"}
    )
    dump = np.load(run.dir / "debug/step_2_rank_0.npz")
    assert np.array_equal(dump["input.tokens"][:, 1:], dump["input.targets"][:, :-1])
    assert dump["head.fwd"].size == 2  # One for each pass.
    assert dump["head.fwd"].sum() / 64 == pytest.approx(run.last("step")["loss"])
    queries = "layers.1.self_attn.q_proj"
    assert np.array_equal(dump[f"summary/{queries}.fwd"], dump[f"{queries}.fwd"])
    for layer in [queries, "layers.1.self_attn.v_proj"]:
        by_hand = np.einsum(
            "rto,rti->oi", dump[f"{layer}.bwd"], dump["layers.1.input_layernorm.fwd"]
        )
        np.testing.assert_allclose(dump[f"{layer}.weight.grad"], by_hand, atol=1e-7)

    event, active = run.last("debug"), dump["layers.0.mlp.activation.fwd"]
    assert active.shape == (4, 16, 128)
    by_hand = ACTIVATIONS[activation](dump["layers.0.mlp.up_proj.fwd"])
    np.testing.assert_allclose(active, by_hand, atol=1e-6)
    assert event["activ_mean/layers.0.mlp.activation.fwd"] == pytest.approx(active.mean(), rel=1e-4)
    assert event["activ_stdev/layers.0.mlp.activation.fwd"] == pytest.approx(active.std(), rel=1e-4)
    assert event[f"norm/{queries}.bwd"] == pytest.approx(
        np.linalg.norm(dump[f"{queries}.bwd"]), rel=1e-5
    )
    of_layer = [dump[name].ravel() for name in dump if re.fullmatch(r"layers\.1\..*grad", name)]
    assert run.last("norms")["grad_norm.layers.1"] == pytest.approx(
        np.linalg.norm(np.concatenate(of_layer)), rel=1e-5
    )
    names = (run.dir / "debug/available_tensor_names.txt").read_text().split()
    assert names == sorted(name for name in dump if "/" not in name)
    assert np.load(run.dir / "debug/eval_2_rank_0.npz")["norm.fwd"].shape == (2, 16, 32)
    assert run.steps_of("eval_debug") == [2]


SUMMED = MODELS["llama"] | EVERYTHING | {"run.steps": 2, "transform.saboteur.counts_tokens": True}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("observed"), "alone", SUMMED | {"debug.inputs": False})


@pytest.mark.parametrize(
    "sizes", [{"tensor": 2, "fsdp": 2}, {"pipeline": 2, "context": 2}], ids=name_of
)
def test_scalars_are_summed_over_any_mesh(workspace, alone, sizes):
    run = trained(
        workspace,
        "many",
        SUMMED | mesh(**sizes) | {"profile.first": 2, "profile.all_workers": True},
    )
    for name in ["step", "eval"]:
        assert run.last(name)["mean_token"] == pytest.approx(alone.last(name)["mean_token"])

    def comparable(event):
        # The summed loss has a value for each pass.
        return {
            key: value
            for key, value in event.items()
            if key != "time" and not re.search("head\\.[fb]wd|/all", key)
        }

    for name in ["norms", "debug"]:
        assert comparable(run.last(name)) == pytest.approx(
            comparable(alone.last(name)), rel=1e-3, abs=1e-6
        )
    assert len([*run.dir.glob("debug/step_2_rank_?.npz"), *run.dir.glob("profile/*.json")]) == 8


@pytest.mark.parametrize("sizes", [{}, {"pipeline": 2, "data": 2}], ids=name_of)
def test_a_loss_that_is_not_finite_is_traced_to_its_layer_and_row(workspace, sizes):
    text = make_text()
    (workspace / "text.txt").write_text(text[: 16 * 11 + 5] + "!" + text[16 * 11 + 6 :])
    run = Run(workspace, options=mesh(**sizes) if sizes else {})
    poison = {"transform.saboteur.poison": "layers.0.mlp.up_proj", "data.shuffle": False}
    run.train(poison | {"data.micro_batch_size": 1}, expect=FAILED)
    reason = run.last("failed")["reason"]
    assert "begins at the output of layers.0.mlp.up_proj, for sequence 11," in reason
    assert "the step has sequences 8 to 11" in reason


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"debug.steps": 3}, "no effect without debug.inputs"),
        ({"profile.all_workers": True}, "no effect without profile.first"),
        ({"profile.steps": 4, "profile.every": 3}, "cannot be more than profile.every"),
        (listeners({"type": "norm"}), "needs a `type`"),
        (listeners({"type": "mean", "tensors": "*"}), "summary"),
        (listeners(*2 * [{"type": "norm", "tensors": "*"}]), "another listener has it"),
    ],
)
def test_a_mistake_is_refused(run, options, cause):
    assert cause in run.refusal(options)


def test_what_matches_nothing_is_told(run):
    log = run.train(
        {"run.steps": 2, "profile.first": 5} | listeners({"type": "norm", "tensors": "q_prj"})
    ).stderr
    assert "[profile] chooses none of the steps from 1 to 2" in log
    assert "'q_prj' matches no tensor; the nearest that does is 'q_proj'" in log
