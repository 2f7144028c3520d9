"""Token files that are damaged, and what the cache and `data tokenize` leave on a disk."""

import gzip
import os
import signal
import stat
import subprocess
import tarfile
import time

import pytest
from driver import ENDLESS, Run, disk_fault, make_text, refusal, snapshot
from program import FAILED, PROGRAM, REPOSITORY, execute, trainer, wait_until
from test_file_systems import forbid_flock

# Two steps read every token.
WHOLE_EPOCH = {"run.steps": 2, "data.sequence_length": 64, "data.batch_size": 64}
TEXT = make_text(8000)
DAY = 24 * 3600


def zero(file, offset, size=2048):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(bytes(size))


def tokenize(workspace, *flags):
    (workspace / "a.txt").write_text(TEXT)
    trainer("data", "tokenize", "a.txt", "--tokenizer=bytes", "--out=t", *flags, cwd=workspace)
    return sorted((workspace / "t").iterdir())


def packed(workspace, name="a"):
    """A compressed text is cached however small it is."""
    (workspace / f"{name}.txt.gz").write_bytes(gzip.compress(TEXT.encode()))
    return {"data.train": f"{name}.txt.gz", "data.cache_dir": "cache", "run.steps": 1}


def entries(cache):
    return set(cache.glob("*.trainer-cache"))


def test_a_damaged_shard_stops_the_run_that_reads_it(workspace):
    (shard,) = tokenize(workspace)
    run = Run(workspace, options=WHOLE_EPOCH | {"data.train": "t"})
    run.train()
    zero(shard, 2000)
    errors = run.train({"run.steps": 4}, expect=FAILED).stderr
    assert "000000.tokens is damaged" in errors and "checksum" in errors


def test_a_shard_without_block_checksums_is_verified_at_the_start(workspace):
    with tarfile.open(REPOSITORY / "tests/compat/releases/0.1.0.tar.xz") as release:
        shard = workspace / "000000.tokens"
        shard.write_bytes(release.extractfile("./stored/tokens/000000.tokens").read())
    command = ["data", "show", f"--data.train={shard}", "--data.sequence_length=16"]
    assert "squared" in trainer(*command, cwd=workspace).stdout
    zero(shard, 500, 100)
    assert "000000.tokens is damaged" in refusal(*command, cwd=workspace)


def test_a_damaged_cache_entry_is_never_trained_on_and_is_made_again(workspace):
    job = packed(workspace) | WHOLE_EPOCH
    straight, run = Run(workspace, "straight", job), Run(workspace, options=job)
    straight.train({"run.steps": 4})
    run.train()
    (entry,) = entries(workspace / "cache")
    zero(entry / "0", 2000)
    assert "is damaged" in run.train({"run.steps": 4}, expect=FAILED).stderr
    run.train({"run.steps": 4})
    assert run.outcome() == straight.outcome()


def test_an_edit_anywhere_in_a_large_foreign_file_is_noticed(workspace):
    ids = workspace / "a.bin"
    ids.write_bytes(b"\1\0" * (17 << 20))
    job = {"data.train": "a.bin", "data.format": "u16", "data.cache_dir": "cache"}
    run = Run(workspace, options=job | {"eval.batches": 1})
    run.train({"run.steps": 1})
    ids.touch()
    run.train({"run.steps": 2})
    before = ids.stat()
    zero(ids, 10_000)
    os.utime(ids, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "the training data has changed" in run.train({"run.steps": 3}, expect=2).stderr


@pytest.mark.parametrize("lost", [0, 1, -1])
def test_an_incomplete_set_of_shards_is_refused(workspace, lost):
    shard = tokenize(workspace, "--shard-tokens=2000")[lost]
    shard.unlink()
    assert f"{shard.name} is missing" in refusal("check", "--data.train=t", cwd=workspace)


@pytest.mark.parametrize(("name", "size"), [("t/000000.tokens", 1000), ("a.bin", 15_990)])
def test_a_file_that_is_truncated_during_a_run_is_a_clear_failure(workspace, name, size):
    tokenize(workspace)
    (workspace / "a.bin").write_bytes(b"\1\0" * 8000)
    run = Run(workspace, options=ENDLESS | {"data.train": name, "data.format": "u16"})
    with run.in_background(stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: run.events("step"), process)
        os.truncate(workspace / name, size)
        seen = len(run.events("step"))
        # It reads some steps ahead.
        wait_until(lambda: process.poll() is not None or len(run.events("step")) > seen + 500)
        assert process.poll() == FAILED
        assert f"{name} is damaged: it was truncated" in process.stderr.read()


def test_the_cache_is_private_and_check_leaves_none(workspace):
    home = {"XDG_CACHE_HOME": str(workspace / "home")}
    run = Run(workspace, options=packed(workspace) | {"data.cache_dir": None})
    before = snapshot(workspace)
    trainer("check", *run.arguments(), cwd=workspace, env=home)
    assert snapshot(workspace) == before
    run.train(env=home, umask=0)
    cache = workspace / "home/trainer/data"
    assert entries(cache)
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in [cache, *cache.rglob("*")])


def test_the_cache_loses_old_entries_and_then_the_least_recently_used(workspace):
    made = []

    def use(name, options=None):
        Run(workspace, name, jobs[name] | {"ckpt": "none"}).train(options)
        made.extend(entries(workspace / "cache") - set(made))
        return entries(workspace / "cache")

    jobs = {name: packed(workspace, name) for name in "abcd"}
    use("a")
    use("b")
    for entry, days in zip(made, (3, 2), strict=True):
        os.utime(entry, (time.time() - days * DAY,) * 2)
    use("a")
    room_for_two = {"data.cache_gigabytes": 2.5 * len(TEXT) / 1e9}
    assert use("c", room_for_two) == {made[0], made[2]}
    os.utime(made[0], (time.time() - 31 * DAY,) * 2)
    assert use("d") == {made[2], made[3]}
    assert use("d", {"data.cache_gigabytes": 0}) == {made[3]}


def test_a_read_only_cache_is_read_and_a_text_that_it_lacks_still_trains(workspace):
    run = Run(workspace, options=packed(workspace) | {"ckpt": "none"})
    run.train()
    mount = 'mount --bind cache cache && mount -o remount,bind,ro cache && exec "$@"'
    read_only = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*read_only, "true"], cwd=workspace).returncode != 0:
        pytest.skip("this system gives no mount namespace")
    for options, is_cached in [({}, True), (packed(workspace, "b"), False)]:
        command = [*read_only, PROGRAM, *run.arguments(options | {"run.dir": str(is_cached)})]
        result = execute(*command, cwd=workspace)
        assert ("cannot be written" not in result.stderr) == is_cached


def test_workers_fill_the_cache_on_a_disk_without_locks(workspace):
    run = Run(workspace, options=packed(workspace) | {"workers": 2})
    run.train(preexec_fn=forbid_flock)
    (entry,) = entries(workspace / "cache")
    written = (entry / "0").stat().st_mtime_ns
    run.train({"run.steps": 2}, preexec_fn=forbid_flock)
    assert (entry / "0").stat().st_mtime_ns == written


def test_what_a_killed_start_left_in_the_cache_goes_at_the_next(workspace):
    run = Run(workspace, options=packed(workspace))
    run.train(env=disk_fault("kill", ".trainer-cache", after=1), expect=-signal.SIGKILL)
    run.train()
    (entry,) = entries(workspace / "cache")
    assert {file.name for file in entry.iterdir()} == {"0", "1", "lock", "receipt"}


def test_an_interrupted_tokenizing_leaves_nothing_and_a_killed_one_nothing_after_its_retry(
    workspace,
):
    (workspace / "a.txt").write_text(TEXT)
    command = ["data", "tokenize", "a.txt", "--tokenizer=bytes", "--out=t", "--shard-tokens=2000"]
    go_on = workspace.parent / "go on"
    held = os.environ | disk_fault(go_on, "000001.tokens")
    with subprocess.Popen([PROGRAM, *command], cwd=workspace, env=held) as process:
        wait_until(lambda: any(workspace.rglob("000001.tokens")), process)
        process.send_signal(signal.SIGINT)
        go_on.touch()
    assert process.returncode == -signal.SIGINT
    assert {path.name for path in workspace.iterdir()} == {"a.txt"}

    trainer(*command, cwd=workspace, env=disk_fault("kill", "000001"), expect=-signal.SIGKILL)
    trainer(*command, cwd=workspace)
    assert {path.name for path in workspace.iterdir()} == {"a.txt", "t"}
