"""What programs and plugins may rely on, as the installation in `prefix` has it."""

import os
import re

from program import execute, trainer

KINDS = ["backend", "checkpointer", "data", "model", "optimizer", "scheduler", "transform"]
SHARED_LIBRARIES = ["libtrainer_api.so", "libtrainer_io.so", "libtrainer_tensor_api.so"]


def defaults():
    """Of every option, by its component or section, and its key."""
    page = trainer("plugins", "--markdown").stdout
    found = {}
    for topic, text in re.findall(r"^#+ `(.+?)`$(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL):
        for key, default in re.findall(r"^\| `\w+\.(.+?)` \| .*? \| (.*?) \| ", text, re.MULTILINE):
            found[f"{topic}: {key}"] = default
        for first, keys in re.findall(r"^As for `(.+?)`: (.*)", text, re.MULTILINE):
            found |= {f"{topic}: {k}": found[f"{first}: {k}"] for k in re.findall("`(.+?)`", keys)}
    assert found["[run]: seed"] == "0" and found["checkpointer orbax: keep"] == "3"
    # A default that is told in words may be told in others.
    return {
        key: "derived" if re.search("[a-z] [a-z]", default) else default
        for key, default in found.items()
        if not key.startswith("backend cuda")
    }


def symbols(prefix):
    """Those that are only in the shared libraries; a plugin has its own inline functions."""
    listing = execute("nm", "--dynamic", "--defined-only", *SHARED_LIBRARIES, cwd=prefix / "lib")
    return sorted(set(re.findall(r" T (_ZNK?7trainer\w+)", listing.stdout)))


def layouts(include, headers, torch_include, scratch):
    """By class, GCC's account of its size and of its virtual functions."""
    (scratch / "all.cpp").write_text("".join(f"#include <{name}>\n" for name in headers))
    flags = ["-std=c++20", "-DAT_PER_OPERATOR_HEADERS", f"-I{include}", f"-I{torch_include}"]
    execute(
        os.environ["CXX"], *flags, "-fsyntax-only", "-fdump-lang-class=dump", "all.cpp", cwd=scratch
    )
    dump = (scratch / "dump").read_text()
    tables = dict(re.findall(r"^Vtable for (trainer::\S+)\n.*\n((?:.+\n)+)", dump, re.MULTILINE))
    return {
        name: (int(size), tables.get(name, "").splitlines())
        for name, size in re.findall(r"^Class (trainer::[\w:]+)\n +size=(\d+)", dump, re.MULTILINE)
    }
