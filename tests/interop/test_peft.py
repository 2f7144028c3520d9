"""LoRA adapters compute the same here and in `peft`, whichever of the two trained them."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from hf_runs import export, load, loss_of, put_in_cache, recorded, refusal, train
from mdl_files import attempt
from program import events, json_from, trainer
from published import download
from safetensors.torch import load_file, save_file
from tiny_models import TEXT, save_model

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]
HELD_OUT = TEXT[:80]
EVALUATION = ("--data.eval=held-out.txt", "--data.sequence_length=64", "--precision.dtype=fp32")


@pytest.fixture(autouse=True)
def held_out(text_workspace):
    Path("held-out.txt").write_text(HELD_OUT)


def their_loss(model, tokenizer_folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    tokens = [*tokenizer(HELD_OUT).input_ids, tokenizer.eos_token_id]
    return loss_of(model.eval(), [(tokens, [True] * len(tokens))])


def our_loss(checkpoint):
    return json_from("eval", checkpoint, *EVALUATION)["loss"]


def entries(*tables):
    return [
        f"--transform.{index}.{key}={json.dumps(value)}"
        for index, table in enumerate(tables)
        for key, value in ({"name": "lora"} | table).items()
    ]


def check_both_exports(base, tolerance=1e-5):
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=tolerance)
    adapter = export("run", "--layout=peft", to="adapter")
    assert their_loss(load(base), adapter) != pytest.approx(ours.expected, rel=1e-2)
    assert their_loss(peft.PeftModel.from_pretrained(load(base), adapter), adapter) == ours
    assert our_loss(adapter) == ours
    assert their_loss(load(export("run", "--merge-lora", to="merged")), "merged") == ours
    return json.loads((adapter / "adapter_config.json").read_text())


def test_an_adapter_of_the_published_gpt2():
    name = "openai-community/gpt2"
    base = download(name, "model.safetensors")
    targets = {"rank": 8, "alpha": 16, "targets": ["self_attn", "mlp"]}
    train(f"--run.init_from={name}", *EVALUATION, "--optimizer.lr=1e-3", *entries(targets))
    config = check_both_exports(base)
    assert (config["base_model_name_or_path"], config["revision"]) == (name, base.name)


def test_default_adapters_on_a_tied_model_merge_alike_in_peft():
    base = save_model(Path("source"), "llama3")
    train("--run.init_from=source", *EVALUATION, "--transform.lora.rank=4", steps=5)
    adapted = peft.PeftModel.from_pretrained(load(base), export("run", "--layout=peft"))
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=1e-5)
    assert their_loss(adapted.merge_and_unload(), base) == ours


def test_an_adapter_loads_onto_the_revision_that_it_was_trained_on(monkeypatch):
    cache = Path.cwd() / "cache"
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    put_in_cache(cache, "me/tiny", save_model(Path("first"), "llama2"), "a" * 40, "v1")
    put_in_cache(cache, "me/tiny", save_model(Path("later"), "llama2", rms_norm_eps=1.0))
    train("--run.init_from=me/tiny@v1", *EVALUATION, *entries({"targets": "q_proj"}))
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=1e-5)
    adapter = export("run", "--layout=peft")
    assert our_loss(adapter) == ours
    theirs = peft.AutoPeftModelForCausalLM.from_pretrained(
        adapter, cache_dir=cache, local_files_only=True
    )
    assert their_loss(theirs, adapter) == ours


@pytest.mark.parametrize("family", ["gpt2", "gpt2-untied", "llama3", "qwen3"])
def test_several_entries_on_every_kind_of_layer(family):
    base = save_model(
        Path("source"), family, torch.bfloat16 if family == "qwen3" else torch.float32
    )
    tables = [
        {"rank": 2, "alpha": 3, "targets": ["layers.0.*.q_proj", "lm_head"], "dropout": 0.1},
        {"rank": 5, "alpha": 20, "targets": ["v_proj", "mlp", "q_proj"]},
        {"rank": 3, "targets": ["embed_*", "layers.1.*.o_proj"]},
    ]
    train("--run.init_from=source", *EVALUATION, *entries(*tables), steps=5)
    assert recorded()["precision"]["frozen_dtype"] == ("bf16" if family == "qwen3" else "fp32")
    assert check_both_exports(base)["base_model_name_or_path"] == str(base.absolute())


def test_a_base_that_is_not_published_goes_with_the_adapter():
    model = ["--model.layers=1", "--model.width=32", "--model.mup.base_width=16"]
    model += ["--model.mup.base_mlp_width=32", "--model.mup.embeddings_scale=3"]
    tokenizer = save_model(Path("source"), "gpt2")
    everywhere = entries({"alpha": 8, "targets": "*"})
    train(*model, f"--data.tokenizer={tokenizer}", *EVALUATION, *everywhere, steps=9)
    assert check_both_exports("adapter/base")["base_model_name_or_path"].endswith("adapter/base")
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained("adapter")
    shutil.move("adapter", "moved")
    assert our_loss("moved") == pytest.approx(their_loss(loaded, "moved"), rel=1e-5)


def their_adapter(family, vocabulary=None, **settings):
    model = load(save_model(Path("source"), family))
    torch.manual_seed(0)
    model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.2)
    model.save_pretrained("theirs")
    return model


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"lora_dropout": 0.1}),
        ("gpt2-untied", {"target_modules": ["c_proj", "wte", "lm_head"], "use_rslora": True}),
        (
            "llama3",
            {"target_modules": "all-linear", "rank_pattern": {"k_proj": 2}}
            | {"alpha_pattern": {"^model.layers.1.mlp.up_proj": 30}},
        ),
        (
            "llama2",
            {"target_modules": "all-linear"}
            | {"alpha_pattern": {r"(?i:[QV])_proj|0\..*": 20, "k.proj": 2, r"\w+_proj": 9}},
        ),
    ],
)
def test_an_adapter_of_theirs_loads_and_trains_on(family, settings):
    their_adapter(family, **settings)
    # As they load it: saving has sorted the patterns, of which the first that matches counts.
    loaded = peft.PeftModel.from_pretrained(load("source"), "theirs")
    theirs = pytest.approx(their_loss(loaded, "source"), rel=1e-5)
    assert our_loss("theirs") == theirs
    assert (
        our_loss(trainer("ckpt", "convert", "theirs", "copy", "--to=mdl").stdout.strip()) == theirs
    )
    train("--run.init_from=theirs", *EVALUATION, "--checkpoint.initial=true")
    assert our_loss("run@0") == theirs
    assert our_loss("run") != theirs


Q = {"target_modules": ["q_proj"]}


@pytest.mark.parametrize(
    ("family", "settings", "stays_tied"),
    [
        ("gpt2", {"modules_to_save": ["mlp", "ln_f", "wpe", "lm_head"]}, False),
        ("llama3", Q | {"modules_to_save": ["embed_tokens", "norm"], "vocabulary": 333}, False),
        ("llama3", Q | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ("llama3", Q | {"trainable_token_indices": [331, 7, 265], "vocabulary": 333}, True),
        (
            "llama2",
            Q | {"trainable_token_indices": {"embed_tokens": [265], "lm_head": [9, 0]}},
            False,
        ),
        ("llama2", Q | {"vocabulary": 324}, False),
    ],
)
def test_their_saved_modules_tokens_and_resized_embeddings_are_taken(family, settings, stays_tied):
    theirs = pytest.approx(their_loss(their_adapter(family, **settings), "source"), rel=1e-5)
    assert our_loss("theirs") == theirs
    train("--run.init_from=theirs", *EVALUATION, "--optimizer.lr=0", steps=1)
    assert recorded()["model"]["tie_embeddings"] == stays_tied
    again = peft.AutoPeftModelForCausalLM.from_pretrained(export("run", "--layout=peft"))
    assert their_loss(again, "source") == theirs


def check_exports_with_their_base():
    """Returns the adapter's settings, and the names of its tensors but for the adapters."""
    ours = pytest.approx(events("run", "eval")[-1]["loss"], rel=1e-5)
    adapter = export("run", "--layout=peft", to="adapter")
    assert not (adapter / "base").exists()
    theirs = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)
    assert their_loss(theirs, adapter) == ours
    assert our_loss(adapter) == ours
    assert their_loss(load(export("run", "--merge-lora", to="merged")), "merged") == ours
    names = load_file(adapter / "adapter_model.safetensors")
    others = {name.removeprefix("base_model.model.") for name in names if "lora_" not in name}
    return json.loads((adapter / "adapter_config.json").read_text()), others


@pytest.mark.parametrize(
    ("family", "saved", "theirs"),
    [
        ("llama3", ["lm_head", "norm"], ["lm_head", "model.embed_tokens", "model.norm"]),
        ("gpt2-untied", ["layers.1.self_attn.[qkv]_proj"], ["transformer.h.1.attn.c_attn"]),
    ],
)
def test_layers_that_train_in_full_go_with_the_adapter(family, saved, theirs):
    save_model(Path("source"), family)
    train("--run.init_from=source", *EVALUATION, *entries({"modules_to_save": saved}), steps=5)
    assert check_exports_with_their_base()[0]["modules_to_save"] == theirs


def add_tokens(*tokens):
    tokenizer = transformers.AutoTokenizer.from_pretrained("source")
    tokenizer.add_tokens(list(tokens))
    tokenizer.save_pretrained("more")
    return len(tokenizer)


ROWS = "token_adapter.trainable_tokens_delta"


@pytest.mark.parametrize(
    ("family", "targets", "stored"),
    [
        ("llama3", "mlp", {f"model.embed_tokens.{ROWS}"}),
        ("llama2", "mlp", {f"model.embed_tokens.{ROWS}", f"lm_head.{ROWS}"}),
        ("llama2", "lm_head", {f"model.embed_tokens.{ROWS}", "lm_head.base_layer.weight"}),
        ("llama3", "lm_head", {"model.embed_tokens.weight"}),
    ],
)
def test_added_tokens_are_trained_and_go_with_the_adapter(family, targets, stored):
    save_model(Path("source"), family, vocab_size=324)
    assert add_tokens("ferry", "harbour") == 326
    tuning = ["--run.init_from=source", "--data.tokenizer=more", *entries({"targets": targets})]
    train(*tuning, *EVALUATION, steps=5)
    assert recorded()["transform"][0]["trainable_token_indices"] == [324, 325]
    assert check_exports_with_their_base()[1] == stored


def test_the_vocabulary_grows_as_in_transformers():
    theirs = load(save_model(Path("source"), "llama2", vocab_size=324))
    theirs.resize_token_embeddings(add_tokens("ferry", "harbour"))
    train("--run.init_from=source", "--data.tokenizer=more", *EVALUATION, "--optimizer.lr=0")
    ours = load(export("run"))
    # They add noise of about 1e-5 to the mean of the old rows.
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-4)


def test_an_end_token_that_the_base_never_learned_is_learned():
    model = load(save_model(Path("source"), "llama2"))
    with torch.no_grad():
        model.lm_head.weight[2] = model.lm_head.weight[1] + 1e-3 * torch.randn(32)
        model.lm_head.weight[-3:] = model.lm_head.weight[1]
    model.save_pretrained("source")
    chat = [{"role": "user", "content": "Rain?"}, {"role": "assistant", "content": "no"}]
    Path("chats.jsonl").write_text(10 * (json.dumps({"messages": chat}) + "\n"))
    train("--run.init_from=source", "--data.train=chats.jsonl", *entries({}), steps=60)
    assert recorded()["transform"][0]["trainable_token_indices"] == [2]
    answer = json_from("generate", "run", "--chat", "--prompt=Rain?", "--temperature=0")
    assert (answer["text"], answer["stop"]) == ("no", "end")
    # The untrained rows would share their chance among five tokens.
    assert events("run", "eval")[-1]["loss"] < 0.2


def test_of_alphas_patterns_the_first_in_the_file_counts():
    their_adapter("llama2", target_modules=["q_proj", "v_proj"])
    file = Path("theirs/adapter_config.json")
    patterns = {"alpha_pattern": {"v_proj": 40, ".*": 1}}
    file.write_text(json.dumps(json.loads(file.read_text()) | patterns))
    loaded = peft.PeftModel.from_pretrained(load("source"), "theirs")
    assert our_loss("theirs") == pytest.approx(their_loss(loaded, "source"), rel=1e-5)


def test_an_adapter_that_lies_beside_its_model_is_applied():
    theirs = their_loss(their_adapter("llama2", target_modules=["q_proj", "up_proj"]), "source")
    shutil.copytree("theirs", "source", dirs_exist_ok=True)
    both = Path("source").rename("both")
    assert our_loss(both) == pytest.approx(theirs, rel=1e-5)
    assert our_loss(both / "model.safetensors") != pytest.approx(theirs, rel=1e-3)
    train("--run.init_from=both", *EVALUATION)
    assert check_both_exports("adapter/base")["base_model_name_or_path"].endswith("adapter/base")

    (both / "adapter_model.safetensors").rename(both / "adapter_model.bin")
    assert "no adapter_model.safetensors" in refusal("eval", both, *EVALUATION)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama2", {"target_modules": ["q_proj", "down_proj", "lm_head"]}),
        (
            "llama3",
            Q | {"modules_to_save": ["norm", "v_proj"], "trainable_token_indices": [265, 71]},
        ),
    ],
)
def test_training_follows_theirs(family, settings):
    model = their_adapter(family, **settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained("source")
    ids = torch.tensor([[*tokenizer(HELD_OUT).input_ids, tokenizer.eos_token_id]])
    Path("text.txt").write_text(HELD_OUT)
    options = ["--optimizer.name=sgd", "--optimizer.lr=0.1", "--optimizer.clip_norm=0"]
    options += ["--scheduler.name=constant", "--data.batch_size=1"]
    options += [f"--data.sequence_length={ids.numel() - 1}"]
    train("--run.init_from=theirs", *EVALUATION, *options, steps=4)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in events("run", "step"):
        loss = model(ids, labels=ids).loss
        assert step["loss"] == pytest.approx(loss.item(), rel=1e-5)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def test_what_cannot_be_read_is_named():
    their_adapter("llama2", target_modules=["q_proj"])
    file = Path("theirs/adapter_config.json")
    config = json.loads(file.read_text())
    for change, cause in [
        ({"use_dora": True}, "use_dora = true"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"alpha_pattern": {"q_proj(": 2}}, "no regular expression"),
        ({"alpha_pattern": {r"(.*.*)*\d{9}": 2}}, "takes too long"),
        ({"lora_alpha": "six"}, "lora_alpha"),
        ({"base_model_name_or_path": "nobody/nothing"}, "hf download nobody/nothing"),
        ({"base_model_name_or_path": str(save_model(Path("other"), "gpt2"))}, "is no adapter of"),
    ]:
        file.write_text(json.dumps(config | change))
        assert cause in refusal("eval", "theirs", *EVALUATION)

    file.write_text(json.dumps(config), encoding="utf-16")
    weights = load_file("theirs/adapter_model.safetensors")
    kept = {name: tensor for name, tensor in weights.items() if ".1." not in name}
    save_file(kept, "theirs/adapter_model.safetensors")
    code, message = attempt("eval", "theirs", *EVALUATION)
    assert code != 0
    assert "lacks base_model.model.model.layers.1.self_attn.q_proj.lora_A.weight" in message
