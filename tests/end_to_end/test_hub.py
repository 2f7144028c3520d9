"""Models and data sets come from a Hub on loopback, into the cache of `huggingface_hub`."""

import json
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
from driver import PLAIN_MODEL, Run, make_text
from fake_hub import FakeHub, Server, etag_of
from program import PROGRAM, REFUSED, execute, json_from, started, trainer, wait_until

TUNING = PLAIN_MODEL | {"model.name": None, "optimizer.lr": 1e-3, "run.steps": 2}
SHOWING = ["data", "show", "--data.sequence_length=16", "--data.batch_size=1"]
SMALL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]


@pytest.fixture(scope="module")
def model(straight, tmp_path_factory):
    """Its files, with the weights in several shards and in forms that we do not read."""
    folder = tmp_path_factory.mktemp("hub") / "model"
    trainer("ckpt", "convert", straight.dir, folder, "--to=hf", "--checkpoint.shard_megabytes=0.05")
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    return files | dict.fromkeys(["pytorch_model.bin", "onnx/model.onnx", "README.md"], b"unused")


@pytest.fixture
def hub(workspace, monkeypatch):
    with FakeHub() as fake:
        for name in ["HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"]:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", fake.front.url)
        monkeypatch.setenv("HF_HOME", str(workspace / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        monkeypatch.chdir(workspace)
        yield fake


def cache():
    return Path.cwd() / "home/hub"


def shards_of(model):
    return sorted(name for name in model if name.endswith(".safetensors"))


def refused(*arguments, **settings):
    return trainer(*arguments, expect=REFUSED, **settings).stderr


def records(seed):
    return "".join(json.dumps({"text": make_text(60, 9 * seed + n)}) + "\n" for n in range(9))


def data_set(*paths, card=None):
    """No two files are alike, so each is a download of its own."""
    files = {path: records(sum(path.encode()) * 100 + n) for n, path in enumerate(paths)}
    return files | ({"README.md": f"---\nlicense: mit\n{card}\n---\n# Title\n"} if card else {})


def test_a_task_comes_from_the_hub_in_the_encoding_of_the_data(hub, run):
    def questions(*golds):
        lines = [{"query": "Café?", "choices": ["oui", "non"], "gold": gold} for gold in golds]
        return "\n".join(json.dumps(line, ensure_ascii=False) for line in lines).encode("latin1")

    splits = {
        "train.jsonl": questions(0),
        "validation.jsonl": questions(0, 0, 1),
        "test.jsonl": b"?",
    }
    hub.publish("datasets/me/quiz", splits)
    name = "hf://datasets/me/quiz"
    task = {
        "eval.task.0.path": name,
        "eval.task.0.shots_path": f"{name}/train",
        "eval.task.0.shots": 1,
    }
    options = task | {"data.encoding": "latin1", "data.sequence_length": 32, "run.steps": 1}
    run.train(options)
    assert run.events("eval")[-1]["quiz/acc"] in (pytest.approx(1 / 3), pytest.approx(2 / 3))
    assert sorted(hub.sent) == ["train.jsonl", "validation.jsonl"]


def test_a_model_comes_as_far_as_it_is_needed_and_a_run_keeps_its_commit(hub, model, run):
    commit = hub.publish("me/tiny", model)
    printed = trainer("config", "--run.init_from=me/tiny", "--optimizer.lr=1e-3").stdout
    assert "width = 32" in printed
    assert sorted(hub.sent) == SMALL_FILES

    hub.publish("me/tiny", model | {"config.json": b"{}"})
    snapshot = cache() / "models--me--tiny/snapshots" / commit
    assert str(snapshot) in printed
    run.train(TUNING | {"run.init_from": snapshot, "workers": 2})
    needed = [*SMALL_FILES, *shards_of(model), "model.safetensors.index.json"]
    assert len(shards_of(model)) > 1 and sorted(hub.sent) == sorted(needed)

    found = huggingface_hub.snapshot_download("me/tiny", cache_dir=cache(), local_files_only=True)
    assert {file.name: file.read_bytes() for file in Path(found).iterdir()} == {
        name: model[name] for name in needed
    }
    assert not huggingface_hub.scan_cache_dir(cache()).warnings

    hub.front.seen.clear()
    loaded = trainer("ckpt", "show", "me/tiny", env={"LD_DEBUG": "files"}).stderr
    assert "checkpoint_hf.so" in loaded and "libcurl" not in loaded
    shutil.rmtree(cache())
    run.train(TUNING | {"run.init_from": "me/tiny", "run.steps": 3})
    assert run.steps_of("restore") == [2] and not hub.front.seen


def test_what_huggingface_hub_has_downloaded_is_used_and_completed(hub, model, monkeypatch):
    hub.publish("me/tiny", model)
    hub.publish("datasets/me/set", data_set("train.jsonl", "test.jsonl"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    # It tells the Hub from its store by the host's name alone.
    hub.store.url = hub.store.url.replace("127.0.0.1", "localhost")
    there = {"cache_dir": cache(), "endpoint": hub.front.url, "token": False}
    huggingface_hub.hf_hub_download("me/tiny", "config.json", **there)
    huggingface_hub.snapshot_download("me/set", repo_type="dataset", **there)
    hub.sent.clear()
    hub.is_terse = True
    shown = [*SHOWING, "--data.train=hf://datasets/me/set", "--data.tokenizer=me/tiny"]
    online = trainer(*shown).stdout
    assert sorted(hub.sent) == SMALL_FILES[1:]
    absent = huggingface_hub.try_to_load_from_cache("me/tiny", "chat_template.jinja", cache())
    assert absent is huggingface_hub._CACHED_NO_EXIST

    # Older releases keep no list of files, and no notes of absent ones.
    shutil.rmtree(cache() / "datasets--me--set/trees")
    shutil.rmtree(cache() / "models--me--tiny/.no_exist")
    hub.front.seen.clear()
    assert trainer(*shown, env={"HF_HUB_OFFLINE": "1"}).stdout == online
    assert not hub.front.seen


def test_faults_are_overcome_and_the_token_goes_only_to_the_hub(hub, model, run):
    hub.publish("me/tiny", model)
    hub.closed["me/tiny"] = "GatedRepo"
    assert f"Ask for access at {hub.front.url}/me/tiny" in refused("generate", "me/tiny")

    first, second = shards_of(model)[:2]
    hub.faults = {first: ["busy", "cut", "cut"], second: ["cut", "no ranges"]}
    hub.faults["tokenizer.json"] = ["corrupt"]
    Path("home").mkdir()
    Path("home/token").write_text(hub.token + "\r\n")
    result = run.train(TUNING | {"run.init_from": "me/tiny", "log.level": "debug"})
    half = len(model[first]) // 2
    ranges = [seen.range for seen in hub.store.seen if seen.path.endswith(first)]
    quarter = (len(model[first]) - half) // 2
    assert ranges == [None, None, f"bytes={half}-", f"bytes={half + quarter}-"]
    for file in cache().glob("*/snapshots/*/*"):
        assert file.read_bytes() == model[file.name]

    assert hub.front.seen[-1].token == hub.token
    assert {seen.token for seen in hub.store.seen} == {None}
    assert hub.token not in result.stderr
    stored = [file for file in Path.cwd().rglob("*") if file.is_file()]
    assert [file.name for file in stored if hub.token.encode() in file.read_bytes()] == ["token"]


def test_a_file_that_stays_wrong_never_enters_the_cache(hub, model):
    hub.publish("me/tiny", model)
    shard = shards_of(model)[0]
    hub.faults[shard] = ["corrupt"] * 2
    assert f"{shard} has arrived twice with a wrong" in refused("eval", "me/tiny")
    assert not list(cache().glob(f"*/blobs/{etag_of(shard, model[shard])}*"))


def test_ctrl_c_ends_a_download_and_the_next_start_resumes_it(hub, run):
    files = data_set("train.jsonl")
    hub.publish("datasets/me/set", files)
    hub.faults["train.jsonl"] = ["hang"]
    half = len(files["train.jsonl"]) // 2
    options = {"data.train": "hf://datasets/me/set", "run.steps": 1}
    command = [PROGRAM, *run.arguments(options)]
    reset = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started(*command, stderr=subprocess.PIPE, text=True, **reset) as process:
        partial = "*/blobs/*.incomplete"
        wait_until(lambda: [one.stat().st_size for one in cache().glob(partial)] == [half], process)
        process.send_signal(signal.SIGINT)
        assert "repeat the command" in process.communicate()[1]
        assert process.returncode == -signal.SIGINT
    run.train(options)
    assert hub.store.seen[-1].range == f"bytes={half}-"


def test_each_refusal_of_a_model_has_its_remedy(hub, model):
    hub.publish("me/tiny", model)
    hub.publish("me/old", {name: model[name] for name in ["config.json", "pytorch_model.bin"]})
    hub.publish("me/other", model | {"config.json": b'{"model_type": "bert"}'})
    message = refused("--run.init_from=models/typo")
    assert f"nothing at {Path.cwd()}/models/typo" in message and "set HF_TOKEN" in message
    assert "no such revision" in refused("--data.tokenizer=me/tiny@v9")
    assert "no weights in safetensors" in refused("generate", "me/old")
    assert "bert" in refused("generate", "me/other")
    assert not [path for path in hub.sent if "model" in path]
    message = refused("generate", "me/tiny", env={"HF_TOKEN": "hf_wrong"})
    assert "does not accept the token in HF_TOKEN" in message and "hf_wrong" not in message

    hub.front.seen.clear()
    assert "hf download me/tiny" in refused("eval", "me/tiny", env={"HF_HUB_OFFLINE": "1"})
    for slip in ["home/typo", "runs/typo"]:
        assert f"no run or checkpoint at {slip};" in refused("generate", slip)
    assert not hub.front.seen


def test_an_adapter_brings_its_base(hub, model, run):
    commit = hub.publish("me/tiny", model)
    run.train(TUNING | {"run.init_from": "me/tiny", "transform.lora.rank": 2})
    trainer("ckpt", "convert", run.dir, "adapter", "--to=hf", "--layout=peft")
    hub.publish("me/adapter", {file.name: file.read_bytes() for file in Path("adapter").iterdir()})
    hub.publish("me/tiny", {"config.json": "{}"})
    shutil.rmtree(cache())
    assert len(json_from("generate", "me/adapter", "--tokens=2", "--ignore-end")["ids"]) == 2
    assert (cache() / "models--me--tiny/snapshots" / commit / shards_of(model)[0]).exists()


def test_certificates_are_checked_and_a_proxy_is_used(hub):
    hub.publish("datasets/me/set", data_set("a.txt"))
    shown = [*SHOWING, "--data.train=hf://datasets/me/set"]
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=hub -addext"
    execute("openssl", *request.split(), "subjectAltName=IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("certificate", "key")
    with Server(hub.answer, tls) as secure:
        assert "certificate" in refused(*shown, env={"HF_ENDPOINT": secure.url})
        trainer(*shown, env={"HF_ENDPOINT": secure.url, "SSL_CERT_FILE": "certificate"})
    assert hub.sent == ["a.txt"] and not hub.front.seen

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        cut_off = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        assert "is taken from the Hub cache" in trainer(*shown, env=cut_off).stderr
        shutil.rmtree(cache())
        trainer(*shown, env=cut_off | {"http_proxy": hub.front.url, "no_proxy": "none"})
    assert hub.sent == ["a.txt"] * 2


def test_a_run_keeps_the_commit_of_its_data_and_needs_no_hub_to_resume(hub, run):
    paths = [f"data/{split}-00000-of-00001.jsonl" for split in ("test", "train", "validation")]
    files = data_set(*paths)
    commit = hub.publish("datasets/me/set", files)
    run.options |= {"data.train": "hf://datasets/me/set", "run.steps": 4}
    run.train({"run.steps": 2})
    assert run.config()["data"]["commits"] == [f"me/set@main={commit}"]
    assert sorted(hub.sent) == paths[1:]

    hub.publish("datasets/me/set", data_set("newer.jsonl"))
    trainer("data", "tokenize", "hf://datasets/me/set", "--tokenizer=bytes", "--out=tokens")
    assert hub.sent[-1] == "newer.jsonl"
    hub.front.seen.clear()
    run.train()
    assert not hub.front.seen

    Path("data").mkdir()
    for path, text in files.items():
        Path(path).write_text(text)
    local = Run(run.workspace, "local", {"data.train": "data", "run.steps": 4})
    local.train()
    assert run.outcome() == local.outcome()
    assert run.last("eval")["loss"] == local.last("eval")["loss"]


SUBSETS = """configs:
- config_name: en
  data_files:
  - {split: train_sft, path: [en/a*.jsonl, ./more.jsonl]}
  - {split: test_sft, path: en/held.jsonl}
- config_name: 2024
  data_dir: by year
"""
WITH_SUBSETS = ["+en/a1.jsonl", "+more.jsonl", "en/held.jsonl", "by year/x.jsonl", "en/train.jsonl"]
# What follows the name, the card, and the files, of which those with a + are trained on.
LAYOUTS = [
    (
        "",
        None,
        ["+a.jsonl", "+b/c d#.jsonl", "notes.txt", ".hidden.jsonl", "__x__/a.jsonl", "a.py"],
    ),
    ("", None, ["+data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.jsonl", "train.txt"]),
    ("", None, ["+train/test.jsonl", "+x_training/b.jsonl", "eval/train.jsonl", "c.jsonl"]),
    ("", None, ["+my_train2.jsonl", "restrain.jsonl", "dev.jsonl"]),
    ("", SUBSETS + "  default: true", ["+by year/train.jsonl", "by year/test.jsonl", "more.jsonl"]),
    ("", "configs:\n- config_name: one\n  data_files: '**/b*'", ["a.jsonl", "+x/y/b.jsonl"]),
    ("/en", SUBSETS, WITH_SUBSETS),
    ("/en/test_sft", SUBSETS, ["en/a1.jsonl", "more.jsonl", "+en/held.jsonl"]),
    ("/2024", SUBSETS, ["+by year/x.jsonl", "more.jsonl"]),
    ("/test", None, ["train.jsonl", "+test.jsonl"]),
    ("/x", None, ["+x/train.jsonl", "+x/more.jsonl", "x/test.jsonl", "x/README.md", "train.jsonl"]),
    ("/*/a?.jsonl", "configs: broken: card", ["+x/a1.jsonl", "+y/a2.jsonl", "x/y/a3.jsonl"]),
    ("@refs/convert/parquet/default", None, ["+default/train/0.jsonl", "other/train/0.jsonl"]),
    ("@v%2F1/test.jsonl", None, ["+test.jsonl", "train.jsonl"]),
]


def test_the_card_and_the_names_choose_the_files(hub):
    options = {"data.eval_fraction": 0}
    for index, (rest, card, paths) in enumerate(LAYOUTS):
        files = data_set(*(path.lstrip("+") for path in paths), card=card)
        for revision in ("main", "refs/convert/parquet", "v/1"):
            hub.publish(f"datasets/me/{index}", files, revision)
        options[f"data.mix.{index}.train"] = f"hf://datasets/me/{index}{rest}"
    trainer(*SHOWING, options)
    for index, (_, _, paths) in enumerate(LAYOUTS):
        (snapshot,) = cache().glob(f"datasets--me--{index}/snapshots/*")
        here = {str(one.relative_to(snapshot)) for one in snapshot.rglob("*") if one.is_file()}
        assert here - {"README.md"} == {path[1:] for path in paths if path[0] == "+"}, index
    listed = huggingface_hub.get_cached_repo_tree("me/0", repo_type="dataset", cache_dir=cache())
    assert len(listed) == len(LAYOUTS[0][2])


@pytest.mark.parametrize(
    ("rest", "files", "words"),
    [
        ("", data_set("a.jsonl", card=SUBSETS), "hf://datasets/me/set/en: en, 2024"),
        ("", data_set(*(f"data/train_{x}-00000-of-00001.jsonl" for x in "ab")), "train_a, train_b"),
        ("", data_set("test.jsonl"), "which split to train on"),
        ("", {"set.py": "raise SystemExit"}, "no loading script"),
        ("/en/tets", data_set("more.jsonl", "en/held.jsonl", card=SUBSETS), "test_sft, train_sft"),
        ("", data_set("a.jsonl", "../../../../escaped.jsonl"), "outside the repository"),
        ("/../x", {}, "is not of the form"),
    ],
)
def test_a_data_set_that_leaves_a_choice_is_refused_with_the_choices(hub, rest, files, words):
    hub.publish("datasets/me/set", files)
    assert words in refused(*SHOWING, f"--data.train=hf://datasets/me/set{rest}")
    assert set(hub.sent) <= {"README.md"}
