"""Data in a bucket gives the run that the same files on a disk give."""

import os
import time

import pytest
from driver import Run, make_text
from program import trainer

SHORT = {"run.steps": 3, "ckpt": "none"}


@pytest.fixture
def corpus(server, url, workspace):
    for seed, name in enumerate(["a.txt", "deep/b.txt", "held.txt", "notes.md"]):
        (workspace / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / "corpus" / name).write_text(make_text(seed=seed))
    server.rclone("copy", workspace / "corpus", url)


def outcome(workspace, name, options):
    run = Run(workspace, name, SHORT | options)
    run.train()
    return run.digest(), run.last("eval")["loss"]


@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize("entry", ["", "/a.txt", "/**/*.txt"])
def test_files_folders_and_globs_leave_out_the_validation_set(url, workspace, entry):
    ours, local = (
        outcome(workspace, name, {"data.train": root + entry, "data.eval": f"{root}/held.txt"})
        for name, root in (("ours", url), ("local", "corpus"))
    )
    assert ours == local
    assert bool(list((workspace / "cache").rglob("notes.md"))) == (entry == "")


@pytest.mark.usefixtures("corpus")
def test_the_copies_follow_the_bucket_and_go_when_unused(server, url, workspace):
    outcome(workspace, "before", {"data.train": url})
    (workspace / "corpus/a.txt").write_text(make_text(seed=9))
    (workspace / "corpus/notes.md").unlink()
    server.rclone("sync", workspace / "corpus", url)
    after = outcome(workspace, "after", {"data.train": url})
    assert after == outcome(workspace, "local", {"data.train": "corpus"})

    for use in (workspace / "cache/trainer/objects/.uses").iterdir():
        os.utime(use, (0, time.time() - 8 * 24 * 3600))
    missing = Run(workspace, options={"data.train": f"{url}-other"}).train(expect=2)
    assert "the bucket has no object at" in missing.stderr
    assert not list((workspace / "cache").rglob("*.txt"))


@pytest.mark.usefixtures("corpus")
def test_shards_bring_their_tokenizer(server, url, workspace):
    trainer("data", "train-tokenizer", url, "--vocab-size=270", "--out=words", cwd=workspace)
    trainer("data", "tokenize", url, "--tokenizer=words", "--out=shards", cwd=workspace)
    server.rclone("copy", workspace / "shards", f"{url}-shards")
    ours = outcome(workspace, "ours", {"data.train": f"{url}-shards/*.tokens"})
    assert ours == outcome(workspace, "local", {"data.train": "shards"})
