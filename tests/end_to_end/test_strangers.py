"""Who gets into a run. Each test has hosts of its own, made of network namespaces."""

import hashlib
import os
import re
import shutil
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from driver import ENDLESS, Run
from hosts import errors_of, launchers, listening_ports, private_sockets, together, two_hosts
from program import DEADLINE_SECONDS, DONE, FAILED, PREEMPTED, REFUSED, wait_until

SECRET = "a secret of more than 32 characters"
OTHER_SECRET = {"TRAINER_SECRET": "another secret of more than 32 characters"}
ALL_SERVICES = ENDLESS | {"elastic.enabled": True, "ckpt": "multitier"}
NOBODY = 65534
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="it needs OpenSSL's program")


@pytest.fixture
def hosts():
    with two_hosts() as pair:
        yield pair


def with_homes(starts, *homes):
    """The secret is to come from a file in each home."""
    return [
        start | {"env": {"TRAINER_SECRET": "", "XDG_CONFIG_HOME": "", "HOME": str(home)}}
        for start, home in zip(starts, homes, strict=False)
    ]


def secret_in(home):
    return home / ".config/trainer/secret"


@contextmanager
def with_all_services(run, hosts):
    """Gives the launchers, once the first has a store, a registrar and a replicator."""
    starts = [
        start | {"env": {"TRAINER_SECRET": SECRET}}
        for start in launchers(
            hosts,
            ALL_SERVICES | {"checkpoint.local_dir": "ram-0"},
            {"checkpoint.local_dir": "ram-1"},
        )
    ]
    with together(run, *starts) as processes:
        wait_until(lambda: len(listening_ports(processes[0].pid)) == 3, processes[0])
        yield processes


def test_one_host_has_only_private_sockets_and_needs_no_secret(run):
    no_home = {"TRAINER_SECRET": "", "XDG_CONFIG_HOME": "", "HOME": str(run.workspace / "home")}
    options = ALL_SERVICES | {"workers": 2, "checkpoint.local_dir": "ram"}
    with run.in_background(options, env=no_home) as launcher:
        wait_until(lambda: run.events("step"), launcher)
        assert not listening_ports(launcher.pid)
        assert len(private_sockets(launcher.pid)) == 2
    assert not secret_in(run.workspace / "home").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_the_store_answers_its_owner_and_no_other_user(run):
    count_the_keys = (5).to_bytes(8, "little") + bytes([1, 8, 0, 0, 0])
    ask = f"""
import os, socket, sys
os.setuid(int(sys.argv[2]))
with socket.socket(socket.AF_UNIX) as store:
    store.connect("\\0" + sys.argv[1][1:])
    try:
        store.sendall({count_the_keys!r})
        print(len(store.recv(100)))
    except ConnectionError:
        print(0)
"""
    with run.in_background(ENDLESS | {"workers": 2}) as launcher:
        wait_until(lambda: run.events("step"), launcher)
        [name] = private_sockets(launcher.pid)
        owner, other = (
            int(subprocess.check_output([sys.executable, "-c", ask, name, str(user)]))
            for user in (0, NOBODY)
        )
    assert owner > 0 and other == 0


@needs_openssl
def test_every_service_takes_only_tls_with_the_secret(run, hosts):
    def is_let_in(port, secret):
        key = hashlib.sha256(secret.encode()).hexdigest()
        client = ["openssl", "s_client", "-connect", f"{hosts[0].address}:{port}", "-psk", key]
        result = subprocess.run(
            [*hosts[1].enter(), *client], input=b"", capture_output=True, timeout=DEADLINE_SECONDS
        )
        return result.returncode == 0 and b"Reused, TLSv1.3" in result.stdout

    with with_all_services(run, hosts) as processes:
        for port in listening_ports(processes[0].pid):
            assert is_let_in(port, SECRET) and not is_let_in(port, "not " + SECRET)
        wait_until(lambda: run.events("step"), processes[0])
        for pid in [process.pid for process in processes] + run.last("start")["pids"]:
            assert SECRET not in Path(f"/proc/{pid}/cmdline").read_text()
        processes[0].terminate()
        assert SECRET not in "".join(errors_of(processes, PREEMPTED))
    for file in run.workspace.rglob("*"):
        assert not file.is_file() or SECRET.encode() not in file.read_bytes()


@needs_openssl
def test_a_certificate_is_no_substitute_for_the_secret(run, hosts):
    certify = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=first -keyout key -out cert"
    subprocess.run(certify.split(), cwd=run.workspace, check=True, capture_output=True)
    serve = f"openssl s_server -quiet -key key -cert cert -accept {hosts[0].address}:29500"
    with subprocess.Popen(
        [*hosts[0].enter(), *serve.split()], cwd=run.workspace, stdin=subprocess.PIPE
    ) as server:
        try:
            with together(run, launchers(hosts, {"mesh.timeout_seconds": 20})[1]) as processes:
                assert "is not the first host" in errors_of(processes, FAILED)[0]
        finally:
            server.kill()


def test_a_host_with_another_secret_cannot_take_an_empty_seat(run, hosts):
    first, second = launchers(
        hosts, ENDLESS | {"elastic.enabled": True, "elastic.timeout_seconds": 2}
    )
    with together(run, first) as (launcher,):
        wait_until(lambda: run.events("step"), launcher)
        with together(run, second | {"env": OTHER_SECRET}) as stranger:
            wait_until(lambda: stranger[0].poll() or run.events("membership"), launcher)
            assert not run.events("membership")
            assert "has another secret than this host" in errors_of(stranger, REFUSED)[0]
        launcher.terminate()
        assert "was turned away" in errors_of([launcher], PREEMPTED)[0]


def test_hosts_that_share_a_home_need_no_set_up(run, hosts):
    home = run.workspace / "home"
    with together(run, *with_homes(launchers(hosts), home, home)) as processes:
        errors_of(processes, DONE)
    assert list(secret_in(home).parent.iterdir()) == [secret_in(home)]
    assert stat.S_IMODE(secret_in(home).stat().st_mode) == 0o600
    assert re.fullmatch("[0-9a-f]{64}\n", secret_in(home).read_text())


def test_a_host_with_a_home_of_its_own_is_told_what_to_copy(run, hosts):
    homes = [run.workspace / "first", run.workspace / "second"]
    first, second = with_homes(launchers(hosts), *homes)
    with together(run, first) as waiting:
        with together(run, second) as lacking:
            assert f"Copy {secret_in(homes[1])} here" in errors_of(lacking, REFUSED)[0]
        shutil.copytree(homes[0] / ".config", homes[1] / ".config")
        with together(run, second) as provided:
            errors_of(waiting + provided, DONE)


@pytest.mark.parametrize(
    ("text", "mode", "words"), [(SECRET, 0o644, "chmod 600"), ("guess", 0o600, "fewer than 32")]
)
def test_a_secret_that_is_none_is_refused(workspace, hosts, text, mode, words):
    secret_in(workspace).parent.mkdir(parents=True)
    secret_in(workspace).write_text(text)
    secret_in(workspace).chmod(mode)
    start = with_homes(launchers(hosts, {"mesh.timeout_seconds": 4}), workspace)[0]
    with together(Run(workspace), start) as processes:
        [errors] = errors_of(processes, REFUSED)
    assert words in errors and text not in errors.replace("guessed", "")
