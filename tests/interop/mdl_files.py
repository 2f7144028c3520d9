"""What the tests of .mdl files share."""

import hashlib
import json
import os
import pickle
from pathlib import Path

import torch
from program import BUILD, execute, json_from, trainer

SAMPLES = Path(__file__).parents[1] / "fixtures/mdl"
WITNESS = f"--plugin={BUILD}/tests/interop/witness.so"


def expected(name):
    return json.loads((SAMPLES / f"{name}.expected.json").read_text())


def attempt(*arguments):
    """The exit code and the messages."""
    result = trainer(*arguments, expect=None)
    return result.returncode, result.stderr


def show(file, *flags):
    return json_from("ckpt", "show", file, *flags)


def shown(tensor):
    """As `ckpt show` describes it."""
    elements = tensor.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "sha256": hashlib.sha256(elements).hexdigest(),
    }


def cerebras(*arguments):
    script = Path(__file__).with_name("cerebras_python.py")
    execute(os.environ["TRAINER_CEREBRAS_PYTHON"], script, *arguments)


def load_in_cerebras(*files):
    """Their trees, with each tensor as its type, shape and bytes."""
    output = files[0].parent / "loaded.pickle"
    cerebras("load", output, *files)
    return pickle.loads(output.read_bytes())
