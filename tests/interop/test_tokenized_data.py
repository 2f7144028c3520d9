"""Whole files through a BPE tokenizer, against `tokenizers`."""

import json
import shutil
import struct
import subprocess
import tomllib
from array import array

import pytest
from small_tokenizers import mixed, save, small_tokenizer, verse
from stock_orbax import BUILD, run

TRAINER = BUILD / "bin/trainer"


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def tokenize(folder, *flags):
    places = [f"--tokenizer={folder / 'model'}", f"--out={folder / 'out'}"]
    run(TRAINER, "data", "tokenize", folder / "text", *places, *flags)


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
def test_each_file_is_a_document_with_the_ids_of_its_whole_text(folder, family, end):
    theirs = small_tokenizer(family)
    save(theirs, folder / "model", eos_token=end, add_bos_token=True)
    # Long enough to be cut into pieces.
    long = (verse(1, 500) + "".join(mixed(1, 500))).replace("\r", "").replace("\0", "")
    texts = [long * (1 + 1_100_000 // len(long)), verse(2, 3)]
    write_texts(folder, *texts)
    tokenize(folder, "--shard-tokens=100000")
    expected = [id for text in texts for id in [*theirs.encode(text).ids, theirs.token_to_id(end)]]
    assert ids_in(folder / "out") == expected


def test_d1_a_wide_id_survives_and_16_bits_are_refused(folder):
    theirs = small_tokenizer("gpt2")
    description = json.loads(theirs.to_str())
    vocabulary = description["model"]["vocab"]
    vocabulary |= {f"unused{id}": id for id in range(len(vocabulary), 100_000)}
    vocabulary["unused70000"], vocabulary["~"] = vocabulary["~"], 70_000
    save(type(theirs).from_str(json.dumps(description)), folder / "model")
    write_texts(folder, "a~")
    with pytest.raises(RuntimeError, match="ids do not fit 16 bits"):
        tokenize(folder, "--bits=16")
    tokenize(folder)
    assert ids_in(folder / "out")[1] == 70_000


def test_shards_bring_their_tokenizer_and_the_run_keeps_it(folder):
    theirs = small_tokenizer("gpt2")
    save(theirs, folder / "model")
    write_texts(folder, verse(1, 200))
    tokenize(folder)
    shutil.rmtree(folder / "model")
    job = [f"--data.train={folder / 'out'}", "--model.layers=1", "--run.steps=2"]
    with pytest.raises(RuntimeError, match="another tokenizer"):
        run(TRAINER, "check", *job, "--data.tokenizer=bytes", f"--run.dir={folder / 'run'}")
    job[0] = f"--data.train={folder}/o*/*.tokens"
    run(TRAINER, *job, f"--run.dir={folder / 'run'}")
    config = tomllib.loads((folder / "run/config.toml").read_text())
    assert config["model"]["vocab_size"] == theirs.get_vocab_size()
    row = json.loads(run(TRAINER, "data", "show", folder / "run", "--json"))[0]
    assert row["documents"][0].replace("⟦", "").replace("⟧", "") in verse(1, 200)
    shutil.rmtree(folder / "out")
    assert run(TRAINER, "generate", folder / "run", "--prompt=ROMEO", "--tokens=3")[:5] == "ROMEO"


def test_a_models_files_stay_in_its_folder(folder):
    save(small_tokenizer("gpt2"), folder / "model")
    write_texts(folder, "private")
    (folder / "model/chat_template.jinja").symlink_to(folder / "text/0.txt")
    with pytest.raises(RuntimeError, match=r"chat_template\.jinja leads out of its folder"):
        tokenize(folder)


def test_llmcs_header_is_held_against_the_tokenizer(folder):
    save(small_tokenizer("gpt2"), folder / "model")
    (folder / "a.bin").write_bytes(struct.pack("<3i1012x2000x", 20240520, 1, 1000))
    flags = [f"--data.train={folder / 'a.bin'}", f"--data.tokenizer={folder / 'model'}"]
    shown = subprocess.run([TRAINER, "data", "show", *flags], capture_output=True, check=True)
    assert b"holds GPT-2's tokens" in shown.stderr
