"""Whole files through a BPE tokenizer, against `tokenizers`."""

import json
import shutil
import struct
import tomllib
from array import array

import pytest
from program import json_from, trainer
from small_tokenizers import mixed, save, small_tokenizer, verse


def tokenize(folder, *flags):
    places = [f"--tokenizer={folder / 'model'}", f"--out={folder / 'out'}"]
    trainer("data", "tokenize", folder / "text", *places, *flags)


def ids_in(shards):
    """By the layout in the manual."""
    ids = []
    for shard in sorted(shards.glob("*.tokens")):
        content = shard.read_bytes()
        magic, version, width, count = struct.unpack_from("<8sIIQ", content)
        assert (magic, version) == (b"TRAINTOK", 1)
        ids += array({2: "H", 4: "I"}[width], content[256 : 256 + width * count])
    return ids


def write_texts(folder, *texts):
    (folder / "text").mkdir()
    for number, text in enumerate(texts):
        (folder / f"text/{number}.txt").write_text(text, encoding="utf-16", newline="\r\n")


@pytest.mark.parametrize(("family", "end"), [("llama3", "<|end_of_text|>"), ("llama2", "</s>")])
def test_each_file_is_a_document_with_the_ids_of_its_whole_text(tmp_path, family, end):
    theirs = small_tokenizer(family)
    save(theirs, tmp_path / "model", eos_token=end, add_bos_token=True)
    # Long enough to be cut into pieces.
    long = (verse(1, 500) + "".join(mixed(1, 500))).replace("\r", "").replace("\0", "")
    texts = [long * (1 + 1_100_000 // len(long)), verse(2, 3)]
    write_texts(tmp_path, *texts)
    tokenize(tmp_path, "--shard-tokens=100000")
    expected = [id for text in texts for id in [*theirs.encode(text).ids, theirs.token_to_id(end)]]
    assert ids_in(tmp_path / "out") == expected


def test_d1_a_wide_id_survives_and_16_bits_are_refused(tmp_path):
    theirs = small_tokenizer("gpt2")
    description = json.loads(theirs.to_str())
    vocabulary = description["model"]["vocab"]
    vocabulary |= {f"unused{id}": id for id in range(len(vocabulary), 100_000)}
    vocabulary["unused70000"], vocabulary["~"] = vocabulary["~"], 70_000
    save(type(theirs).from_str(json.dumps(description)), tmp_path / "model")
    write_texts(tmp_path, "a~")
    with pytest.raises(RuntimeError, match="ids do not fit 16 bits"):
        tokenize(tmp_path, "--bits=16")
    tokenize(tmp_path)
    assert ids_in(tmp_path / "out")[1] == 70_000


def test_shards_bring_their_tokenizer_and_the_run_keeps_it(tmp_path):
    theirs = small_tokenizer("gpt2")
    save(theirs, tmp_path / "model")
    write_texts(tmp_path, verse(1, 200))
    tokenize(tmp_path)
    shutil.rmtree(tmp_path / "model")
    job = [f"--data.train={tmp_path / 'out'}", "--model.layers=1", "--run.steps=2"]
    with pytest.raises(RuntimeError, match="another tokenizer"):
        trainer("check", *job, "--data.tokenizer=bytes", f"--run.dir={tmp_path / 'run'}")
    job[0] = f"--data.train={tmp_path}/o*/*.tokens"
    trainer(*job, f"--run.dir={tmp_path / 'run'}")
    config = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert config["model"]["vocab_size"] == theirs.get_vocab_size()
    row = json_from("data", "show", tmp_path / "run")[0]
    assert row["documents"][0].replace("⟦", "").replace("⟧", "") in verse(1, 200)
    shutil.rmtree(tmp_path / "out")
    assert (
        trainer("generate", tmp_path / "run", "--prompt=ROMEO", "--tokens=3").stdout[:5] == "ROMEO"
    )


def test_a_models_files_stay_in_its_folder(tmp_path):
    save(small_tokenizer("gpt2"), tmp_path / "model")
    write_texts(tmp_path, "private")
    (tmp_path / "model/chat_template.jinja").symlink_to(tmp_path / "text/0.txt")
    with pytest.raises(RuntimeError, match=r"chat_template\.jinja leads out of its folder"):
        tokenize(tmp_path)


def test_llmcs_header_is_held_against_the_tokenizer(tmp_path):
    save(small_tokenizer("gpt2"), tmp_path / "model")
    (tmp_path / "a.bin").write_bytes(struct.pack("<3i1012x2000x", 20240520, 1, 1000))
    flags = [f"--data.train={tmp_path / 'a.bin'}", f"--data.tokenizer={tmp_path / 'model'}"]
    assert "holds GPT-2's tokens" in trainer("data", "show", *flags).stderr
