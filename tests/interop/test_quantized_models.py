"""Weights that are published in fp8 or MXFP4 are read as `transformers` dequantizes them."""

import json
from pathlib import Path

import pytest
import torch
from hf_runs import export, load, refusal
from safetensors.torch import load_file, save_file
from tiny_models import save_model
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]


def store(folder, weights, **fields):
    (folder / "model.safetensors").unlink()  # The loaded tensors are mapped from it.
    save_file(weights, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | fields))


def assert_exported_as(source, expected):
    out = export(source, "--dtype=fp32")
    found = load_file(out / "model.safetensors")
    assert found.keys() == expected.keys()
    assert [name for name in found if not torch.equal(found[name], expected[name].float())] == []
    assert not hasattr(load(out).config, "quantization_config")


def test_fp8_with_a_scale_for_each_block_and_a_layer_that_predicts_further():
    source = save_model(Path("source"), "deepseek-v3")
    expected = load_file(source / "model.safetensors")
    stored = expected | {"model.layers.3.eh_proj.weight": torch.ones(2, 2)}
    torch.manual_seed(0)
    for name in [name for name in expected if "_proj" in name]:
        rows, columns = expected[name].shape
        stored[name] = (expected[name] * 200).to(torch.float8_e4m3fn)
        scales = stored[f"{name}_scale_inv"] = torch.rand(-(-rows // 16), -(-columns // 12)) / 100
        spread = scales.repeat_interleave(16, 0).repeat_interleave(12, 1)[:rows, :columns]
        expected[name] = (stored[name].float() * spread).bfloat16()
    quantization = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [16, 12]}
    store(source, stored, quantization_config=quantization, num_nextn_predict_layers=1)
    assert_exported_as(source, expected)

    store(source, stored, quantization_config=quantization | {"weight_block_size": [128, 128]})
    assert "not quantized as" in refusal("ckpt", "convert", source, "other", "--to=hf")
    del stored[f"{name}_scale_inv"]
    store(source, stored, quantization_config=quantization)
    assert f"{name}_scale_inv is missing" in refusal("ckpt", "convert", source, "other", "--to=hf")


def test_mxfp4():
    source = save_model(Path("source"), "gpt-oss")
    expected = load_file(source / "model.safetensors")
    stored = dict(expected)
    torch.manual_seed(0)
    for name in [name for name in expected if name.endswith("_proj")]:
        experts, inputs, outputs = stored.pop(name).shape
        scales = torch.randint(118, 126, (experts, outputs, inputs // 32), dtype=torch.uint8)
        blocks = torch.randint(256, (*scales.shape, 16), dtype=torch.uint8)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        expected[name] = convert_moe_packed_tensors(blocks, scales)
    store(source, stored, quantization_config={"quant_method": "mxfp4"})
    assert_exported_as(source, expected)
