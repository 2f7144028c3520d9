"""Model folders as Hugging Face's tools leave them, and exports as they read them."""

import hashlib
import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import huggingface_hub
import pytest
import tokenizers
import transformers
from hf_runs import export, recorded, refusal, train
from published import download
from tiny_models import TEXT, save_model

pytestmark = pytest.mark.usefixtures("text_workspace")
COMMIT = "c" * 40


def put_in_sharing_cache(cache, source):
    """The large files lie in the blobs that all repositories share."""
    repository = cache / "models--me--tiny"
    snapshot = repository / "snapshots" / COMMIT
    for file in source.iterdir():
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        chain = [snapshot / file.name, repository / "blobs" / digest]
        if file.name in ("model.safetensors", "tokenizer.json"):
            chain.append(cache / "blobs" / digest[:2] / digest)
        for path in chain:
            path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, chain[-1])
        for link, target in pairwise(chain):
            link.symlink_to(os.path.relpath(target, link.parent))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    assert huggingface_hub.try_to_load_from_cache("me/tiny", "config.json", cache)
    return snapshot


@pytest.mark.parametrize("way", ["name", "path", "links"])
def test_a_snapshot_whose_links_lead_to_two_folders_loads_in_any_cache(monkeypatch, way):
    source = save_model(Path("source"), "llama2")
    snapshot = put_in_sharing_cache(Path.cwd() / "cache", source)
    monkeypatch.setenv("HF_HUB_CACHE", "cache" if way == "name" else "elsewhere")
    Path("mine").mkdir()
    for file in snapshot.iterdir():
        Path("mine", file.name).symlink_to(file)
    start = {"name": "me/tiny", "path": snapshot, "links": "mine"}[way]
    train(f"--run.init_from={start}")
    assert (export("run") / "tokenizer.json").read_text() == (source / "tokenizer.json").read_text()


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer_config.json"])
def test_a_snapshot_cannot_reach_other_blobs_than_its_caches(name):
    source = save_model(Path("source"), "llama2")
    snapshot = put_in_sharing_cache(Path.cwd() / "cache", source)
    private = shutil.copytree(source, Path.cwd() / "private/blobs")
    Path("cache/blobs/linked").symlink_to(private)
    (snapshot / name).unlink()
    (snapshot / name).symlink_to(f"../../../blobs/linked/{name}")
    assert "leads out of its folder" in refusal("eval", snapshot, "--data.eval=text.txt")


def change(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.parametrize(
    ("limit", "positions", "trained", "exported"),
    [(96, 256, 256, 256), (96, 256, 16, 256), (96, 48, 16, 48), (64, 96, 80, 96), (64, 96, 64, 64)],
)
def test_the_tokenizer_cuts_a_text_at_the_context_as_trained(limit, positions, trained, exported):
    source = save_model(Path("source"), "llama2")
    change(source / "tokenizer_config.json", model_max_length=limit)
    change(source / "generation_config.json", max_length=96)
    lengths = [f"--model.max_positions={positions}", f"--data.sequence_length={trained}"]
    train("--run.init_from=source", *lengths, "--data.eval_fraction=0", steps=1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export("run"))
    assert len(tokenizer(TEXT, truncation=True).input_ids) == exported
    assert transformers.GenerationConfig.from_pretrained("out").max_length == positions


def test_gpt2s_old_tokenizer_gets_what_llama_cpps_converter_reads():
    published = download("openai-community/gpt2") / "tokenizer.json"
    assert "type" not in json.loads(published.read_text())["model"]
    train(f"--data.tokenizer={published}", "--model.layers=1", "--model.width=8", steps=1)
    files = [published, export("run") / "tokenizer.json"]
    assert json.loads(files[1].read_text())["model"]["type"] == "BPE"
    before, after = (tokenizers.Tokenizer.from_file(str(file)).to_str() for file in files)
    assert before == after
    config = json.loads(Path("out/config.json").read_text())
    assert config["n_ctx"] == recorded()["model"]["max_positions"]
