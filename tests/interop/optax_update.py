"""Updates MaxText's train states once with optax, and pickles their weights.

Usage: optax_update.py FILE, which holds a list of (the folder of a state, its gradients, a folder).
With that last folder the optimizer is Muon, whose state is first made and saved there.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp

RATES = optax.linear_schedule(0.01, 0, 400)


def name_of(path):
    return ".".join(key.key for key in path[1:])


def axes_for_muon(path, _):
    name = name_of(path)
    if "layers" not in name or not name.endswith("kernel"):
        return None
    inputs = (0, -2) if ".out." in name else 0
    return optax.contrib.MuonDimensionNumbers(
        inputs, (-2, -1) if "attention" in name and inputs == 0 else -1
    )


def updated(folder, gradients, for_muon):
    reader = ocp.PyTreeCheckpointer()
    how = jax.tree.map(
        lambda _: ocp.RestoreArgs(restore_type=np.ndarray),
        reader.metadata(folder).item_metadata.tree,
    )
    stored = reader.restore(folder, restore_args=how)
    in_fp32 = jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.ndim else leaf, stored)
    weights, (adam, _, schedule) = in_fp32["params"], in_fp32["opt_state"]
    rule = optax.adamw(RATES, b2=0.95, weight_decay=0.1)
    state = (
        optax.ScaleByAdamState(**adam),
        optax.EmptyState(),
        optax.ScaleByScheduleState(**schedule),
    )
    steps = jax.tree.map_with_path(lambda path, _: np.float32(gradients[name_of(path)]), weights)
    if for_muon:
        axes = jax.tree.map_with_path(axes_for_muon, weights)
        rule = optax.contrib.muon(
            RATES, adam_b2=0.95, adam_weight_decay=0.1, muon_weight_dimension_numbers=axes
        )
        state = jax.jit(rule.update)(adam["mu"], rule.init(weights), weights)[1]
        reader.save(
            for_muon, {"step": np.array(1, np.int32), "params": weights, "opt_state": state}
        )
    after = optax.apply_updates(weights, jax.jit(rule.update)(steps, state, weights)[0])
    return {name_of(path): leaf.tolist() for path, leaf in jax.tree.leaves_with_path(after)}


jobs = Path(sys.argv[1])
jobs.write_bytes(pickle.dumps([updated(*job) for job in pickle.loads(jobs.read_bytes())]))
