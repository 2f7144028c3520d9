"""Runs stock Orbax in a Python of its own."""

import os
import pickle
from pathlib import Path

from program import execute


def restore_each(folders, mode="plain"):
    """For each folder, the steps that Orbax finds and the leaves of the latest by their paths."""
    output = folders[0].parent / "restored.pickle"
    script = Path(__file__).with_name("orbax_restore.py")
    execute(os.environ["TRAINER_ORBAX_PYTHON"], script, mode, output, *folders)
    return pickle.loads(output.read_bytes())


def restore(checkpoints, mode="plain"):
    return restore_each([checkpoints], mode)[0]
