"""MaxText's layout: what stock Orbax finds in it, and what its conventions compute."""

import json
import os
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from program import execute, json_from, trainer
from stock_orbax import restore_each

SAMPLES = Path(__file__).parents[1] / "fixtures/orbax"
TEXT = b"to be, or not to be"
WIDTH, HEAD_DIM = 24, 6
# Layout, whether the head is tied, and the rotary order.
CASES = [("maxtext", False, "halves"), ("maxtext-unscanned", True, "pairs")]


def loss_of(checkpoint, text_file):
    flags = [f"--data.eval={text_file}", f"--data.sequence_length={len(TEXT) - 1}"]
    flags += ["--precision.dtype=fp32", "--data.tokenizer=bytes"]
    return json_from("eval", checkpoint, *flags)["loss"]


def array(leaf):
    elements = torch.frombuffer(bytearray(leaf["bytes"]), dtype=getattr(torch, leaf["dtype"]))
    return elements.reshape(leaf["shape"])


def weights_in(leaves):
    return {
        ".".join(path[2:]): array(leaf).double()
        for path, leaf in leaves.items()
        if path[0] == "params"
    }


def maxtext_loss(weights, rotary, text=TEXT):
    """Scores are not scaled, and the logits of a tied head are."""

    def of_layer(layer, name):
        scanned = weights.get(f"decoder.layers.{name}")
        return weights[f"decoder.layers_{layer}.{name}"] if scanned is None else scanned[:, layer]

    def norm(x, scale):
        return x * scale / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt()

    def rotate(x):
        half = torch.arange(x.shape[-1] // 2)
        first, second = (half, half + len(half)) if rotary == "halves" else (2 * half, 2 * half + 1)
        angles = torch.arange(len(x))[:, None, None] * 10000.0 ** (-half.double() / len(half))
        turned = torch.complex(x[..., first], x[..., second]) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    tokens = torch.tensor(list(text))
    x = weights["token_embedder.embedding"][tokens[:-1]]
    for layer in range(2):
        h = norm(x, of_layer(layer, "pre_self_attention_layer_norm.scale"))
        q, k, v = (
            torch.einsum("te,ehd->thd", h, of_layer(layer, f"self_attention.{name}.kernel"))
            for name in ("query", "key", "value")
        )
        heads = [one.transpose(0, 1) for one in (rotate(q), rotate(k), v)]
        mixed = torch.nn.functional.scaled_dot_product_attention(
            *heads, is_causal=True, scale=1, enable_gqa=True
        )
        x = x + torch.einsum("htd,hde->te", mixed, of_layer(layer, "self_attention.out.kernel"))
        h = norm(x, of_layer(layer, "post_self_attention_layer_norm.scale"))
        gate, up = (h @ of_layer(layer, f"mlp.wi_{index}.kernel") for index in (0, 1))
        x = x + (torch.nn.functional.silu(gate) * up) @ of_layer(layer, "mlp.wo.kernel")
    x = norm(x, weights["decoder.decoder_norm.scale"])
    tied_head = weights["token_embedder.embedding"].T / WIDTH**0.5
    logits = x @ weights.get("decoder.logits_dense.kernel", tied_head)
    return torch.nn.functional.cross_entropy(logits, tokens[1:])


@pytest.fixture(scope="module")
def scratch(scratch):
    (scratch / "text").write_bytes(TEXT)
    return scratch


@pytest.fixture(scope="module")
def exports(scratch):
    """By layout: the run, the export, and what Orbax finds in each."""
    folders = []
    for layout, tied, rotary in CASES:
        folders += [scratch / f"run-{layout}/checkpoints", scratch / layout]
        trainer(
            *[f"--run.dir={folders[-2].parent}", "--run.steps=5", f"--data.train={__file__}"],
            *[
                "--model.arch=llama",
                "--model.layers=2",
                "--model.kv_heads=2",
                "--model.init_std=0.5",
            ],
            *[f"--model.width={WIDTH}", f"--model.tie_embeddings={tied}"],
            f"--checkpoint.maxtext.rotary={rotary}",
        )
        flags = ["--to=orbax", f"--layout={layout}"]
        trainer("ckpt", "convert", folders[-2].parent, folders[-1], *flags)
    return dict(zip(folders, restore_each(folders), strict=True))


@pytest.mark.parametrize(("layout", "tied", "rotary"), CASES)
def test_the_export_computes_our_loss_there_and_here(scratch, exports, layout, tied, rotary):
    steps, leaves = exports[scratch / layout]
    ours = loss_of(scratch / f"run-{layout}", scratch / "text")
    assert maxtext_loss(weights_in(leaves), rotary).item() == pytest.approx(ours, rel=1e-5)
    assert loss_of(scratch / layout, scratch / "text") == pytest.approx(ours, rel=1e-5)
    counts = [("step",), ("opt_state", 0, "count"), ("opt_state", 2, "count")]
    assert steps == [4] and [array(leaves[path]).item() for path in counts] == [5, 5, 5]
    assert leaves["opt_state", 1] is None


def test_the_moments_of_the_query_scale_against_its_weight(scratch, exports):
    ours, theirs = exports[scratch / "run-maxtext/checkpoints"][1], exports[scratch / "maxtext"][1]
    query = ("params", "decoder", "layers", "self_attention", "query", "kernel")
    for slot, moment, factor in [("exp_avg", "mu", HEAD_DIM**0.5), ("exp_avg_sq", "nu", HEAD_DIM)]:
        expected = array(ours["optimizer", slot, "layers.1.self_attn.q_proj.weight"]).T * factor
        found = array(theirs["opt_state", 0, moment, *query])[:, 1].flatten(1)
        torch.testing.assert_close(found, expected, rtol=1e-6, atol=0)


STATES = {"plain_zarr3": "maxtext", "sharded_4dev": "maxtext-unscanned", "two_process": "maxtext"}
ROW = bytes([3, 1, 4, 1, 5, 9, 26, 5, 35])


def go_on(scratch, name, more=None):
    """Trains that state for one more step, and exports it before that and after."""
    step = json_from("ckpt", "show", scratch / name)["step"]
    folder = scratch / f"from-{name}"
    options = {
        "run": {
            "dir": folder,
            "init_from": scratch / name,
            "init_states": "all",
            "steps": step + 1,
        },
        "data": {
            "train": scratch / "row",
            "format": "u16",
            "eval_fraction": 0,
            "sequence_length": len(ROW) - 1,
            "batch_size": 1,
        },
        "optimizer": {"lr": 0.01, "clip_norm": 0, "weight_decay_on": "all"} | (more or {}),
        "scheduler": {"name": "linear", "warmup_steps": 0, "end": 0, "steps": 400},
        "checkpoint": {"initial": "true", "maxtext.rotary": "halves"},
        "precision": {"dtype": "fp32"},
    }
    trainer({f"{part}.{key}": own[key] for part, own in options.items() for key in own})
    form = ["--to=orbax", f"--layout={STATES.get(name, 'maxtext')}"]
    for moment, at in [("back", step), ("next", step + 1)]:
        trainer("ckpt", "convert", f"{folder}@{at}", scratch / f"{moment}-{name}", *form)
    return step


@pytest.fixture(scope="module")
def continued(scratch):
    """The step of each sample."""
    (scratch / "row").write_bytes(np.array(list(ROW), np.uint16).tobytes())
    for name in STATES:
        with tarfile.open(SAMPLES / f"{name}.tar.gz") as archive:
            archive.extractall(scratch, filter="data")
    return {name: go_on(scratch, name) for name in STATES}


@pytest.mark.parametrize("name", STATES)
def test_a_train_state_is_taken_over_and_comes_back_bit_for_bit(scratch, continued, name):
    back = scratch / f"back-{name}"
    assert (back / str(continued[name] - 1)).is_dir()
    expected = json.loads((SAMPLES / f"{name}.expected.json").read_text())
    found = json_from("ckpt", "show", back)["tensors"]
    assert found.keys() == expected.keys()
    assert all(found[key] == leaf for key, leaf in expected.items() if leaf["dtype"] != "bfloat16")


def test_the_next_update_is_that_of_optax(scratch, continued):
    before = [
        weights_in(leaves)
        for _, leaves in restore_each([scratch / f"back-{name}" for name in STATES])
    ]
    jobs = []
    for name, weights in zip(STATES, before, strict=True):
        maxtext_loss(
            {key: one.requires_grad_() for key, one in weights.items()}, "halves", ROW
        ).backward()
        (items,) = (scratch / name).glob("*/items")
        jobs.append((str(items), {key: one.grad.tolist() for key, one in weights.items()}, None))
    jobs.append((*jobs[0][:2], str(scratch / "muon")))
    (scratch / "jobs").write_bytes(pickle.dumps(jobs))
    script = Path(__file__).with_name("optax_update.py")
    execute(os.environ["TRAINER_ORBAX_PYTHON"], script, scratch / "jobs")
    go_on(scratch, "muon", {"name": "muon"})

    after = restore_each([scratch / f"next-{name}" for name in [*STATES, "muon"]])
    wanted = pickle.loads((scratch / "jobs").read_bytes())
    for first, (_, leaves), theirs in zip([*before, before[0]], after, wanted, strict=True):
        for key, weight in weights_in(leaves).items():
            assert (weight - first[key]).abs().max() > 1e-3
            torch.testing.assert_close(
                weight, torch.tensor(theirs[key]).double(), rtol=5e-7, atol=5e-7
            )


def test_every_layout_keeps_the_loss_of_a_model_with_scales_of_its_own(scratch):
    rope = {
        "type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_positions": 16,
    }
    model = {
        "arch": "llama",
        "layers": 1,
        "width": 32,
        "init_std": 0.5,
        "score_scale": 1.5,
        "logit_scale": 0.3,
    }
    model |= {f"rope_scaling.{key}": value for key, value in rope.items()}
    source = scratch / "scaled"
    trainer(
        f"--run.dir={source}",
        "--run.steps=1",
        f"--data.train={__file__}",
        {f"model.{key}": value for key, value in model.items()},
    )
    loss = loss_of(source, scratch / "text")
    for name, form in [("orbax", "maxtext"), ("mdl", "modelzoo"), ("hf", None)]:
        flags = [f"--to={name}", *([f"--layout={form}"] if form else [])]
        flags += ["--checkpoint.maxtext.check_scaling=false"] if form == "maxtext" else []
        trainer("ckpt", "convert", source, scratch / f"scaled-{name}", *flags)
        assert loss_of(scratch / f"scaled-{name}", scratch / "text") == pytest.approx(
            loss, rel=1e-5
        )


@pytest.mark.parametrize("optimizer", ["adam_pax", "sgd"])
def test_maxtexts_other_optimizers_go_there_and_back(scratch, optimizer):
    job = [
        f"--optimizer.name={optimizer}",
        "--optimizer.lr=0.01",
        "--data.train=synthetic",
        "--run.steps=4",
        "--data.sequence_length=8",
    ]
    model = [
        "--model.arch=llama",
        "--model.layers=1",
        "--model.width=16",
        "--model.score_scale=1",
        "--model.logit_scale=0.25",
    ]
    straight, moved, there = (
        scratch / f"{optimizer}-{part}" for part in ("straight", "moved", "there")
    )
    trainer(*job, *model, f"--run.dir={straight}", "--checkpoint.every=2")
    trainer("ckpt", "convert", f"{straight}@2", there, "--to=orbax", "--layout=maxtext")
    trainer(
        *job,
        f"--run.dir={moved}",
        f"--run.init_from={there}",
        "--run.init_states=all",
        "--checkpoint.initial=true",
    )
    before = [json_from("ckpt", "show", f"{one}@2") for one in (straight, moved)]
    for key, leaf in before[0]["tensors"].items():
        assert key.startswith(("run/", "data/", "scaler/")) or before[1]["tensors"][key] == leaf
