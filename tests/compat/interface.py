"""What programs and plugins may rely on, as the built program has it."""

import re

from program import trainer

KINDS = ["backend", "checkpointer", "data", "model", "optimizer", "scheduler", "transform"]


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
