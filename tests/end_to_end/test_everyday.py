"""What a newcomer meets first: the help, other trainers' names and `data show`."""

import json
import re

import pytest
from driver import refusal
from program import REPOSITORY, json_from, trainer


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("--learning_rate 1e-4", "did you mean --optimizer.lr?"),
        ("train --gradient-accumulation-steps=4", "data.batch_size to the global batch"),
        ("check --seed 1", "did you mean --run.seed?"),
        ("--data.max_length=512", "did you mean data.sequence_length?"),
        ("chat run --max_new_tokens 5", "did you mean --tokens?"),
        ("export run out", "trainer ckpt convert"),
        ("finetune --model gpt2", "--run.init_from"),
    ],
)
def test_other_trainers_names_get_ours(workspace, command, told):
    assert told in refusal(*command.split(), cwd=workspace)


def test_the_help_opens_with_examples_and_all_advice_names_real_options(workspace):
    examples, _, _ = trainer("train", "--help", cwd=workspace).stdout.partition("Train, or resume")
    assert examples.startswith("Examples:") and "trainer chat" in examples

    page = trainer("plugins", "--markdown", cwd=workspace).stdout
    declared = set(re.findall(r"^\| `(\S+)`", page, re.MULTILINE))
    table = (REPOSITORY / "app/cli/other_names.cpp").read_text()
    advice = " ".join(re.findall(r'\{(?:"[^"]*"\s*)+,(.*?)"\}', table, re.DOTALL))
    sections = "|".join({key.partition(".")[0] for key in declared})
    named = set(re.findall(rf"\b(?:{sections})(?:\.\w+)+", examples + advice))
    assert len(named) > 50 and named - declared == set()


def test_data_show_takes_the_command_line_of_train(run):
    options = {"ckpt": "mdl", "backend": "reference", "run.dir": None, "model.preset": "small"}
    options |= {"optimizer.lr": 0.1, "transform.lora.rank": 2, "checkpoint.every": 2}
    arguments = run.arguments(options | {"run.steps": 1, "run.seed": 3})
    trainer(*arguments, cwd=run.workspace)
    # It finds the default folder, which is named after the backend and the checkpointer.
    begun = ["--data.train=text.txt", "--ckpt=mdl", "--backend=reference", "--workers=2"]
    shown = json_from("data", "show", *begun, "--mesh.fsdp=2", cwd=run.workspace)
    assert [len(sequence["tokens"]) for sequence in shown] == [16] * 4
    assert json_from("data", "show", *arguments, "--run.dir=new", cwd=run.workspace) == shown
    assert "optimizer.lr" in refusal("data", "show", "--optimizer.lrr=1", cwd=run.workspace)


def test_data_show_prints_no_padding(workspace):
    (workspace / "a.jsonl").write_text(json.dumps({"prompt": "2+2=", "completion": "4"}))
    # The file is for another machine.
    (workspace / "job.toml").write_text("backend.name = 'cuda'\nmesh.fsdp = 8")
    flags = ["--data.train=a.jsonl", "--data.sequence_length=8192", "--data.batch_size=1"]
    shown = trainer("data", "show", "job.toml", *flags, "--data.eval_fraction=0", cwd=workspace)
    assert shown.stdout == "── sequence 0: 5 tokens, 2 ⟦targets⟧\n2+2=⟦4␀⟧\n"
