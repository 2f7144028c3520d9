"""Which files are trained on, which are held out, and what is refused as no text."""

import json
import struct
from array import array

import pytest
from driver import Run, make_text, refusal
from program import trainer

ONE_STEP = {"run.steps": 1, "ckpt": "none"}
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "4d" * 32 + "\nsize 99\n"


def records(word, count=8):
    return "".join(json.dumps({"prompt": "?", "completion": word}) + "\n" for _ in range(count))


def write(workspace, files):
    for name, content in files.items():
        path = workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def trained_on(workspace, *flags):
    """The text of at least an epoch."""
    plain = ["--data.batch_size=64", "--data.sequence_length=16", "--data.shuffle=false"]
    return trainer("data", "show", *plain, *flags, cwd=workspace).stdout


def tokenizer_without_end(folder):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "#": 2}, "merges": []}
    write(folder, {"ab/tokenizer.json": json.dumps({"model": model})})


def test_every_command_reads_the_named_encoding(workspace):
    lines = '{"text": "un café très noir"}\n' * 40
    write(workspace, {"plain": lines, "wide": lines.encode("utf-16-be")})
    write(workspace, {"latin": lines.encode("latin-1")})
    assert "wide:1: " in refusal("--data.train=wide", cwd=workspace)

    run = Run(workspace, options=ONE_STEP | {"data.train": "plain", "ckpt": None})
    run.train()
    run.train({"data.train": "wide", "data.encoding": "UTF-16BE", "run.steps": 2})
    scores = [
        json.loads(trainer("eval", "run", "--json", *flags, cwd=workspace).stdout)["loss"]
        for flags in [
            ["--data.eval=plain", "--data.encoding=UTF-8"],
            ["--data.eval=latin", "--data.encoding=latin1"],
        ]
    ]
    assert scores[0] == scores[1]

    for name, encoding in [("plain", "UTF-8"), ("latin", "latin1")]:
        flags = ["--tokenizer=bytes", f"--out={name}-tokens", f"--data.encoding={encoding}"]
        trainer("data", "tokenize", name, *flags, cwd=workspace)
    (plain,), (latin,) = (workspace.glob(f"{name}-tokens/*") for name in ["plain", "latin"])
    assert plain.read_bytes() == latin.read_bytes()

    mix = ["--data.mix.0.train=plain", "--data.mix.1.train=latin", "--data.mix.1.encoding=latin1"]
    shown = trained_on(workspace, *mix)
    assert "café" in shown and "Ã" not in shown


@pytest.mark.parametrize(
    "options",
    [
        {"data.train": "d", "data.eval": "d/b.jsonl"},
        {"data.train": None, "data.mix.0.train": "d/*", "data.eval_set.0.eval": "link.jsonl"},
    ],
)
def test_a_file_that_is_evaluated_on_is_not_trained_on(workspace, options):
    write(workspace, {"d/a.jsonl": records("seen"), "d/b.jsonl": records("secret", 3)})
    (workspace / "link.jsonl").symlink_to("d/b.jsonl")
    run = Run(workspace, options=ONE_STEP | options)
    run.train()
    assert "left out (named by data.eval" in run.log() and "d/b.jsonl" in run.log()
    assert "secret" not in trained_on(workspace, "run")
    assert "none is left" in refusal("--data.train=d", "--data.eval=d/*", cwd=workspace)


def test_a_folders_validation_split_is_evaluated_and_its_test_split_left_out(workspace):
    files = {"train": records("seen"), "validation": records("val", 3), "test": records("secret")}
    write(workspace, {f"d/{name}.jsonl": text for name, text in files.items()})
    run = Run(workspace, options=ONE_STEP | {"data.train": "d"})
    run.train()
    assert run.last("eval")["targets"] == 3 * len("val\0")
    assert "training data: 8 examples" in run.log() and "d/test.jsonl" in run.log()
    assert "secret" in trained_on(workspace, "--data.train=d", "--data.as_listed=true")

    tokenized = trainer("data", "tokenize", "d", "--tokenizer=bytes", "--out=t", cwd=workspace)
    assert "d/test.jsonl" in tokenized.stderr
    shards = Run(workspace, "shards", ONE_STEP | {"data.train": "t"})
    shards.train()
    assert shards.outcome() == run.outcome()
    assert shards.last("eval")["loss"] == run.last("eval")["loss"]


def test_nanogpts_val_bin_is_the_validation_set(workspace):
    ids = {"train": [1] * 200, "val": [2] * 31}
    write(workspace, {f"d/{name}.bin": array("H", ids[name]).tobytes() for name in ids})
    run = Run(workspace, options=ONE_STEP | {"data.train": "d", "data.format": "u16"})
    run.train()
    assert "training data: 200 tokens" in run.log() and run.last("eval")["targets"] == 30


def test_a_file_counts_once(workspace):
    write(workspace, {"d/a.jsonl": records("seen")})
    flags = ['--data.train=["d", "d/a.jsonl"]', "--data.eval_fraction=0"]
    assert "training data: 8 examples" in trainer("check", *flags, cwd=workspace).stdout


def test_a_named_file_is_read_or_refused_and_what_a_folder_leaves_out_is_logged(workspace):
    write(workspace, {"d/a.jsonl": records("one"), "d/README_answers.jsonl": records("two")})
    write(workspace, {"d/README.md": "about", "d/.notes": "hidden"})
    both = '--data.train=["d/README_answers.jsonl", "d/a.jsonl"]'
    assert "two" in trained_on(workspace, both)
    report = trainer("check", "--data.train=d", "--data.eval_fraction=0", cwd=workspace).stdout
    assert "16 examples" in report and "d/README.md" in report and "d/.notes" in report

    trainer("data", "tokenize", "d/a.jsonl", "--tokenizer=bytes", "--out=t", cwd=workspace)
    assert "different formats" in refusal('--data.train=["t", "d/README.md"]', cwd=workspace)


@pytest.mark.parametrize("name", ["a.jl", "a.jsonl.1", "a.txt"])
def test_records_are_read_as_such_under_any_name(workspace, name):
    write(workspace, {name: records("answer", 20)})
    assert "?⟦answer␀⟧" in trained_on(workspace, f"--data.train={name}")


def test_pointers_are_text_only_on_request(workspace):
    name, content, cause = "a.txt", LFS_POINTER, "git lfs pull"
    write(workspace, {name: content})
    flags = [f"--data.train={name}", "--data.sequence_length=16"]
    message = refusal("check", *flags, cwd=workspace)
    assert name in message and cause in message and "data.format=text" in message
    assert content[1:7] in trained_on(workspace, flags[0], "--data.format=text")


def test_documents_that_no_token_would_end_are_refused(workspace):
    tokenizer_without_end(workspace)
    write(workspace, {"d/a.txt": "ab" * 100, "d/b.txt": "ba" * 100})
    flags = ["--data.tokenizer=ab", "--data.sequence_length=16"]
    assert "data.end_token" in refusal("check", "--data.train=d", *flags, cwd=workspace)
    tokenize = ["data", "tokenize", "d", "--tokenizer=ab", "--out=t"]
    assert "data.end_token" in refusal(*tokenize, cwd=workspace)
    assert "#" in trained_on(workspace, "--data.train=d", flags[0], "--data.end_token='#'")
    trained_on(workspace, "--data.train=d", flags[0], "--data.require_end_token=false")
    trained_on(workspace, "--data.train=d/a.txt", flags[0])


def test_gpt2s_ids_are_refused_under_another_tokenizer(workspace):
    tokenizer_without_end(workspace)
    ids = array("H", [50256, 1, 2] * 100)
    write(workspace, {"a.bin": struct.pack("<3i1012x", 20240520, 1, len(ids)) + ids.tobytes()})
    flags = ["--data.train=a.bin", "--data.tokenizer=ab", "--model.vocab_size=50304"]
    assert "GPT-2's tokens" in refusal("data", "show", *flags, cwd=workspace)


def test_a_model_without_its_tokenizer_is_given_no_text(workspace):
    Run(workspace, "base", {"run.steps": 1, "model.vocab_size": 300}).train()
    trainer("ckpt", "convert", "base", "model", "--to=hf", cwd=workspace)
    for file in (workspace / "model").glob("*token*"):
        file.unlink()
    tuned = Run(workspace, options=ONE_STEP | {"run.init_from": "model", "optimizer.lr": 1e-4})
    assert "data.tokenizer" in tuned.refusal()
    assert "data.tokenizer" in refusal("generate", "model", cwd=workspace)
    assert "data.tokenizer" in refusal("eval", "model", "--data.eval=text.txt", cwd=workspace)
    tuned.train({"data.tokenizer": "bytes"})
    write(workspace, {"ids.bin": array("H", range(300)).tobytes()})
    trainer("eval", "model", "--data.eval=ids.bin", "--data.format=u16", cwd=workspace)


def test_eval_does_not_score_what_may_have_been_trained_on(run):
    run.train({"run.steps": 1})
    assert trainer("eval", "run", cwd=run.workspace).stderr == ""
    assert "--data.eval" in refusal("eval", "run", "--data.eval_fraction=0.5", cwd=run.workspace)
    (run.workspace / "text.txt").write_text(make_text()[:400])
    assert "--data.eval" in refusal("eval", "run", cwd=run.workspace)
    trainer("eval", "run", "--data.eval=text.txt", cwd=run.workspace)


def test_options_that_can_have_no_effect_get_a_warning(workspace):
    write(workspace, {"a.jsonl": records("one", 20)})
    flags = ["--data.mix.0.train=a.jsonl", "--data.shuffle=false"]
    idle = ["data.seed=7", "data.format=u16", "data.mix.0.weight=2"]
    errors = trainer("check", *flags, *(f"--{one}" for one in idle), cwd=workspace).stderr
    warned = [line for line in errors.splitlines() if "has no effect" in line]
    assert all(any(one.partition("=")[0] in line for line in warned) for one in idle), errors
    assert "no effect" not in trainer("check", *flags, "--run.seed=7", cwd=workspace).stderr
