"""NF4 and QLoRA are those of `bitsandbytes` and `peft`, whose quantized models are read."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from bitsandbytes import functional
from hf_runs import export, recorded, refusal, train
from program import events, json_from, trainer
from safetensors.torch import load_file, save_file
from tiny_models import save_model
from witnessed_runs import PLAIN_SGD, RATE, TOKENS, WITNESSED, witnessed

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
QLORA = ("--run.init_from=source", "--precision.frozen_dtype=nf4")


@pytest.fixture
def source(text_workspace):
    """In bf16, as published models are. Its rows are whole blocks."""
    sizes = {"hidden_size": 64, "intermediate_size": 192}
    return save_model(Path("source").absolute(), "llama2", torch.bfloat16, **sizes)


def quantized(folder, **settings):
    config = transformers.BitsAndBytesConfig(bnb_4bit_compute_dtype=torch.float32, **settings)
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, dtype=torch.float32, device_map="cpu"
    )


def test_the_values_are_theirs_bit_for_bit_and_an_export_says_so(source):
    train(*QLORA, "--transform.lora.rank=2", "--optimizer.lr=0", steps=1)
    said = trainer("ckpt", "convert", "run", "out", "--to=hf", "--merge-lora").stderr
    assert "are in nf4" in said and "not those of the model before" in said
    ours = load_file("out/model.safetensors")
    for name, weight in load_file(source / "model.safetensors").items():
        expected = weight.float()
        if "_proj" in name:
            expected = functional.dequantize_4bit(
                *functional.quantize_4bit(expected, quant_type="nf4")
            )
            assert not torch.equal(expected, weight.float())
        assert torch.equal(ours[name], expected), name


def test_ten_steps_follow_peft_and_the_adapter_loads_there(source):
    torch.manual_seed(0)
    model = peft.get_peft_model(
        quantized(source, **NF4), peft.LoraConfig(r=4, target_modules="all-linear")
    ).train()
    model.save_pretrained("start")
    job = [
        "--run.init_from=start",
        "--precision.frozen_dtype=nf4",
        f"--data.sequence_length={TOKENS}",
    ]
    train(*WITNESSED, *PLAIN_SGD, *job, "--optimizer.clip_norm=0", steps=10)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    assert len(events("run", "step")) == 10
    for event in events("run", "step"):
        tokens = witnessed(event["step"], "tokens", torch.int64).view(2, TOKENS)
        targets = witnessed(event["step"], "targets", torch.int64)
        loss = torch.nn.functional.cross_entropy(model(tokens).logits.flatten(0, 1), targets)
        assert event["loss"] == pytest.approx(loss.item(), rel=2e-5)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    said = trainer("ckpt", "convert", "run", "adapter", "--to=hf", "--layout=peft").stderr
    assert "loaded in that format too" in said
    ours = peft.PeftModel.from_pretrained(quantized(source, **NF4), "adapter").train()
    logits = model(tokens).logits
    assert torch.allclose(ours(tokens).logits, logits, atol=1e-3)
    with ours.disable_adapter():
        assert not torch.allclose(ours(tokens).logits, logits, atol=1e-2)


def save_quantized(source, **settings):
    """Returns the values that `bitsandbytes` computes with."""
    model = quantized(source, **settings)
    model.save_pretrained("quantized")
    for file in source.glob("tokenizer*"):
        shutil.copy(file, "quantized")
    expected = {}
    for name, weight in model.named_parameters():
        if weight.dtype == torch.uint8:
            expected[name] = functional.dequantize_4bit(weight.data, weight.quant_state)
        elif weight.dtype == torch.int8:
            expected[name] = functional.int8_vectorwise_dequant(weight.data, weight.SCB)
    assert len(expected) == 14
    return expected


@pytest.mark.parametrize("double", [False, True], ids=["single", "double"])
def test_their_nf4_model_trains_with_its_own_codes(source, double):
    expected = save_quantized(source, **NF4, bnb_4bit_use_double_quant=double)
    train("--run.init_from=quantized", "--transform.lora.rank=2", "--optimizer.lr=0", steps=1)
    assert recorded()["precision"]["frozen_dtype"] == "nf4"
    ours = load_file(export("run", "--merge-lora") / "model.safetensors")
    assert [name for name, weight in expected.items() if not torch.equal(ours[name], weight)] == []
    assert (
        len(json_from("generate", "quantized", "--prompt=The", "--tokens=3", "--ignore-end")["ids"])
        == 3
    )


@pytest.mark.parametrize(
    "settings", [{"load_in_4bit": True}, {"load_in_8bit": True}], ids=["fp4", "int8"]
)
def test_their_other_formats_are_read_into_bf16(source, settings):
    expected = save_quantized(source, **settings)
    ours = load_file(export("quantized", "--dtype=bf16") / "model.safetensors")
    assert [
        name for name, weight in expected.items() if not torch.equal(ours[name], weight.bfloat16())
    ] == []


def test_a_quantized_model_with_a_tensor_missing_or_cut_is_refused(source):
    save_quantized(source, **NF4, bnb_4bit_use_double_quant=True)
    file = Path("quantized/model.safetensors")
    whole = {name: tensor.clone() for name, tensor in load_file(file).items()}
    weight = "model.layers.1.mlp.up_proj.weight"
    for part in ("", ".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"):
        name = weight + part
        rest = {key: tensor for key, tensor in whole.items() if key != name}
        for broken in (rest, rest | {name: whole[name].repeat_interleave(2, 0)}):
            save_file(broken, file)
            assert name in refusal("ckpt", "convert", "quantized", "out", "--to=hf")


def test_the_memory_is_planned_from_the_config_alone(source):
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    sizes |= {
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 128256,
    }
    config = (
        json.loads((source / "config.json").read_text()) | sizes | {"max_position_embeddings": 8192}
    )
    Path("large").mkdir()
    Path("large/config.json").write_text(json.dumps(config))
    plan = json_from(
        "check", "--memory", "--run.init_from=large", "--device-memory=12GB", expect=None
    )
    assert plan["settings_that_fit"] == ["--transform.lora.rank=16", "--precision.frozen_dtype=nf4"]
