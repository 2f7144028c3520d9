"""MaxText's layout: what stock Orbax finds in it, and what its conventions compute."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from stock_orbax import BUILD, restore_each, run

SAMPLES = Path(__file__).parents[1] / "fixtures/orbax"
TEXT = b"to be, or not to be"
WIDTH, HEAD_DIM = 24, 6
# Layout, whether the head is tied, and the rotary order.
CASES = [("maxtext", False, "halves"), ("maxtext-unscanned", True, "pairs")]


def trainer(*arguments):
    return run(BUILD / "bin/trainer", *map(str, arguments))


def loss_of(checkpoint, text_file):
    flags = [f"--data.eval={text_file}", f"--data.sequence_length={len(TEXT) - 1}", "--json"]
    return json.loads(trainer("eval", checkpoint, "--precision.dtype=fp32", *flags))["loss"]


def array(leaf):
    return torch.tensor(np.frombuffer(leaf["bytes"], leaf["dtype"]).reshape(leaf["shape"]))


def maxtext_loss(leaves, rotary):
    """Scores are not scaled, and the logits of a tied head are."""
    weights = {
        ".".join(path[2:]): array(leaf).double()
        for path, leaf in leaves.items()
        if path[0] == "params"
    }

    def of_layer(layer, name):
        scanned = weights.get(f"decoder.layers.{name}")
        return weights[f"decoder.layers_{layer}.{name}"] if scanned is None else scanned[:, layer]

    def norm(x, scale):
        return x * scale / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt()

    def rotate(x):
        half = torch.arange(HEAD_DIM // 2)
        first, second = (half, half + len(half)) if rotary == "halves" else (2 * half, 2 * half + 1)
        angles = torch.arange(len(x))[:, None, None] * 10000.0 ** (-half.double() / len(half))
        turned = torch.complex(x[..., first], x[..., second]) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    tokens = torch.tensor(list(TEXT))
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
    return torch.nn.functional.cross_entropy(logits, tokens[1:]).item()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maxtext")
    (folder / "text").write_bytes(TEXT)
    yield folder
    shutil.rmtree(folder)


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
        )
        flags = ["--to=orbax", f"--layout={layout}", f"--checkpoint.maxtext.rotary={rotary}"]
        trainer("ckpt", "convert", folders[-2].parent, folders[-1], *flags)
    return dict(zip(folders, restore_each(folders), strict=True))


@pytest.mark.parametrize(("layout", "tied", "rotary"), CASES)
def test_the_export_computes_our_loss_there_and_here(scratch, exports, layout, tied, rotary):
    steps, leaves = exports[scratch / layout]
    ours = loss_of(scratch / f"run-{layout}", scratch / "text")
    assert maxtext_loss(leaves, rotary) == pytest.approx(ours, rel=1e-5)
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


@pytest.mark.parametrize(
    ("name", "layout"), [("plain_zarr3", "maxtext"), ("sharded_4dev", "maxtext-unscanned")]
)
def test_a_sample_is_trained_from_and_comes_back_with_the_same_tree(scratch, name, layout):
    with tarfile.open(SAMPLES / f"{name}.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
    step = json.loads(trainer("ckpt", "show", scratch / name, "--json"))["step"]
    folder = scratch / f"from-{name}"
    trainer(
        *[f"--run.dir={folder}", f"--run.init_from={scratch / name}", "--run.init_states=all"],
        *[f"--run.steps={step + 1}", "--optimizer.lr=1e-4", "--data.train=synthetic"],
        "--checkpoint.initial=true",
    )
    back = scratch / f"back-{name}"
    trainer("ckpt", "convert", f"{folder}@{step}", back, "--to=orbax", f"--layout={layout}")
    assert (back / str(step - 1)).is_dir()
    expected = json.loads((SAMPLES / f"{name}.expected.json").read_text())
    found = json.loads(trainer("ckpt", "show", back, "--json"))["tensors"]
    assert {key: leaf["shape"] for key, leaf in found.items()} == {
        key: leaf["shape"] for key, leaf in expected.items()
    }
    for key, leaf in expected.items():
        if "query" not in key and leaf["dtype"] != "bfloat16":
            assert found[key] == leaf
