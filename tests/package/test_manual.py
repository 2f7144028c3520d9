"""The manual's commands work as written. Each one of every page runs, unless it is exempt here."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from installed import shell
from manual import FILES, blocks_of
from program import BUILD
from readers_files import provide_for

# Patterns for "PAGE: COMMAND", and why those commands cannot run here.
EXEMPT = {
    r"\./dev (?!run)|cmake -S \. |cmake --build build/own": "builds or tests the checkout again",
    r"--channel \./build/package": "needs the package that ./dev builds",
    r"--backend=cuda$|: nsys ": "needs a GPU",
    r": sbatch ": "needs Slurm",
    r": docker ": "needs a Docker engine",
    r"--rendezvous=": "needs several hosts",
    r": tensorboard ": "is a server that never ends",
    r"hf://datasets/": "needs the Hub, so test_hub.py has a server of its own",
    r"s3://": "needs a bucket, so tests/buckets has a server of its own",
    r"^first-plugin: ": "needs the page's C++, so test_new_plugins.py runs it",
}
# On these pages, a command that trains gets some more flags, since it would take minutes or hours,
# and one that generates writes few tokens.
FEW_STEPS = "--run.steps=2 --eval.batches=1"
ONE_SMALL_STEP = (
    "--run.steps=1 --eval.batches=1 --data.batch_size=1 "
    "--data.sequence_length=64 --data.overlong=cut"
)
SHORTENED = {
    **dict.fromkeys(["architecture", "data", "data-formats"], FEW_STEPS),
    **dict.fromkeys(["first-steps", "transforms"], FEW_STEPS),
    **dict.fromkeys(["README", "fine-tuning", "hugging-face", "lora", "models"], ONE_SMALL_STEP),
    "pretraining": ONE_SMALL_STEP,
    "post-training": "--run.steps=1 --eval.batches=1 --data.batch_size=2",
    "performance": "--data.batch_size=1",
}
# These take seconds as they are. The first must train in full for the answer below.
IN_FULL = re.compile("examples/from-text/|--coordinates")
# What the last command of a page must print.
LAST_OUTPUTS = {"pretraining": "you can renew it twice at the desk. [end of text]"}
TRAINS = re.compile(r"trainer( check)?($| --| \S+\.toml)")


def commands_of(page):
    """Each is one line, without its comment."""
    blocks = blocks_of(page.read_text(), "sh|bash|shell|console")
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [command for line in lines if (command := re.sub(r"\s\s+# .*", "", line).strip())]


def exemptions_for(page, command):
    return {pattern for pattern in EXEMPT if re.search(pattern, f"{page.stem}: {command}")}


PAGES = {
    page.stem: commands
    for page in FILES
    if (commands := [one for one in commands_of(page) if not exemptions_for(page, one)])
}


def shortened(command, page):
    if page not in SHORTENED or IN_FULL.search(command):
        return command
    if TRAINS.match(command):
        return f"{command} {SHORTENED[page]}"
    if command.startswith("trainer generate"):
        return f"{command} --tokens=4"
    return f"{command} --eval.batches=1" if "--objective.name" in command else command


@pytest.mark.parametrize("page", PAGES)
def test_its_commands_work(prefix, workspace, monkeypatch, page):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(sys.executable).parent}")
    monkeypatch.delenv("TMPDIR")  # torchrun leaves files there.
    shutil.copytree(prefix / "share/doc/trainer/examples", workspace / "examples")
    (workspace / "build").mkdir()
    for name in ("cpu", "own"):
        (workspace / "build" / name).symlink_to(BUILD)
    provide_for("\n".join(PAGES[page]), workspace)
    for written in PAGES[page]:
        # The program is built already, and the real home folder is not the test's to write in.
        command = written.replace("./dev run", "trainer").replace("~/", "./home/")
        done = shell(shortened(command, page), cwd=workspace)
    assert LAST_OUTPUTS.get(page, "") in done.stdout


def test_each_exemption_and_each_shortening_is_still_needed():
    used = [exemptions_for(page, one) for page in FILES for one in commands_of(page)]
    assert set().union(*used) == EXEMPT.keys()
    assert SHORTENED.keys() <= PAGES.keys()
