"""SentencePiece's files and `data.add_tokens` give the ids of `transformers`, here and exported."""

import json
import shutil

import pytest
import sentencepiece
from program import RunFolder, trainer
from small_tokenizers import ask, mixed, save, sentencepiece_model, small_tokenizer, verse
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.utils import sentencepiece_model_pb2_new

ADDED = ["<call>", "</s>", "lord", "<b c>"]
TEXTS = [verse(1, 5), *mixed(1, 80, ["<s>", "[INST]", "<sep>", "<new>", "<bos>", *ADDED])]
LLAMA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
LISTED = {
    "added_tokens_decoder": {
        "3": {"content": "<new>", "special": True, "normalized": False},
        "5000": {"content": "king,", "special": False, "normalized": True, "rstrip": True},
    },
    "additional_special_tokens": [],
}
# For each folder: the arguments of its model, its model_type and its settings.
FOLDERS = {
    "unigram alone": (("unigram", False), None, None),
    "unigram with bytes": (("unigram", True), "llama", {"add_bos_token": True}),
    "bpe alone": (("bpe", False), None, None),
    "llama": (("bpe", True), "llama", LLAMA),
    "legacy llama": (("bpe", True), "llama", {**LLAMA, **LISTED, "legacy": True}),
    "mistral": (("bpe", True), "mistral", {**LLAMA, **LISTED}),
    "phi3": (("bpe", True), "phi3", {**LLAMA, **LISTED}),
    "gemma": (("bpe", True), "gemma", {"add_bos_token": True}),
}


@pytest.fixture(autouse=True)
def readable_schema(monkeypatch):
    """That of `sentencepiece` needs a newer protobuf than ours, so `transformers` gets its own."""
    monkeypatch.setattr(
        sentencepiece, "sentencepiece_model_pb2", sentencepiece_model_pb2_new, raising=False
    )


def sentencepiece_folder(kind, folder):
    model, model_type, settings = FOLDERS[kind]
    folder.mkdir()
    (folder / "tokenizer.model").write_bytes(sentencepiece_model(*model))
    if model_type:
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def check_same_ids(ours, theirs):
    assert ours["vocab_size"] == len(theirs)
    for text, result, ids in zip(TEXTS, ours["texts"], theirs(TEXTS).input_ids, strict=True):
        assert result["ids"] == result["pieces"]["ids"] == ids, ascii(text)


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder_with_only_the_file_of_sentencepiece(kind, tmp_path):
    folder = sentencepiece_folder(kind, tmp_path / "model")
    theirs = AutoTokenizer.from_pretrained(folder)
    ours = ask(folder, texts=TEXTS)
    check_same_ids(ours, theirs)
    assert ours["end_tokens"] == [theirs.eos_token_id]
    assert ours["texts"][0]["pieces"]["count"] > len(TEXTS[0]) / 30

    theirs.add_special_tokens({"extra_special_tokens": ADDED})
    check_same_ids(ask(folder / "tokenizer.model", {"add_tokens": ADDED}, texts=TEXTS), theirs)


def tiny_run(tmp_path, tokenizer, **options):
    (tmp_path / "text.txt").write_text(verse(2, 20).replace("king", "<call>"))
    return {
        **{"data.train": tmp_path / "text.txt", "data.tokenizer": tokenizer},
        **{"data.batch_size": 2, "data.sequence_length": 16, "data.eval_fraction": 0},
        **{"model.layers": 1, "model.width": 32, "model.heads": 2},
        **{"run.dir": tmp_path / "run", "run.steps": 1, **options},
    }


@pytest.mark.parametrize("kind", ["unigram alone", "legacy llama"])
def test_an_export_of_sentencepiece_loads(kind, tmp_path):
    folder = sentencepiece_folder(kind, tmp_path / "model")
    ours = ask(folder, texts=TEXTS)
    trainer(tiny_run(tmp_path, folder))
    shutil.rmtree(folder)
    trainer("ckpt", "convert", tmp_path / "run", tmp_path / "out", "--to=hf")
    exported = AutoTokenizer.from_pretrained(tmp_path / "out")
    check_same_ids(ours, exported)
    assert (exported.bos_token, exported.eos_token) == ("<s>", "</s>")
    assert (tmp_path / "out/tokenizer.model").is_file()


def test_added_tokens_stay_with_the_run(tmp_path):
    folder = save(small_tokenizer("mistral"), tmp_path / "model", **LLAMA, **LISTED)
    theirs = AutoTokenizer.from_pretrained(folder)
    theirs.add_special_tokens({"extra_special_tokens": ADDED})
    ours = ask(folder, {"add_tokens": ADDED}, texts=TEXTS)
    check_same_ids(ours, theirs)

    run = RunFolder(tmp_path / "run")
    trainer(tiny_run(tmp_path, folder, **{"data.add_tokens": ADDED}))
    assert run.config()["model"]["vocab_size"] == len(theirs)
    trainer({"run.dir": run.dir, "run.steps": 2})
    assert run.steps_of("step")[-1] == 2
    assert "own copy" not in run.log()

    shutil.rmtree(folder)
    trainer("ckpt", "convert", run.dir, tmp_path / "out", "--to=hf")
    for copy in (run.dir / "tokenizer", tmp_path / "out"):
        check_same_ids(ours, AutoTokenizer.from_pretrained(copy))
        plain = Tokenizer.from_file(str(copy / "tokenizer.json"))
        assert [one.ids for one in plain.encode_batch(TEXTS)] == theirs(TEXTS).input_ids
    # This option is refused unless one token has that text.
    trainer("generate", run.dir, "--prompt=<call>", "--tokens=1", "--data.end_token=<call>")
