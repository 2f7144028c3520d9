"""What `ckpt convert` leaves when it is stopped or killed."""

import signal
import subprocess
from contextlib import contextmanager

import pytest
from driver import disk_fault, snapshot
from program import DEADLINE_SECONDS, PROGRAM, REFUSED, started, trainer, wait_until

# The disk fault holds up the writes below this folder.
OUT = "new folder"
each_format = pytest.mark.parametrize("target", ["orbax", "mdl", "hf"])


def arguments(source, target):
    return ["ckpt", "convert", source, f"{OUT}/copy", f"--to={target}"]


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def files_in(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


@contextmanager
def held_conversion(workspace, source, target, under=()):
    """Gives a process that has begun to write, and the file whose creation lets it go on."""
    release = workspace.parent / "release"
    locks = 1 if target == "hf" else 2
    command = [*under, PROGRAM, *arguments(source, target)]
    env = disk_fault(release, OUT, after=locks + 3)
    with started(*command, cwd=workspace, env=env, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: any(f.suffix != ".lock" for f in files_in(workspace)), process)
        yield process, release


@each_format
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_conversion_leaves_nothing(workspace, straight, target, stop):
    with held_conversion(workspace, straight.dir, target, ["env", "--default-signal"]) as held:
        process, release = held
        process.send_signal(stop)
        release.touch()
        assert process.wait(DEADLINE_SECONDS) == -stop
    assert snapshot(workspace) == {}


def test_a_conversion_under_nohup_outlives_its_terminal(workspace, straight):
    with held_conversion(workspace, straight.dir, "hf", ["env", "--ignore-signal=HUP"]) as held:
        process, release = held
        process.send_signal(signal.SIGHUP)
        release.touch()
        assert process.wait(DEADLINE_SECONDS) == 0
    assert names_in(workspace / OUT) == ["copy"]


@each_format
def test_a_retry_removes_what_a_kill_has_left(workspace, straight, target):
    with held_conversion(workspace, f"{straight.dir}@10", target):
        pass
    assert files_in(workspace)
    trainer(*arguments(straight.dir, target), cwd=workspace)
    assert names_in(workspace / OUT) == ["copy"]
    if target != "hf":
        assert len(names_in(workspace / OUT / "copy")) == 1


@each_format
def test_a_conversion_under_way_is_not_taken_for_a_killed_one(workspace, straight, target):
    with held_conversion(workspace, straight.dir, target) as (process, release):
        second = trainer(*arguments(straight.dir, target), cwd=workspace, expect=REFUSED)
        assert f"in use by process {process.pid}" in second.stderr
        release.touch()
        assert process.wait(DEADLINE_SECONDS) == 0
    trainer("ckpt", "verify", f"{OUT}/copy", cwd=workspace)
