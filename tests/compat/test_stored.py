"""What a release stored opens whole, and its runs go on."""

import json
import shutil

import pytest
from interface import defaults
from program import REPOSITORY, events, json_from, trainer

# Each gave a wrong result, lost work or time, or refused a job that can run. The changelog says how
# to get the old value back.
CHANGED_DEFAULTS = {
    "alpha",
    "epochs",
    "every",
    "init_method",
    "keep_best",
    "ns_dtype",
    "recompute",
    "rotary",
    "steps_per_epoch",
    "stop_signals",
}


@pytest.fixture
def stored(release, tmp_path):
    return shutil.copytree(release / "stored", tmp_path / "stored")


def test_each_run_goes_on_as_it_would_have(stored):
    for name, expected in json.loads((stored / "expected.json").read_text()).items():
        assert json_from("ckpt", "show", name, cwd=stored)["tensors"] == expected["tensors"]
        trainer("job.toml", *expected["flags"], f"--run.dir={name}", "--run.steps=8", cwd=stored)
        assert [event["step"] for event in events(stored / name, "restore")] == [4], name
        losses = [event["loss"] for event in events(stored / name, "step")]
        # Not to the bit, since the processor may be another.
        assert losses == pytest.approx(expected["losses"], rel=1e-5), name
        for kind in ("start", "step", "eval", "save", "checkpoint", "done"):
            then, *_, now = events(stored / name, kind)
            assert then.keys() <= now.keys(), name


def test_repeating_a_finished_run_finds_no_option_changed(stored):
    for name, expected in json.loads((stored / "expected.json").read_text()).items():
        result = trainer("job.toml", *expected["flags"], f"--run.dir={name}", cwd=stored)
        assert "was unset" not in result.stderr, name


def test_a_runs_own_configuration_its_report_and_its_export_still_work(stored):
    then = events(stored / "orbax", "eval")[-1]["loss"]
    flags = ["--data.eval=text.txt", "--data.sequence_length=16", "--precision.dtype=fp32"]
    flags += ["--data.tokenizer=bytes"]  # The export's would end the text with a token.
    ours, exported = (json_from("eval", name, *flags, cwd=stored) for name in ("orbax", "hf"))
    assert exported["loss"] == pytest.approx(ours["loss"]) == pytest.approx(then, rel=0.05)
    trainer("report", "orbax", "mdl", "--out=report.html", cwd=stored)
    trainer("orbax/config.toml", "--data.train=tokens", "--run.steps=5", cwd=stored)
    assert events(stored / "orbax", "done")[-1]["step"] == 5


def test_each_option_remains_with_its_default_unless_the_changelog_names_it(release):
    then, now = json.loads((release / "defaults.json").read_text()), defaults()
    assert not then.keys() - now.keys()
    changed = {key.partition(": ")[2].split(".")[-1] for key in then if now[key] != then[key]}
    assert changed == CHANGED_DEFAULTS
    changelog = (REPOSITORY / "CHANGELOG.md").read_text()
    assert {
        name for name in changed if f"{name} = " not in changelog and f"{name}=" not in changelog
    } == set()
