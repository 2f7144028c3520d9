"""Uses an installation as a stranger would."""

import json

from program import DONE, execute


def shell(script, cwd):
    return execute("bash", "-euo", "pipefail", "-c", script, cwd=cwd)


def kit(*arguments, cwd, expect=DONE):
    """The kit's records, by result."""
    result = execute("trainer", "plugins", "test", *arguments, "--json", cwd=cwd, expect=expect)
    found = {"passed": [], "skipped": [], "failed": []}
    for record in json.loads(result.stdout):
        found[record["result"]].append(record)
    return found
