"""Times another library's checkpoints of an AdamW state, in a Python that has that library.

Usage: checkpoint_peers.py orbax|torch|disk NEW_FOLDER LAYERS
"""

import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

WIDTH = 768
ATTEMPTS = 3
State = dict[str, Any]


@dataclass
class Contender:
    name: str
    # Returns what to call to wait for the end of the save.
    begin_save: Callable[[Path], Callable[[], object]]
    restore: Callable[[Path], object]


def make_state(layers: int) -> State:
    """A weight and two moments for each of the large matrices of GPT-2's layers, and two biases."""
    matrices = {"qkv": 3 * WIDTH, "out": WIDTH, "up": 4 * WIDTH, "down": 4 * WIDTH}
    shapes: dict[str, tuple[int, ...]] = {name: (rows, WIDTH) for name, rows in matrices.items()}
    shapes |= {"up_bias": (4 * WIDTH,), "down_bias": (WIDTH,)}
    random = np.random.default_rng(1)
    return {
        f"{slot}.{layer}.{name}": random.standard_normal(shape, np.float32)
        for slot in ("weight", "first", "second")
        for layer in range(layers)
        for name, shape in shapes.items()
    }


def orbax(state: State) -> Contender:
    import jax
    import orbax.checkpoint as ocp

    arrays = jax.device_put(state)
    checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True))

    def begin_save(path: Path) -> Any:
        checkpointer.save(path, arrays)
        return checkpointer.wait_until_finished

    return Contender("orbax async", begin_save, checkpointer.restore)


def pytorch(state: State) -> Contender:
    import torch
    import torch.distributed.checkpoint as dcp

    tensors = {name: torch.from_numpy(array) for name, array in state.items()}
    return Contender(
        "dcp async",
        lambda path: dcp.async_save(tensors, checkpoint_id=path).result,
        lambda path: dcp.load(tensors, checkpoint_id=path),
    )


def disk(state: State) -> Contender:
    def write(path: Path) -> Callable[[], object]:
        path.mkdir()
        with (path / "plain").open("wb") as file:
            file.writelines(state.values())
        return lambda: None

    return Contender("plain write", write, lambda _: None)


def sync(folder: Path) -> None:
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def attempt(contender: Contender, path: Path) -> tuple[float, float, float]:
    began = time.perf_counter()
    wait = contender.begin_save(path)
    returned = time.perf_counter()
    wait()
    sync(path)
    durable = time.perf_counter()
    contender.restore(path)
    restored = time.perf_counter()
    shutil.rmtree(path)
    return returned - began, durable - began, restored - durable


def main(library: str, folder: str, layers: str) -> None:
    state = make_state(int(layers))
    contender = {"orbax": orbax, "torch": pytorch, "disk": disk}[library](state)
    root = Path(folder).resolve()
    root.mkdir()
    attempts = [attempt(contender, root / str(number)) for number in range(ATTEMPTS)]
    root.rmdir()
    stall, durable, restore = (min(seconds) for seconds in zip(*attempts, strict=True))
    gigabytes = sum(array.nbytes for array in state.values()) / 1e9
    print(
        f"{contender.name}: {gigabytes:.2f} GB, stall {stall:.4f} s, durable {durable:.4f} s, "
        f"warm restore {restore:.4f} s"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
