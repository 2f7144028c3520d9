"""A release's plugins compile with today's SDK, and those built with their own load today."""

import json
import re
from pathlib import Path

import pytest
from interface import KINDS, layouts, symbols
from program import BUILD, events, execute, trainer

EXAMPLES = Path(__file__).parent / "examples"
CHOICES = [
    f"--{kind}.name=old_{kind}" for kind in KINDS if kind not in ("checkpointer", "transform")
]
CHOICES += ["--ckpt=old_checkpointer", "--transform.0.name=old_transform"]


@pytest.fixture(scope="session")
def built(release):
    """The folders of the two builds."""
    folders = {"source": release / "source-build", "binary": release / "binary-build"}
    for promise, folder in folders.items():
        settings = [f"-DRELEASE={release}", f"-DAS_RELEASED={promise == 'binary'}"]
        execute(
            "cmake", "-S", EXAMPLES, "-B", folder, f"-DTrainer_ROOT={BUILD}", *settings, cwd=release
        )
        execute("cmake", "--build", folder, "--parallel", "2", cwd=release)
    return folders


def test_all_seven_train_together_and_either_build_resumes_the_other(built, tmp_path):
    def train(promise, name, steps):
        flags = [f"--plugin={built[promise]}/plugins", f"--run.dir={name}", f"--run.steps={steps}"]
        trainer(*CHOICES, *flags, "--run.threads=1", cwd=tmp_path)
        return events(tmp_path / name, "done")[-1]["state_digest"]

    train("binary", "resumed", 4)
    train("source", "resumed", 8)
    assert train("binary", "resumed", 12) == train("source", "straight", 12)
    assert [event["step"] for event in events(tmp_path / "resumed", "restore")] == [4, 8]
    losses = [event["loss"] for event in events(tmp_path / "straight", "step")]
    assert losses[-1] < losses[0]


def test_no_shared_function_is_gone(release):
    then = set(json.loads((release / "symbols.json").read_text()))
    assert then and not then - set(symbols(BUILD))


def test_only_host_owned_classes_have_grown(release, built, tmp_path):
    include = release / "include"
    texts = {str(file.relative_to(include)): file.read_text() for file in include.rglob("*.h")}
    # Ops count too, since they pass from one plugin to another.
    headers = [
        name
        for name, text in texts.items()
        if name.startswith(("trainer/api/", "trainer/sdk/ops/ops.h")) or "TRAINER_API" in text
    ]
    marked = r"[Hh]ost-owned.*\n(?: *///.*\n)* *(?:struct|class) (?:TRAINER_API )?(\w+)"
    host_owned = set(re.findall(marked, "".join(texts.values())))
    cache = (built["source"] / "CMakeCache.txt").read_text()
    torch = Path(re.search("TRAINER_LIBTORCH:PATH=(.*)", cache)[1], "include")
    then, now = (layouts(each, headers, torch, tmp_path) for each in (include, BUILD / "include"))

    assert "Pass" in host_owned and len(then["trainer::Checkpointer"][1]) > 10
    for name, (size, virtuals) in then.items():
        if name.rpartition("::")[2] in host_owned:
            assert now[name][0] >= size and now[name][1][: len(virtuals)] == virtuals, name
        else:
            assert now[name] == (size, virtuals), name
