"""Compares the steps of a run, as the `witness` transform records them, with `transformers`."""

from pathlib import Path

import pytest
import torch
import transformers
from hf_runs import load, train
from mdl_files import WITNESS
from program import events

TOKENS, RATE = 72, 0.02
WITNESSED = (WITNESS, "--transform.witness.dir=steps", "--data.eval_fraction=0")
PLAIN_SGD = ("--optimizer.name=sgd", f"--optimizer.lr={RATE}", "--scheduler.name=constant")


def load_eager(folder, kind=transformers.AutoModelForCausalLM):
    """PyTorch's fused attention would leave out a soft cap."""
    return load(folder, kind, attn_implementation="eager")


def witnessed(step, name, dtype=torch.float32):
    return torch.frombuffer(bytearray(Path("steps", str(step), name).read_bytes()), dtype=dtype)


def our_experts_gradient(name, parameter, is_gpt_oss):
    stem, last = name.rsplit(".", 1)
    kind = "bias" if last.endswith("_bias") else "weight"
    parts = ["gate_proj", "up_proj"] if last.startswith("gate_up") else ["down_proj"]
    stacks = [witnessed(1, f"gradient:{stem}.{part}.{kind}") for part in parts]
    if not is_gpt_oss:
        return torch.cat([stack.view(len(parameter), -1) for stack in stacks], 1)
    outputs = parameter.shape[-1] // len(parts)
    return torch.stack([stack.view(len(parameter), outputs, -1).mT for stack in stacks], -1)


def our_gradient(model, name, parameter):
    """That of their parameter, whose parts we may hold apart."""
    name = name.removeprefix("model.").replace("mlp.router.", "mlp.gate.")
    name = name.replace(".shared_experts.", ".shared_expert.")
    if ".experts." in name:
        return our_experts_gradient(name, parameter, model.config.model_type == "gpt_oss")
    for theirs, ours in {
        "qkv_proj": ["q_proj", "k_proj", "v_proj"],
        "gate_up_proj": ["gate_proj", "up_proj"],
        "shared_mlp.input_linear": ["mlp.gate_proj", "mlp.up_proj"],
        "shared_mlp.output_linear": ["mlp.down_proj"],
        "in_proj_qkv": ["in_proj_q", "in_proj_k", "in_proj_v"],
        "conv1d": ["conv1d_q", "conv1d_k", "conv1d_v"],
    }.items():
        if theirs in name:
            return torch.cat(
                [witnessed(1, f"gradient:{name.replace(theirs, one)}") for one in ours]
            )
    return witnessed(1, f"gradient:{name}")


def assert_near(ours, theirs, tolerance=5e-5):
    assert (ours.flatten() - theirs.flatten()).abs().max() <= tolerance * theirs.abs().max()


def train_beside(model, *options, steps=10, penalty=lambda tokens, event: 0):
    """Trains `model`, and a run from the folder `source`. Returns the last step's tokens."""
    job = ["--run.init_from=source", f"--data.sequence_length={TOKENS}", "--optimizer.clip_norm=1"]
    train(*WITNESSED, *PLAIN_SGD, *job, *options, steps=steps)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    assert len(events("run", "step")) == steps
    for event in events("run", "step"):
        tokens = witnessed(event["step"], "tokens", torch.int64).view(2, TOKENS)
        logits = model(tokens, use_cache=False).logits
        targets = witnessed(event["step"], "targets", torch.int64)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets)
        optimizer.zero_grad()
        (loss + penalty(tokens, event)).backward()
        assert event["loss"] == pytest.approx(loss.item(), rel=2e-5)
        if event["step"] == 1:
            assert_near(witnessed(1, "logits"), logits)
            for name, parameter in model.named_parameters():
                assert_near(our_gradient(model, name, parameter), parameter.grad, 2e-4)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return tokens
