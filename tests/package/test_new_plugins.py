"""`plugins new`, the SDK's CMake package, the guide, and the kit on plugins with faults."""

import re
import tomllib

import pytest
from faults import FAULTS, plant
from installed import kit, shell
from program import FAILED, REFUSED, REPOSITORY, events, execute


@pytest.mark.parametrize("kind", FAULTS)
def test_a_new_plugin_passes_the_kit_and_trains_and_a_broken_one_fails(
    kind, workspace, monkeypatch
):
    advice = execute("trainer", "plugins", "new", kind, "mine", cwd=workspace).stdout
    shell(advice.replace("steps=100", "steps=5 --eval.batches=1"), cwd=workspace)
    assert events(workspace / "runs/mine", "done")[0]["step"] == 5
    config = tomllib.loads((workspace / "runs/mine/config.toml").read_text())
    section = config["checkpoint" if kind == "checkpointer" else kind]
    assert (section[0] if kind == "transform" else section)["name"] == "mine"

    source = workspace / "mine/plugin.cpp"
    source.write_text(plant(kind, source.read_text()))
    execute("cmake", "--build", "mine/build", cwd=workspace)
    for fault, check, _, _ in FAULTS[kind]:
        monkeypatch.setenv("FAULT", fault)
        found = kit("mine/build/mine.so", cwd=workspace, expect=FAILED)
        assert check in [record["check"] for record in found["failed"]], (fault, found)


def test_the_guide_works_as_written(workspace):
    guide = (REPOSITORY / "docs/guides/first-plugin.md").read_text()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "cpp":
            (workspace / "signum/plugin.cpp").write_text(block)
        elif language == "sh":
            shell(block, cwd=workspace)
    losses = [event["loss"] for event in events(workspace / "runs/signum", "step")]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["new", "optimiser", "mine"], "the nearest is optimizer"),
        (["new", "optimizer", "adamw"], "optimizers.so has"),
        (["new", "model", "../mine"], "cannot name a plugin"),
        (["new", "model", "a;b"], "cannot name a plugin"),
        (["new", "model", "taken"], "exists already"),
        (["new", "model"], "NAME is required"),
        (["test", "absent.so"], "No such file"),
        (["test", "taken"], "no plugin stamp|not a shared library|ELF"),
        (["test", "."], "is a folder"),
    ],
)
def test_a_wrong_request_is_refused_and_writes_nothing(workspace, arguments, told):
    (workspace / "taken").write_text("mine")
    result = execute("trainer", "plugins", *arguments, cwd=workspace, expect=REFUSED)
    assert re.search(told, result.stderr)
    assert [(path.name, path.read_text()) for path in workspace.iterdir()] == [("taken", "mine")]
