"""The emulation of fp8 gives the gradients of torchao's recipe with one scale for each tensor."""

from pathlib import Path

import pytest
import torch
from hf_runs import train
from program import events
from tiny_models import save_model
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from witnessed_runs import PLAIN_SGD, TOKENS, WITNESSED, load_eager, our_gradient, witnessed

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]


def loss_and_gradient_error(model):
    logits = model(witnessed(1, "tokens", torch.int64).view(2, TOKENS), use_cache=False).logits
    targets = witnessed(1, "targets", torch.int64)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets)
    loss.backward()
    named = list(model.named_parameters())
    ours = torch.cat([our_gradient(model, name, weight) for name, weight in named])
    theirs = torch.cat([weight.grad.flatten() for _, weight in named])
    return loss.item(), ((ours - theirs).norm() / theirs.norm()).item()


def test_fp8_is_torchaos():
    # Phi-3 joins the projections that share a matmul here, and so gives them one scale too.
    source = save_model(Path("source"), "phi3", intermediate_size=48, num_hidden_layers=1)
    job = ["--run.init_from=source", f"--data.sequence_length={TOKENS}", "--backend=reference"]
    train(*WITNESSED, *PLAIN_SGD, *job, "--precision.matmul=fp8", steps=1)

    model = load_eager(source)
    convert_to_float8_training(model.model, config=Float8LinearConfig(emulate=True))
    loss, error = loss_and_gradient_error(model)
    assert events("run", "step")[0]["loss"] == pytest.approx(loss, rel=1e-5)
    assert error < 1e-3
    assert loss_and_gradient_error(load_eager(source))[1] > 5e-2
