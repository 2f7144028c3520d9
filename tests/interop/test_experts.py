"""Mixtures of experts are balanced and stored as in `transformers`."""

import copy
from pathlib import Path

import pytest
import torch
from hf_runs import export, refusal, train
from program import events, json_from
from safetensors.torch import load_file, save_file
from tiny_models import MIXTURES, TEXT, save_model
from torch.nn.functional import cross_entropy
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func
from witnessed_runs import (
    TOKENS,
    WITNESSED,
    assert_near,
    load_eager,
    our_gradient,
    train_beside,
    witnessed,
)

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]
EVALUATION = ("--data.eval=held-out.txt", "--data.sequence_length=64", "--precision.dtype=fp32")
NEW_MODEL = ("--model.preset=moe", "--model.layers=2", "--model.width=48", "--model.experts=8")


@pytest.fixture(autouse=True)
def held_out(text_workspace):
    Path("held-out.txt").write_text(TEXT[:80])


def route(model, tokens):
    return model(tokens, use_cache=False, output_router_logits=True)


@pytest.mark.parametrize("family", MIXTURES)
def test_the_balancing_loss_is_the_mean_of_theirs_for_each_sequence(family):
    model = load_eager(save_model(Path("source"), family))
    active = model.config.num_experts_per_tok

    def penalty(tokens, event):
        loss = sum(route(model, row[None]).aux_loss for row in tokens) / len(tokens)
        assert event["aux_loss"] == pytest.approx(loss.item(), rel=2e-5)
        layers = route(model, tokens).router_logits
        busiest = max(logits.topk(active).indices.flatten().bincount().max() for logits in layers)
        mean = tokens.numel() * active / layers[0].shape[1]
        assert event["max_expert_load"] == pytest.approx(busiest.item() / mean)
        return 0.7 * loss

    train_beside(model, "--model.router.aux_loss_weight=0.7", steps=3, penalty=penalty)


def test_each_layer_may_have_its_own_balancing_loss_and_a_z_loss():
    model = load_eager(save_model(Path("source"), "olmoe"))

    def penalty(tokens, event):
        all_logits = [one for row in tokens for one in route(model, row[None]).router_logits]
        each = [load_balancing_loss_func((logits,), 6, 3) for logits in all_logits]
        assert event["aux_loss"] == pytest.approx(torch.stack(each).mean().item(), rel=2e-5)
        z_loss = torch.cat(all_logits).logsumexp(1).square().mean()
        return 0.7 * torch.stack(each).mean() + 0.2 * z_loss

    options = ["aux_loss_weight=0.7", "z_loss_weight=0.2", "balance=each_layer"]
    train_beside(model, *(f"--model.router.{one}" for one in options), steps=3, penalty=penalty)


def test_deepseeks_bias_moves_against_the_load_if_asked():
    model = load_eager(save_model(Path("source"), "deepseek-v3"))
    mixtures = [layer.mlp for layer in model.model.layers[1:]]
    chosen = {}
    for mixture in mixtures:
        mixture.experts.register_forward_pre_hook(
            lambda one, inputs: chosen.update({one: inputs[1]})
        )

    def move_biases(tokens, event):
        for mixture in mixtures:
            loads = chosen[mixture.experts].flatten().bincount(minlength=12).float()
            mixture.gate.e_score_correction_bias -= 0.03 * (loads - loads.mean()).sign()
        return 0

    train_beside(model, "--model.router.bias_rate=0.03", steps=4, penalty=move_biases)
    for ours, theirs in zip(load_eager(export("run")).model.layers[1:], mixtures, strict=True):
        assert_near(ours.mlp.gate.e_score_correction_bias, theirs.gate.e_score_correction_bias)


def test_multi_token_prediction_is_one_more_layer_that_an_export_leaves_out():
    source = save_model(Path("source"), "llama2", pad_token_id=None)
    job = ["--run.init_from=source", "--run.init_strict=false", f"--data.sequence_length={TOKENS}"]
    train(*WITNESSED, *job, "--model.mtp_loss_weight=0.4", steps=1)
    model = load_eager(source)
    body, layer = model.model, copy.deepcopy(model.model.layers[0])
    norms = {name: copy.deepcopy(body.norm) for name in ("enorm", "hnorm", "norm")}
    mtp = torch.nn.ModuleDict(norms | {"eh_proj": torch.nn.Linear(64, 32, False), "layer": layer})
    for name, parameter in mtp.named_parameters():
        parameter.data = witnessed(1, f"weight:mtp.{name}").view_as(parameter)
    streams = []
    body.norm.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))

    tokens, targets = (
        witnessed(1, name, torch.int64).view(2, -1) for name in ("tokens", "targets")
    )
    loss = cross_entropy(model(tokens).logits.mT, targets)
    both = torch.cat(
        [mtp.enorm(body.embed_tokens(tokens[:, 1:])), mtp.hnorm(streams[0][:, :-1])], 2
    )
    rotation = body.rotary_emb(both, torch.arange(TOKENS - 1)[None])
    mask = torch.full((TOKENS - 1, TOKENS - 1), -torch.inf).triu(1)[None, None]
    further = layer(mtp.eh_proj(both), attention_mask=mask, position_embeddings=rotation)
    total = cross_entropy(model.lm_head(mtp.norm(further)).mT, targets[:, 1:], reduction="sum")
    (loss + 0.4 * total / targets.numel()).backward()
    (step,) = events("run", "step")
    expected = (loss.item(), total.item() / targets.numel())
    assert (step["loss"], step["mtp_loss"]) == pytest.approx(expected, rel=2e-5)
    for name, parameter in [*model.named_parameters(), *mtp.named_parameters("mtp")]:
        assert_near(our_gradient(model, name, parameter), parameter.grad, 2e-4)
    assert load_eager(export("run")).num_parameters() == model.num_parameters()
    plain = ["--run.init_from=run", "--model.mtp_loss_weight=0", "--run.init_strict=false"]
    train(*plain, run="tuned", steps=1)
    assert "mtp_loss" not in events("tuned", "step")[0]


def test_one_expert_gets_every_token_and_the_others_none():
    source = save_model(Path("source"), "olmoe", num_experts_per_tok=1)
    weights = load_file(source / "model.safetensors")
    # One channel of the stream is large and positive in every token, and only one expert likes it.
    weights["model.embed_tokens.weight"][:, 0] = 30
    for layer in range(2):
        weights[f"model.layers.{layer}.post_attention_layernorm.weight"][0] = 1
        weights[f"model.layers.{layer}.mlp.gate.weight"][:, 0] = torch.eye(6)[2 + layer] * 0.7
    save_file(weights, source / "model.safetensors")
    train_beside(load_eager(source), steps=3)
    assert [event["max_expert_load"] for event in events("run", "step")] == [6] * 3


@pytest.mark.parametrize("family", ["mixtral", "qwen3.5-moe"])
def test_experts_are_read_stacked_or_apart(family):
    source = save_model(Path("source"), family)
    expected = json_from("eval", source, *EVALUATION)
    before = load_file(source / "model.safetensors")
    save_file(load_eager(source).state_dict(), source / "stacked.safetensors")
    (source / "stacked.safetensors").replace(source / "model.safetensors")
    assert load_file(source / "model.safetensors").keys() != before.keys()
    found = json_from("eval", source, *EVALUATION)
    assert (found["loss"], found["aux_loss"]) == (expected["loss"], expected["aux_loss"])


def test_a_missing_expert_is_refused_by_name():
    source = save_model(Path("source"), "olmoe")
    weights = load_file(source / "model.safetensors")
    del weights[name := "model.layers.1.mlp.experts.4.up_proj.weight"]
    save_file(weights, source / "model.safetensors")
    assert f"{name} is missing" in refusal("eval", source, *EVALUATION)


def test_a_new_model_is_exported_as_a_mixtral():
    train(*NEW_MODEL, "--model.vocab_size=256", f"--data.sequence_length={TOKENS}", *EVALUATION[:1])
    model = load_eager(export("run"))
    tokens = torch.tensor([[*TEXT[:60].encode()]])
    Path("short.txt").write_text(TEXT[:60])
    ours = json_from("eval", "run", "--data.eval=short.txt", "--precision.dtype=fp32")
    assert model.config.model_type == "mixtral"
    assert ours["targets"] == 59
    assert ours["loss"] == pytest.approx(model(tokens, labels=tokens).loss.item(), rel=2e-5)


@pytest.mark.parametrize(
    ("option", "layer"), [("targets=*", "gate"), ("experts=true", "experts.gate_proj")]
)
def test_adapters_of_routers_and_experts_are_merged_and_not_written_for_peft(option, layer):
    source = save_model(Path("source"), "olmoe")
    train("--run.init_from=source", *EVALUATION, f"--transform.lora.{option}", steps=4)
    said = refusal("ckpt", "convert", "run", "out", "--to=hf", "--layout=peft")
    assert f"layers.0.mlp.{layer} was trained" in said
    out = export("run", "--merge-lora")
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=2e-5)
    assert json_from("eval", out, *EVALUATION)["loss"] == ours
    name = f"model.layers.0.mlp.{layer.replace('.', '.1.')}.weight"
    before, after = (load_file(folder / "model.safetensors")[name] for folder in (source, out))
    assert 0 < torch.linalg.matrix_rank(after - before, rtol=1e-3) <= 8
