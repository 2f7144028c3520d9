"""The manual's commands work as written. TRAINER_MANUAL=all adds the slow pages."""

import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from installed import REPOSITORY, shell
from readers_files import provide_for

# The guide to plugins has a test of its own, and the others are about the checkout.
ELSEWHERE = {"architecture", "building", "first-plugin", "hardening", "installing"}
# These need a download, a thousand steps or eight workers.
SLOW = {"data", "data-formats", "elastic", "fine-tuning", "generation", "huggingface", "lora"}
SLOW |= {"maxtext", "mesh", "models", "pretraining", "running", "transforms", "workers"}
# The checkout, Slurm, a GPU, a server that never ends, and other hosts.
NOT_HERE = re.compile(r"^(\./dev|sbatch|nsys|tensorboard) |--rendezvous")
# A long run is stopped, and then ends at its next step, with an evaluation.
IMPATIENT = """
trainer() {
  [[ $1 == --* || $1 == *.toml ]] || { command trainer "$@"; return; }
  timeout --foreground --preserve-status 30 trainer "$@" ||
    { (($? == 75)) && command trainer "$@" --eval.every=1 --eval.batches=1 --eval.target_loss=99; }
}
"""


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(map(textwrap.dedent, blocks)).replace("\\\n", "").splitlines()
    return [line for line in lines if not NOT_HERE.search(line)]


PAGES = {
    page.stem: commands
    for page in sorted((REPOSITORY / "docs").glob("*.md"))
    if (commands := commands_of(page)) and page.stem not in ELSEWHERE
    if page.stem not in SLOW or os.environ.get("TRAINER_MANUAL") == "all"
}


@pytest.mark.parametrize("page", PAGES)
def test_its_commands_work(prefix, workspace, monkeypatch, page):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(sys.executable).parent}")
    monkeypatch.delenv("TMPDIR")  # torchrun leaves files there.
    shutil.copytree(prefix / "share/doc/trainer/examples", workspace / "examples")
    provide_for("\n".join(PAGES[page]), workspace)
    for command in PAGES[page]:
        shell(IMPATIENT * (page in SLOW) + command, cwd=workspace)


def test_each_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                file,
                anchor,
            )
