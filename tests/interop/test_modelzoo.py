"""Model Zoo's GPT-2 and Llama compute the same here, and go back as they came."""

import copy

import pytest
import torch
from mdl_files import WITNESS, attempt, expected, load_in_cerebras, show, shown
from program import json_from, trainer

# What a file with no configuration needs stated.
MODELS = {
    "gpt2_v05": [],
    "llama_v05": [],
    "gpt2_v04": ["--model.heads=2"],
    "gpt2_torchzip": ["--model.heads=2"],
}


def logits_of(file, tokens, folder, flags=()):
    job = {"run.init_from": file, "run.dir": folder / "run", "run.steps": 1, "ckpt": "none"}
    job |= {"transform.witness.dir": folder, "transform.witness.tokens": tokens}
    job |= {"data.train": "synthetic", "data.sequence_length": len(tokens), "data.batch_size": 1}
    trainer(WITNESS, job, *flags, "--optimizer.lr=1e-3", "--precision.dtype=fp32")
    return torch.frombuffer(
        bytearray((folder / "1/logits").read_bytes()), dtype=torch.float32
    ).view(len(tokens), -1)


def check_logits(file, name, folder, flags=()):
    forward = expected(name)["forward"]
    found = logits_of(file, forward["input_ids"], folder, flags)
    torch.testing.assert_close(found, torch.tensor(forward["logits"]), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_decoder_gives_model_zoos_logits(samples, tmp_path, name):
    check_logits(samples / f"{name}.mdl", name, tmp_path, MODELS[name])


def test_a_file_with_no_configuration_needs_its_heads_stated(samples, tmp_path):
    code, message = attempt("ckpt", "convert", samples / "gpt2_v04.mdl", tmp_path, "--to=orbax")
    assert code == 2 and "state that as model.heads" in message


@pytest.mark.parametrize("name", ["gpt2_v05", "llama_v05"])
def test_a_model_goes_through_orbax_and_back_to_the_same_file(samples, tmp_path, name):
    trainer("ckpt", "convert", samples / f"{name}.mdl", tmp_path / "ours", "--to=orbax")
    assert "model/layers.0.mlp.up_proj.weight" in show(tmp_path / "ours")["tensors"]
    back = tmp_path / "back.mdl"
    trainer("ckpt", "convert", tmp_path / "ours", back, "--to=mdl", "--layout=modelzoo")
    assert show(back)["tensors"] == show(samples / f"{name}.mdl")["tensors"]
    (tree,) = load_in_cerebras(back)
    config = expected(name)["config"]
    config.get("extra_attention_params", {}).pop("attention_kernel", None)
    assert config.items() <= tree["__metadata__"][-1]["params"]["model"].items()


@pytest.fixture(scope="module")
def loaded_llama(samples):
    return load_in_cerebras(samples / "llama_v05.mdl")[0]


@pytest.fixture
def tree(loaded_llama):
    """The sample of Llama, for changing and saving with torch.save."""
    tree = copy.deepcopy(loaded_llama)
    tree["model"] = {
        key: torch.frombuffer(bytearray(elements), dtype=torch.float32).view(shape)
        for key, (_, shape, elements) in tree["model"].items()
    }
    return tree


QUERY = "model.transformer_decoder.layers.0.self_attn.proj_q_dense_layer.weight"


def in_our_names(tree, folder):
    torch.save(tree, folder / "theirs.mdl")
    path = json_from("ckpt", "convert", folder / "theirs.mdl", folder / "ours", "--to=orbax")[
        "path"
    ]
    return show(path)["tensors"]


def in_halves(query):
    return query.view(4, 2, 2, 16).transpose(1, 2).reshape(16, 16)


def test_a_mask_zeroes_what_it_prunes(tree, tmp_path):
    mask = tree["model"][QUERY + "_mask"] = tree["model"][QUERY] > 0
    found = in_our_names(tree, tmp_path)
    assert found["model/layers.0.self_attn.q_proj.weight"] == shown(
        in_halves(tree["model"][QUERY].where(mask, 0))
    )
    assert found["transforms/sparsity/mask/layers.0.self_attn.q_proj.weight"] == shown(
        in_halves(mask)
    )
    assert not any(key.endswith("_mask") for key in found)


@pytest.mark.parametrize("decays_norms", [False, True])
def test_adams_moments_find_their_weights_by_index(tree, tmp_path, decays_norms):
    weights = {key: one for key, one in tree["model"].items() if "decoder.norm" not in key}
    spared = [key for key, one in weights.items() if one.dim() == 1 and not decays_norms]
    order = [key for key in weights if key not in spared] + spared
    indices = list(range(len(order)))
    split = len(order) - len(spared)
    tree["optimizer"] = {
        "state": {
            index: {"exp_avg": weights[key] * 2, "exp_avg_sq": weights[key] ** 2}
            for index, key in enumerate(order)
        },
        "param_groups": [{"params": indices[:split]}, {"params": indices[split:]}],
    }
    found = in_our_names(tree, tmp_path)
    assert found["optimizer/exp_avg/layers.0.self_attn.q_proj.weight"] == shown(
        in_halves(weights[QUERY] * 2)
    )
    assert found["optimizer/exp_avg_sq/norm.weight"] == shown(weights["model.ln_f.weight"] ** 2)


def test_numbers_are_taken_from_text_and_from_tensors(tree, tmp_path):
    tree |= {"global_step": torch.tensor(77)}
    tree["__metadata__"][0]["params"]["model"] |= {"rope_theta": "5e5"}
    torch.save(tree, tmp_path / "a.mdl")
    assert show(tmp_path / "a.mdl")["step"] == 77
    config = json_from("config", f"--run.init_from={tmp_path}/a.mdl", "--optimizer.lr=1")
    assert config["model"]["rope_theta"] == 5e5


def test_mups_options_go_through_orbax_and_back(tree, tmp_path):
    mup = {"mup_base_hidden_size": 8, "mup_base_filter_size": 6, "embeddings_scale": 10.0}
    mup |= {"output_logits_alpha": 2.0, "scale_qk_dot_by_d": False}
    tree["__metadata__"][0]["params"]["model"] |= mup
    in_our_names(tree, tmp_path)
    tune = [f"--run.init_from={tmp_path}/ours", "--optimizer.lr=1"]
    assert "mup.base_width = 8\nmup.base_mlp_width = 6\n" in trainer("config", *tune).stdout
    back = tmp_path / "back.mdl"
    trainer("ckpt", "convert", tmp_path / "ours", back, "--to=mdl", "--layout=modelzoo")
    assert mup.items() <= load_in_cerebras(back)[0]["__metadata__"][-1]["params"]["model"].items()
    convert = ["ckpt", "convert", tmp_path / "ours", tmp_path / "maxtext", "--layout=maxtext"]
    code, message = attempt(*convert, "--to=orbax")
    assert code == 2 and "mup" in message


def test_arithmetic_that_the_decoder_lacks_and_stray_weights_are_refused(tree, tmp_path):
    params = tree["__metadata__"][0]["params"]["model"]
    tune = [
        f"--run.init_from={tmp_path}/a.mdl",
        "--optimizer.lr=1e-3",
        "--run.steps=1",
        "--data.train=synthetic",
        f"--run.dir={tmp_path}/run",
    ]
    for key, value in [
        ("rotary_dim", 2),
        ("attention_chunk_size", 4),
        ("nonlinearity", "mish"),
    ]:
        tree["__metadata__"][0]["params"]["model"] = params | {key: value}
        torch.save(tree, tmp_path / "a.mdl")
        code, message = attempt(*tune)
        assert code == 2 and f"model.{key} = " in message
    tree["__metadata__"][0]["params"]["model"] = params
    tree["model"]["model.extra.weight"] = torch.ones(2)
    torch.save(tree, tmp_path / "a.mdl")
    assert "no place for: model/model.extra.weight" in attempt(*tune)[1]
    assert attempt(*tune, "--run.init_strict=false")[0] == 0


def test_a_checkpoint_brings_its_soft_cap(tree, tmp_path):
    torch.save(tree, tmp_path / "plain.mdl")
    tree["__metadata__"][0]["params"]["model"]["final_logit_softcapping"] = 0.5
    torch.save(tree, tmp_path / "capped.mdl")
    plain, capped = (
        logits_of(tmp_path / f"{name}.mdl", [1, 2, 3, 4], tmp_path / name)
        for name in ("plain", "capped")
    )
    assert torch.allclose(capped, 0.5 * (plain / 0.5).tanh(), atol=1e-6)
