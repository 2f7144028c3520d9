"""Restores the last step of each folder with stock Orbax, and pickles it as plain Python values.

Usage: orbax_restore.py plain|sharded OUTPUT CHECKPOINTS...
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp


def restore_sharded(manager, step):
    """As MaxText does: into an abstract tree with shardings. Only the model is asked for."""
    mesh = jax.make_mesh((2,), ("fsdp",))
    rows = jax.NamedSharding(mesh, jax.P("fsdp"))
    model = manager.restore(step)["items"]["model"]
    target = {"model": jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), model)}
    how = jax.tree.map(lambda _: ocp.ArrayRestoreArgs(sharding=rows), target)
    items = ocp.args.PyTreeRestore(target, restore_args=how, partial_restore=True)
    tree = manager.restore(step, args=ocp.args.Composite(items=items))["items"]
    assert all(leaf.sharding == rows for leaf in jax.tree.leaves(tree))
    return tree


def plain(leaf):
    if isinstance(leaf, np.ndarray | jax.Array):
        return {"dtype": leaf.dtype.name, "shape": leaf.shape, "bytes": np.asarray(leaf).tobytes()}
    return leaf


def restore(root, sharded):
    with ocp.CheckpointManager(
        root, options=ocp.CheckpointManagerOptions(read_only=True)
    ) as manager:
        step = manager.latest_step()
        tree = restore_sharded(manager, step) if sharded else manager.restore(step)["items"]
        steps = sorted(manager.all_steps())
    # A position in a list stays a number, so that it cannot pass for a key.
    return steps, {
        tuple(key.key if hasattr(key, "key") else key.idx for key in path): plain(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=lambda leaf: leaf is None)
    }


def main(mode, output, *roots):
    jax.config.update("jax_num_cpu_devices", 2)
    Path(output).write_bytes(pickle.dumps([restore(root, mode == "sharded") for root in roots]))


if __name__ == "__main__":
    main(*sys.argv[1:])
