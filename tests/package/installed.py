"""Uses an installation as a stranger would."""

import json
import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRAINER_BUILD", REPOSITORY / "build/cpu"))
DONE, FAILED, REFUSED = 0, 1, 2


def run(*command, cwd, expect=DONE):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert expect in (None, result.returncode), result.stdout + result.stderr
    return result


def shell(script, cwd):
    return run("bash", "-euo", "pipefail", "-c", script, cwd=cwd)


def kit(*arguments, cwd, expect=DONE):
    """The kit's records, by result."""
    result = run("trainer", "plugins", "test", *arguments, "--json", cwd=cwd, expect=expect)
    found = {"passed": [], "skipped": [], "failed": []}
    for record in json.loads(result.stdout):
        found[record["result"]].append(record)
    return found


def events(folder, name):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == name]
