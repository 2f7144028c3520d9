"""File systems that have no locks, or cannot be written."""

import ctypes
import errno
import platform
import signal
import struct
import subprocess

import pytest
from driver import ENDLESS, PROBES
from program import DEADLINE_SECONDS, FAILED, PROGRAM, REFUSED, execute, wait_until

FLOCK_CALL = {"x86_64": 73, "aarch64": 32}
READERS = [
    ["eval", "run", f"--plugin={PROBES.parent}"],
    ["generate", "run", "--tokens=4"],
    ["report", "run", "--out=report.html"],
    ["ckpt", "ls", "run"],
    ["ckpt", "show", "run"],
    ["ckpt", "verify", "run"],
    ["ckpt", "diff", "run", "run"],
    ["ckpt", "convert", "run", "copy.mdl", "--to=mdl"],
]


def forbid_flock():
    """For `preexec_fn`: `flock` fails from now on, as on Lustre mounted without that option."""
    load_call, jump_if_equal, answer = 0x20, 0x15, 0x06
    fail_with, allow = 0x00050000, 0x7FFF0000
    rules = [
        (load_call, 0, 0, 0),
        (jump_if_equal, 0, 1, FLOCK_CALL[platform.machine()]),
        (answer, 0, 0, fail_with | errno.ENOSYS),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    prctl = ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(set_seccomp, ctypes.c_ulong(by_filter), program) == 0


def in_namespaces(*kinds):
    command = ["unshare", "--map-root-user", *kinds]
    if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        pytest.skip("this system allows no namespaces")
    return command


def as_on_another_host():
    """With process ids of its own, it cannot be looked up from here."""
    return in_namespaces("--pid", "--mount-proc", "--kill-child")


@pytest.mark.parametrize("ckpt", ["orbax", "mdl"])
def test_a_read_only_run_without_locks_can_be_read(run, ckpt):
    run.train({"ckpt": ckpt, "run.steps": 2}, preexec_fn=forbid_flock)
    read_only = [
        *in_namespaces("--mount"),
        "sh",
        "-c",
        'mount -o bind,ro run run && exec "$@"',
        "-",
    ]
    for command in READERS:
        result = execute(*read_only, PROGRAM, *command, cwd=run.workspace, preexec_fn=forbid_flock)
        assert "warning" not in result.stderr


def test_without_locks_a_second_run_is_refused_and_a_killed_one_resumes(run):
    with run.in_background(ENDLESS | {"checkpoint.every": 2}, preexec_fn=forbid_flock) as first:
        wait_until(lambda: run.events("checkpoint"), first)
        errors = run.train(expect=REFUSED, preexec_fn=forbid_flock).stderr
        assert f"in use by process {first.pid}" in errors
    run.train({"run.steps": run.last("step")["step"] + 1}, preexec_fn=forbid_flock)
    assert run.events("restore") and not list(run.dir.rglob(".*.lock"))


def test_without_locks_another_host_takes_over_only_from_a_silent_run(run):
    run.options |= ENDLESS | {"ckpt": "none"}
    elsewhere = {"under": as_on_another_host(), "preexec_fn": forbid_flock}
    with run.in_background(preexec_fn=forbid_flock, stderr=subprocess.PIPE, text=True) as first:
        wait_until(lambda: run.events("step"), first)
        with run.in_background(**elsewhere) as second:
            wait_until(lambda: second.poll() or len(run.events("start")) > 1)
            assert second.poll() == REFUSED
        first.send_signal(signal.SIGSTOP)
        with run.in_background(**elsewhere) as second:
            wait_until(lambda: len(run.events("start")) > 1, second)
            first.send_signal(signal.SIGCONT)
            first.communicate(timeout=DEADLINE_SECONDS)
            assert first.returncode == FAILED and second.poll() is None
