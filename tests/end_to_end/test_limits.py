"""Files at the documented limits, and beyond them, are refused within a cap on memory."""

import resource
import shutil
import struct

import pytest
from driver import measures_memory
from program import FAILED, REFUSED, trainer

MIB = 1 << 20
CAP = 2048 * MIB


def flat(size, item=b"[],", head=b'{"a":[', tail=b"0]}"):
    """As many values as fit, which is what takes a parser the most memory."""
    return head + item * ((size - len(head) - len(tail)) // len(item)) + tail


def keyed(size):
    return b"{" + b"".join(b'"%x":0,' % n for n in range(size // 64)) + b'"a":0}'


def deep(size):
    return b'{"a":' + b"[" * (size - 5)


def aliases(_):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 15)]
    return "\n".join(["k0: &k0 [laughs]", *lines]).encode()


def safetensors(make):
    return lambda size: struct.pack("<Q", size) + make(size).ljust(size)


TOKENIZER = ["config", "--data.tokenizer=tokenizer.json"]
# The file, its limit, its content for a size, and the command that reads it.
CASES = {
    "toml": ("job.toml", 16 * MIB, lambda size: flat(size, b"0,", b"a=[", b"0]"), ["job.toml"]),
    "deep toml": ("job.toml", 16 * MIB, lambda size: b"a=" + b"[" * (size - 2), ["job.toml"]),
    "yaml": ("a.yaml", MIB, flat, ["config", "import", "a.yaml"]),
    "deep yaml": ("a.yaml", MIB, deep, ["config", "import", "a.yaml"]),
    "aliases": ("a.yaml", MIB, aliases, ["config", "import", "a.yaml"]),
    "tokenizer": ("tokenizer.json", 128 * MIB, flat, TOKENIZER),
    "deep tokenizer": ("tokenizer.json", 128 * MIB, deep, TOKENIZER),
    "header": ("hf/model.safetensors", 10**8, safetensors(flat), ["ckpt", "verify", "hf"]),
    "deep header": ("hf/model.safetensors", 10**8, safetensors(deep), ["ckpt", "verify", "hf"]),
    "keys": ("hf/model.safetensors", 10**8, safetensors(keyed), ["ckpt", "verify", "hf"]),
    "config.json": ("hf/config.json", 10**8, flat, ["generate", "hf"]),
    "metadata": ("30/items/_METADATA", 64 * MIB, flat, ["ckpt", "show", "30"]),
    "keyed metadata": ("30/items/_METADATA", 64 * MIB, keyed, ["ckpt", "show", "30"]),
    "line": ("a.jsonl", 256 * MIB, flat, ["check", "--data.train=a.jsonl", "--data.cache_dir=."]),
    "deep metadata": ("30/items/_METADATA", 64 * MIB, deep, ["ckpt", "show", "30"]),
}


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


@pytest.mark.parametrize("case", CASES)
@measures_memory
def test_the_worst_file_within_a_limit_and_one_beyond_it(workspace, straight, case):
    name, limit, content, command = CASES[case]
    if name.startswith("hf/"):
        trainer("ckpt", "convert", straight.dir, "hf", "--to=hf", cwd=workspace)
    shutil.copytree(
        straight.checkpoint(30), workspace / "30", ignore=lambda *_: ["_checksums.json"]
    )
    for size in (limit, 2 * limit):
        with (workspace / name).open("wb") as file:
            file.write(content(limit))
            if size > limit:
                file.truncate(size)  # Sparse, so it takes no room.
        result = trainer(*command, cwd=workspace, expect=None, preexec_fn=cap_memory)
        assert result.returncode in (FAILED, REFUSED), result.stderr[:500]
        told = result.stdout + result.stderr
        assert "memory" not in told and name.rpartition("/")[2] in told and len(told) < 2000
