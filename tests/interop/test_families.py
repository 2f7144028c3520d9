"""Each family of models computes, trains, generates and is stored as in `transformers`."""

import json
import shutil
import tomllib
from pathlib import Path

import peft
import pytest
import torch
import transformers
from hf_runs import export, load, loss_of, refusal, train
from mdl_files import WITNESS
from program import events, json_from, trainer
from published import download
from safetensors.torch import load_file, save_file
from tiny_models import DEEPSEEK, LATER_FAMILIES, MIXTURES, TEXT, config_of, save_model, save_random
from witnessed_runs import TOKENS, assert_near, load_eager, train_beside

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]
EVALUATION = ("--data.eval=held-out.txt", "--data.sequence_length=64", "--precision.dtype=fp32")


def greedy(model, tokenizer, prompt, count):
    """From whole passes, since LongRoPE makes a KV cache stale."""
    ids = tokenizer(prompt).input_ids
    for _ in range(count):
        with torch.no_grad():
            logits = model(torch.tensor([ids]), use_cache=False).logits
        ids.append(logits[0, -1, : len(tokenizer)].argmax().item())
    return ids[-count:]


def tokenizer_in(folder):
    return transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")


def generated(checkpoint, prompt, count, *options):
    flags = [f"--tokens={count}", "--temperature=0", "--precision.dtype=fp32", "--ignore-end"]
    return json_from("generate", checkpoint, f"--prompt={prompt}", *flags, *options)["ids"]


def validation_loss(model, folder):
    tokens = [*tokenizer_in(folder)(Path("held-out.txt").read_text()).input_ids, 0]
    return loss_of(model.eval(), [(tokens, [True] * len(tokens))])


@pytest.fixture(autouse=True)
def held_out(text_workspace):
    Path("held-out.txt").write_text(TEXT[:80])


@pytest.mark.parametrize("family", LATER_FAMILIES)
def test_logits_gradients_ten_losses_the_export_and_greedy_text(family):
    source = save_model(Path("source"), family)
    model = load_eager(source)
    tokens = train_beside(model)

    exported = load_eager(export("run"))
    assert type(exported) is type(model)
    with torch.no_grad():
        assert_near(*(one(tokens, use_cache=False).logits for one in (exported, model)), 2e-4)
    prompt = "The ferry left the harbour at"
    assert generated("run", prompt, 30, WITNESS) == greedy(
        exported, tokenizer_in(source), prompt, 30
    )


@pytest.mark.parametrize(
    "family", ["gemma3", "phi4-mini", "granite4", "qwen3.5", *MIXTURES, *DEEPSEEK]
)
def test_a_family_is_found_again_without_the_model_that_it_came_from(family):
    source = save_model(Path("source"), family)
    before = load_eager(source)
    for file in source.glob("tokenizer*"):
        file.unlink()
    trainer("ckpt", "convert", source, "ours", "--to=orbax")
    shutil.rmtree(source)
    after = load_eager(export("ours"))
    assert type(after) is type(before)
    tokens = torch.arange(TOKENS)[None]
    with torch.no_grad():
        assert_near(*(one(tokens, use_cache=False).logits for one in (after, before)), 1e-6)


@pytest.mark.parametrize(
    "family",
    [
        "gemma2",
        "phi3",
        "olmo3",
        "granite4",
        "qwen3.5",
        "mixtral",
        "qwen3.5-moe",
        "deepseek-v3",
        "gpt-oss",
    ],
)
def test_adapters_go_to_peft_and_come_from_it(family):
    source = save_model(Path("source"), family)
    train("--run.init_from=source", *EVALUATION, "--transform.lora.rank=2", steps=4)
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=2e-5)
    assert validation_loss(load_eager(source), source) != pytest.approx(ours.expected, rel=1e-3)
    adapted = peft.PeftModel.from_pretrained(load_eager(source), export("run", "--layout=peft"))
    assert validation_loss(adapted, source) == ours
    assert validation_loss(load_eager(export("run", "--merge-lora", to="merged")), source) == ours

    torch.manual_seed(0)
    settings = peft.LoraConfig(r=3, target_modules="all-linear", init_lora_weights=False)
    theirs = peft.get_peft_model(load_eager(source.absolute()), settings)
    theirs.save_pretrained("theirs")
    expected = validation_loss(theirs, source)
    assert json_from("eval", "theirs", *EVALUATION)["loss"] == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("family", ["gemma2", "phi4-mini", "ministral3", "qwen3.5"])
@pytest.mark.parametrize("batching", ["padding_free=true", "padding_free=false", "packing=true"])
def test_each_document_is_computed_as_if_it_were_alone(family, batching):
    """Some are shorter than the window and LongRoPE's original length, and all begin alike."""
    source = save_model(Path("source"), family)
    prompt, tokenizer = "The ferry", tokenizer_in(source)
    texts = [TEXT[:length] for length in (14, 120, 30, 21, 70, 12, 100)]
    records = [{"prompt": prompt, "completion": text.removeprefix(prompt)} for text in texts]
    Path("texts.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    skipped = len(tokenizer(prompt).input_ids)
    documents = [[*tokenizer(text).input_ids, 0] for text in texts]
    rows = [(ids, [place >= skipped for place in range(len(ids))]) for ids in documents]
    expected = loss_of(load_eager(source), rows)
    job = ["--data.eval=texts.jsonl", "--data.sequence_length=96", "--precision.dtype=fp32"]
    job += [f"--data.{batching}"]
    assert json_from("eval", source, *job)["loss"] == pytest.approx(expected, rel=2e-5)


def test_a_chat_that_goes_back_does_not_reuse_the_recurrent_state():
    source = save_model(Path("source"), "qwen3.5", max_position_embeddings=256)
    flags = ["--system=Be brief.", "--tokens=8", "--temperature=0", "--precision.dtype=fp32"]
    said = trainer("chat", source, *flags, "--json", input="Who?\n/clear\nWhy?\n/clear\nWho?")
    first, _, again = map(json.loads, said.stdout.removesuffix("\n").split("\n"))
    assert (again["ids"], again["cached_tokens"]) == (first["ids"], 0)


VISION = {"hidden_size": 16, "intermediate_size": 16}
TOWER = VISION | {
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}
MULTIMODAL = {
    "gemma3": ("gemma3", {"vision_config": TOWER, "mm_tokens_per_image": 4}),
    "mistral3": (
        "ministral3",
        {"vision_config": TOWER | {"head_dim": 8}, "tie_word_embeddings": False},
    ),
    "qwen3_5": (
        "qwen3.5",
        {"vision_config": VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}},
    ),
    "qwen3_5_moe": (
        "qwen3.5-moe",
        {"vision_config": VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}},
    ),
}
WHOLE = transformers.AutoModelForImageTextToText


def save_multimodal(model_type):
    family, fields = MULTIMODAL[model_type]
    text = config_of(family).to_dict()
    config = transformers.AutoConfig.for_model(model_type, text_config=text, **dict(fields))
    source = save_random(WHOLE.from_config(config), Path("source"))
    (source / "preprocessor_config.json").write_text('{"size": 8}')
    return source


@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_the_rest_of_a_multimodal_model_is_carried_through_two_runs(model_type):
    source = save_multimodal(model_type)
    train("--run.init_from=source", *EVALUATION, run="first")
    train("--run.init_from=first", *EVALUATION)
    out = export("run")
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=2e-5)
    assert validation_loss(load_eager(out, WHOLE), source) == ours
    before, after = (load_file(folder / "model.safetensors") for folder in (source, out))
    is_same = {name: torch.equal(before[name], after[name]) for name in before | after}
    assert {name for name, same in is_same.items() if not same} == {
        name for name in before if "language_model" in name or "lm_head" in name
    }
    assert any(is_same.values())
    assert (out / "preprocessor_config.json").read_text() == '{"size": 8}'

    train("--run.init_from=source", *EVALUATION, "--transform.lora.rank=2", run="lora", steps=4)
    ours = pytest.approx(events("lora", "eval")[-1]["loss"], rel=2e-5)
    adapter = export("lora", "--layout=peft", to="adapter")
    if model_type == "mistral3":  # It is no causal language model to `transformers`.
        adapted = peft.PeftModel.from_pretrained(load_eager(source, WHOLE), adapter)
    else:
        adapted = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)
    assert validation_loss(adapted, source) == ours
    assert json_from("eval", adapter, *EVALUATION)["loss"] == ours


def test_an_adapter_may_cover_the_vision_tower_unless_it_has_trained_that():
    source = save_multimodal("gemma3").absolute()
    settings = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(load_eager(source, WHOLE), settings)
    adapted.save_pretrained("trained")
    assert "outside the language model" in refusal("eval", "trained", *EVALUATION)
    for name, parameter in adapted.named_parameters():
        if "vision_tower" in name and "lora_B" in name:
            parameter.data.zero_()
    adapted.save_pretrained("idle")
    expected = pytest.approx(validation_loss(adapted, source), rel=2e-5)
    assert json_from("eval", "idle", *EVALUATION)["loss"] == expected


def test_an_olmo_3_of_version_4_has_no_scaling_in_its_windows():
    source = save_model(Path("source"), "olmo3")
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"transformers_version": "4.57.1"}))
    model = load_eager(source)
    unscaled = config_of("olmo3", rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    rotary = type(model.model.rotary_emb)(unscaled)

    def rotate_plainly(_, inputs, named):
        return inputs, named | {"position_embeddings": rotary(inputs[0], named["position_ids"])}

    for layer in model.model.layers[:3]:
        layer.register_forward_pre_hook(rotate_plainly, with_kwargs=True)
    expected = pytest.approx(validation_loss(model, source), rel=2e-5)
    assert validation_loss(load_eager(source), source) != expected
    for folder in (source, export(source)):
        assert json_from("eval", folder, *EVALUATION)["loss"] == expected


def test_gemma_3_as_it_was_published_and_once_it_is_gone():
    source = save_multimodal("gemma3")
    expected = validation_loss(load_eager(source, WHOLE), source)

    def published(name):
        head, _, rest = name.partition("language_model.")
        return "language_model.model." + rest.removeprefix("model.") if rest else head

    weights = load_file(source / "model.safetensors")
    save_file({published(name): one for name, one in weights.items()}, source / "model.safetensors")
    assert json_from("eval", source, *EVALUATION)["loss"] == pytest.approx(expected, rel=2e-5)
    train("--run.init_from=source", *EVALUATION)
    assert load_file(export("run") / "model.safetensors").keys() == set(map(published, weights))

    shutil.move(source, "elsewhere")
    said = trainer("ckpt", "convert", "run", "alone", "--to=hf").stderr
    assert "only the language model is exported" in said
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=2e-5)
    assert validation_loss(load_eager("alone"), "alone") == ours


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("gemma3", "use_bidirectional_attention", True),
        ("gemma2", "attention_bias", True),
        ("granite4", "num_local_experts", 4),
        ("granite4", "layer_types", ["mamba", "attention"]),
        ("olmo3", "layer_types", ["chunked_attention"] * 4),
        ("mixtral", "router_jitter_noise", 0.01),
        ("mixtral", "num_experts_per_tok", 6),
        ("deepseek-v3", "scoring_func", "softmax"),
        ("gpt-oss", "swiglu_limit", 5),
        ("olmoe", "quantization_config", {"quant_method": "mxfp4"}),
        ("olmoe", "clip_qkv", 8),
        ("qwen3-moe", "mlp_only_layers", "0"),
        ("smollm3", "no_rope_layers", [1, 0]),
        ("olmo2", "partial_rotary_factor", 0.5),
        ("qwen3.5", "rope_scaling", {"rope_type": "dynamic", "factor": 2}),
        ("phi3", "rope_scaling", {"type": "longrope", "short_factor": [1], "long_factor": [1]}),
    ],
)
def test_a_key_that_we_lack_is_refused_by_name(family, key, value):
    fields = json.loads(config_of(family).to_json_string(use_diff=False))
    Path("source").mkdir()
    Path("source/config.json").write_text(json.dumps(fields | {key: value}))
    assert f"config.json has {key}" in refusal(
        "check", "--memory", "--optimizer.lr=1", "--run.init_from=source"
    )


@pytest.mark.parametrize("family", LATER_FAMILIES)
def test_absent_keys_have_the_defaults_of_transformers(family):
    """A config.json of almost nothing, and the same with all that `transformers` fills in."""
    model_type, _ = LATER_FAMILIES[family]
    least = (
        {"num_local_experts": 0, "layer_types": ["attention"] * 32} if family == "granite4" else {}
    )
    whole = json.loads(transformers.AutoConfig.for_model(model_type, **least).to_json_string(False))
    found = []
    for name, config in {"least": least | {"model_type": model_type}, "whole": whole}.items():
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps(config))
        printed = trainer("config", f"--run.init_from={name}", "--optimizer.lr=1").stdout
        found.append(tomllib.loads(printed)["model"])
    assert found[0] == found[1]


def test_the_published_granite_4():
    name = "ibm-granite/granite-4.0-350m"
    folder = download(name, "model.safetensors")
    model, tokenizer = load(folder), tokenizer_in(folder)
    prompt = "The ferry left the"
    assert generated(name, prompt, 6) == greedy(model, tokenizer, prompt, 6)
    tokens = [*tokenizer(TEXT[:80]).input_ids, model.config.eos_token_id]
    expected = loss_of(model, [(tokens, [True] * len(tokens))])
    assert json_from("eval", name, *EVALUATION)["loss"] == pytest.approx(expected, rel=1e-4)

    # Its settings name GPT-2's tokenizer, which would split these otherwise.
    chat = [
        {"role": "user", "content": "In 2024?\n\nf(x):\n"},
        {"role": "assistant", "content": "1"},
    ]
    Path("chat.jsonl").write_text(json.dumps({"messages": chat}))
    job = [f"--data.tokenizer={name}", "--data.train=chat.jsonl", "--data.batch_size=1"]
    job += ["--data.eval_fraction=0"]
    ids = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(chat).input_ids
    assert json_from("data", "show", *job)[0]["tokens"][: len(ids) - 2] == ids[:-2]
