"""A release's plugins compile unchanged and work, and a binary for other headers is refused."""

from pathlib import Path

import pytest
from interface import KINDS
from program import BUILD, REFUSED, events, execute, json_from, trainer

EXAMPLES = Path(__file__).parent / "examples"
CHOICES = [
    f"--{kind}.name=old_{kind}" for kind in KINDS if kind not in ("checkpointer", "transform")
]
CHOICES += ["--ckpt=old_checkpointer", "--transform.0.name=old_transform"]


@pytest.fixture(scope="session")
def plugins(release):
    """The folder with the release's examples, built with today's SDK."""
    folder = release / "build"
    settings = [f"-DRELEASE={release}", f"-DTrainer_ROOT={BUILD}"]
    execute("cmake", "-S", EXAMPLES, "-B", folder, *settings, cwd=release)
    execute("cmake", "--build", folder, "--parallel", "2", cwd=release)
    return folder / "plugins"


def test_all_seven_train_together_and_resume(plugins, tmp_path):
    def train(name, steps):
        flags = [f"--plugin={plugins}", f"--run.dir={name}", f"--run.steps={steps}"]
        trainer(*CHOICES, *flags, "--run.threads=1", cwd=tmp_path)
        return events(tmp_path / name, "done")[-1]["state_digest"]

    train("resumed", 4)
    assert train("resumed", 12) == train("straight", 12)
    assert [event["step"] for event in events(tmp_path / "resumed", "restore")] == [4]
    losses = [event["loss"] for event in events(tmp_path / "straight", "step")]
    assert losses[-1] < losses[0]


def test_a_binary_for_other_headers_is_refused_before_it_is_loaded(plugins, tmp_path):
    ours, other = json_from("--version", cwd=tmp_path)["headers"], "0123456789abcdef"
    binary = (plugins / "old_scheduler.so").read_bytes().replace(ours.encode(), other.encode())
    # Loading it would fail for want of this library, with another message.
    (tmp_path / "stale.so").write_bytes(binary.replace(b"libtrainer_sdk", b"libtrainer_xyz"))
    flags = ["--plugin=stale.so", "--scheduler.name=old_scheduler"]
    message = trainer(*flags, cwd=tmp_path, expect=REFUSED).stderr
    assert all(word in message for word in ("stale.so", ours, other, "rebuild"))
