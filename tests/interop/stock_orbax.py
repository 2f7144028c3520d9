"""Runs our program, and stock Orbax in a Python of its own."""

import os
import pickle
import subprocess
from pathlib import Path

BUILD = Path(os.environ["TRAINER_BUILD"])


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return result.stdout


def restore_each(folders, mode="plain"):
    """For each folder, the steps that Orbax finds and the leaves of the latest by their paths."""
    output = folders[0].parent / "restored.pickle"
    script = Path(__file__).with_name("orbax_restore.py")
    run(os.environ["TRAINER_ORBAX_PYTHON"], script, mode, output, *folders)
    return pickle.loads(output.read_bytes())


def restore(checkpoints, mode="plain"):
    return restore_each([checkpoints], mode)[0]
