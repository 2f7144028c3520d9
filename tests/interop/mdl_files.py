"""What the tests of .mdl files share."""

import hashlib
import json
import os
import pickle
import subprocess
from pathlib import Path

import torch
from stock_orbax import BUILD, run

SAMPLES = Path(__file__).parents[1] / "fixtures/mdl"


def expected(name):
    return json.loads((SAMPLES / f"{name}.expected.json").read_text())


def trainer(*arguments):
    return run(BUILD / "bin/trainer", *map(str, arguments))


def attempt(*arguments):
    """The exit code and the messages."""
    result = subprocess.run(
        [BUILD / "bin/trainer", *map(str, arguments)], capture_output=True, text=True, timeout=300
    )
    return result.returncode, result.stderr


def show(file, *flags):
    return json.loads(trainer("ckpt", "show", file, "--json", *flags))


def shown(tensor):
    """As `ckpt show` describes it."""
    elements = tensor.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "sha256": hashlib.sha256(elements).hexdigest(),
    }


def cerebras(*arguments):
    run(
        os.environ["TRAINER_CEREBRAS_PYTHON"],
        Path(__file__).with_name("cerebras_python.py"),
        *arguments,
    )


def load_in_cerebras(*files):
    """Their trees, with each tensor as its type, shape and bytes."""
    output = files[0].parent / "loaded.pickle"
    cerebras("load", output, *files)
    return pickle.loads(output.read_bytes())
