"""Hosts made of network namespaces, and the sockets that processes listen on."""

import ipaddress
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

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


def listening_addresses(pids):
    listening_state = "0A"
    addresses = set()
    for pid in pids:
        process = Path(f"/proc/{pid}")
        owned = {os.path.realpath(link).rpartition("/")[2] for link in (process / "fd").iterdir()}
        for table in process.glob("net/[tu][cd]p*"):
            for line in table.read_text().splitlines()[1:]:
                fields = line.split()
                listens = fields[3] == listening_state or table.name.startswith("udp")
                if listens and f"socket:[{fields[9]}]" in owned:
                    addresses.add(str(decode_address(fields[1].split(":")[0])))
    return addresses
