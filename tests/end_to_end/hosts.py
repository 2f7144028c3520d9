"""Hosts made of network namespaces, and the sockets that processes listen on."""

import ipaddress
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from program import DEADLINE_SECONDS

# Says when the namespace exists, and keeps it until its input is closed.
HOLD = ["sh", "-c", "echo ready; read line"]


@dataclass
class Host:
    holder: int
    address: str

    def enter(self):
        """Goes before a command that is to run there."""
        return ["nsenter", f"--target={self.holder}", "--user", "--net", "--preserve-credentials"]

    def ip(self, *arguments):
        subprocess.run([*self.enter(), "ip", *arguments], check=True)


@contextmanager
def two_hosts():
    """A cable joins them to each other, and to nothing else."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"network namespaces need {missing}")
    with ExitStack() as stack:

        def create(address, *command):
            holder = stack.enter_context(
                subprocess.Popen([*command, *HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            if not holder.stdout.readline():
                pytest.skip("this system allows no network namespaces")
            return Host(holder.pid, address)

        first = create("10.7.0.1", "unshare", "--map-root-user", "--net")
        second = create("10.7.0.2", *first.enter(), "unshare", "--net")
        peer = ["peer", "name", "cable", "netns", str(second.holder)]
        first.ip("link", "add", "cable", "type", "veth", *peer)
        for host in (first, second):
            host.ip("address", "add", f"{host.address}/24", "dev", "cable")
            host.ip("link", "set", "cable", "up")
            host.ip("link", "set", "lo", "up")
        yield first, second


@contextmanager
def together(run, *starts):
    """Each start is the arguments of `in_background`."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(run.in_background(stderr=subprocess.PIPE, text=True, **start))
            for start in starts
        ]


def errors_of(processes, expect):
    errors = [process.communicate(timeout=DEADLINE_SECONDS)[1] for process in processes]
    assert [process.returncode for process in processes] == [expect] * len(processes), errors
    return errors


def launchers(hosts, options=None, second_options=None):
    meeting = {"nodes": 2, "rendezvous": f"{hosts[0].address}:29500"} | (options or {})
    return [
        {"under": hosts[0].enter(), "options": meeting | {"node-rank": 0}},
        {"under": hosts[1].enter(), "options": meeting | {"node-rank": 1} | (second_options or {})},
    ]


def decode_address(text):
    """From /proc/net, which has words of 32 bits in the machine's order."""
    words = [text[start : start + 8] for start in range(0, len(text), 8)]
    return ipaddress.ip_address(
        b"".join(int(word, 16).to_bytes(4, sys.byteorder) for word in words)
    )


def sockets_of(pid, tables, inode_column):
    """The table's name and the fields of each line in /proc/net that is about this process."""
    process = Path(f"/proc/{pid}")
    owned = set()
    for link in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            owned.add(str(link.readlink()))
    for table in process.glob(f"net/{tables}"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if f"socket:[{fields[inode_column]}]" in owned:
                yield table.name, fields


def listeners(pid):
    listening_state = "0A"
    for table, fields in sockets_of(pid, "[tu][cd]p*", 9):
        if fields[3] == listening_state or table.startswith("udp"):
            address, port = fields[1].split(":")
            yield str(decode_address(address)), int(port, 16)


def listening_addresses(pids):
    return {address for pid in pids for address, _ in listeners(pid)}


def listening_ports(pid):
    return {port for _, port in listeners(pid)}


def private_sockets(pid):
    """The names of the Unix sockets at which it listens."""
    listens = "00010000"
    return [fields[7] for _, fields in sockets_of(pid, "unix", 6) if fields[3] == listens]
