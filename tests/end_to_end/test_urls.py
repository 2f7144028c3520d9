"""A URL is never taken for a local path."""

import json
import re

import pytest
from driver import refusal
from program import trainer

URL = "ftp://127.0.0.1/run"


def path_options(workspace):
    page = trainer("plugins", "--markdown", cwd=workspace).stdout
    return set(re.findall(r"^\| `([\w.]+)` \|.*\| a path\b", page, re.MULTILINE))


def test_every_path_option_refuses_one(run):
    options = path_options(run.workspace)
    assert {"run.dir", "run.init_from", "checkpoint.dir", "data.train", "data.cache_dir"} < options
    for option in options:
        key = re.sub(r"^(data\.mix|data\.eval_set|eval\.task)\.(N\.)?", r"\1.0.", option)
        objective = "distill" if key == "objective.teacher" else "grpo"
        chosen = {"objective.name": objective} if key.startswith("objective.") else {}
        message = run.refusal({key: URL, "ckpt": "emergency"} | chosen)
        assert URL in message and "this is a URL" in message, option


@pytest.mark.parametrize("url", ["az://b", "file:///tmp/x", "s3:/bucket", "zip::https://a/b.zip"])
def test_each_kind_is_refused_in_a_file_and_in_a_list(run, url):
    (run.workspace / "job.toml").write_text(f"[data]\ntrain = {json.dumps(['text.txt', url])}")
    message = refusal("job.toml", "--run.steps=1", cwd=run.workspace)
    assert "job.toml:2" in message and "this is a URL" in message


@pytest.mark.parametrize(
    "command",
    [
        "URL",
        "check --plugin=URL",
        "config import URL",
        "plugins test URL",
        "eval URL",
        "generate URL@best",
        "report URL",
        "report RUN --out=URL",
        "ckpt ls URL",
        "ckpt diff RUN URL",
        "ckpt convert RUN URL --to=hf",
        "ckpt convert RUN URL --to=mdl",
        "ckpt bench --run.dir=URL",
        "data show URL",
        "data tokenize URL --tokenizer=bytes --out=tokens",
        "data tokenize text.txt --tokenizer=URL --out=tokens",
        "data tokenize text.txt --tokenizer=bytes --out=URL",
    ],
)
def test_every_operand_and_flag_refuses_one(run, straight, command):
    words = [
        straight.dir if word == "RUN" else word.replace("URL", URL) for word in command.split()
    ]
    assert "this is a URL" in refusal(*words, cwd=run.workspace)


def test_a_bucket_is_refused_where_a_mounted_file_is_needed(run):
    assert "this is a URL" in run.refusal({"run.dir": "s3://bucket/run"})
    assert "this is a URL" in refusal("report", "gs://bucket/run", cwd=run.workspace)


def test_a_local_folder_may_have_a_colon_in_its_name(run):
    for folder in ["./s3:/bucket", "12:30/run"]:
        run.train({"run.dir": folder, "run.steps": 1})
        assert (run.workspace / folder / "checkpoints/1").is_dir()
