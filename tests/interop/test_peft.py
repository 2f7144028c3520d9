"""LoRA adapters compute the same here and in `peft`, whichever of the two trained them."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from hf_runs import events, export, load, loss_of, recorded, refusal, train
from mdl_files import attempt, trainer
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
    return json.loads(trainer("eval", checkpoint, *EVALUATION, "--json"))["loss"]


def entries(*tables):
    return [
        f"--transform.{index}.{key}={json.dumps(value)}"
        for index, table in enumerate(tables)
        for key, value in ({"name": "lora"} | table).items()
    ]


def check_both_exports(base, tolerance=1e-5):
    ours = pytest.approx(events("eval")[-1]["loss"], rel=tolerance)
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
    assert check_both_exports(base)["base_model_name_or_path"] == name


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
    train(*model, f"--data.tokenizer={tokenizer}", *EVALUATION, *entries({"alpha": 8}), steps=9)
    assert check_both_exports("adapter/base")["base_model_name_or_path"].endswith("adapter/base")
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained("adapter")
    shutil.move("adapter", "moved")
    assert our_loss("moved") == pytest.approx(their_loss(loaded, "moved"), rel=1e-5)


def their_adapter(family, **settings):
    model = load(save_model(Path("source"), family))
    torch.manual_seed(0)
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
    ],
)
def test_an_adapter_of_theirs_loads_and_trains_on(family, settings):
    theirs = pytest.approx(their_loss(their_adapter(family, **settings), "source"), rel=1e-5)
    assert our_loss("theirs") == theirs
    assert our_loss(trainer("ckpt", "convert", "theirs", "copy", "--to=mdl").strip()) == theirs
    train("--run.init_from=theirs", *EVALUATION, "--checkpoint.initial=true")
    assert our_loss("run@0") == theirs
    assert our_loss("run") != theirs


def test_training_follows_theirs():
    model = their_adapter("llama2", target_modules=["q_proj", "down_proj", "lm_head"])
    tokenizer = transformers.AutoTokenizer.from_pretrained("source")
    ids = torch.tensor([[*tokenizer(HELD_OUT).input_ids, tokenizer.eos_token_id]])
    Path("text.txt").write_text(HELD_OUT)
    options = ["--optimizer.name=sgd", "--optimizer.lr=0.1", "--optimizer.clip_norm=0"]
    options += ["--scheduler.name=constant", "--data.batch_size=1"]
    options += [f"--data.sequence_length={ids.numel() - 1}"]
    train("--run.init_from=theirs", *EVALUATION, *options, steps=4)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in events("step"):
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
