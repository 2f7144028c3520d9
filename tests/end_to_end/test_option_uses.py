"""A command takes the overrides that affect it, by what their options declare."""

import pytest
from driver import refusal
from program import trainer

TOKENIZE = ["data", "tokenize", "TEXT", "--tokenizer=bytes", "--out=tokens"]
# Each command, where RUN is a finished run and TEXT its data; overrides that it takes; idle ones.
COMMANDS = [
    (
        ["eval", "RUN"],
        ["eval.batches=1", "run.threads=1", "data.detect=name"],
        ["optimizer.lr=1", "eval.every=2", "data.seed=1", "data.shuffle=false"],
    ),
    (
        ["generate", "RUN", "--tokens=1"],
        ["data.tokenizer=bytes", "log.level=error", "precision.frozen_dtype=int8"],
        ["data.packing=true", "eval.batches=1", "precision.master_dtype=bf16"],
    ),
    (TOKENIZE, ["data.format=text"], ["data.tokenizer=bytes", "data.shuffle=false"]),
    (["ckpt", "show", "RUN"], ["checkpoint.read_threads=1"], ["checkpoint.maxtext.rotary=pairs"]),
    (
        ["ckpt", "diff", "RUN", "RUN"],
        ["checkpoint.read_threads=1", "checkpoint.maxtext.rotary=pairs"],
        ["checkpoint.use_ocdbt=false"],
    ),
    (
        ["ckpt", "convert", "RUN", "copy", "--to=orbax"],
        ["checkpoint.use_ocdbt=false"],
        ["checkpoint.keep_best=1", "checkpoint.local_every=1", "model.init_std=1"],
    ),
    (["plugins"], [], ["run.steps=3"]),
]


@pytest.mark.parametrize(("command", "taken", "idle"), COMMANDS)
def test_a_command_refuses_only_idle_overrides(straight, workspace, command, taken, idle):
    paths = {"RUN": straight.dir, "TEXT": straight.workspace / "text.txt"}
    words = [paths.get(word, word) for word in command]
    for override in idle:
        message = refusal(*words, f"--{override}", cwd=workspace)
        assert f"--{override.partition('=')[0]} has no effect on this command" in message
    trainer(*words, *(f"--{override}" for override in taken), cwd=workspace)
