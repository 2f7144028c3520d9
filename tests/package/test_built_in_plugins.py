"""Our own components pass the kit that strangers' get."""

import pytest
from installed import kit
from program import REFUSED, execute, json_from

COMPONENTS = {each["name"]: each["file"].rpartition("/")[2] for each in json_from("plugins")}

# What these cannot be created without.
PHASES = ["--scheduler.phase.0.name=cosine"]
PERIODS = ["--scheduler.factor=0.9", "--scheduler.period=2"]
NEEDS = {
    **dict.fromkeys(["chain", "sequence"], PHASES),
    **dict.fromkeys(["exponential", "inverse_time", "multiplicative", "step"], PERIODS),
    "multi_step": ["--scheduler.factor=0.9", "--scheduler.milestones=2"],
    "piecewise": ["--scheduler.milestones=2", "--scheduler.values=[1e-3, 1e-4]"],
    # At its default rate it magnifies the rounding of two workers' sums.
    "rmsprop": ["--optimizer.lr=1e-4"],
    "compression": [
        "--transform.compression.format=mx8-e4m3",
        "--transform.compression.filter=mlp",
    ],
    "grpo": ["--objective.pattern=[a-z]", "--objective.max_new_tokens=4"],
    "sparsity": ["--transform.sparsity.sparsity=0.5"],
}
# The checks that do not apply: it lacks the op or its feature, only exports, or has a replicator.
SKIPS = {"reference": 45, "cpu": 1, "hf": 8, "gguf": 9, "multitier": 1}


@pytest.mark.parametrize("name", sorted(COMPONENTS.keys() - {"cuda", "orbax-emergency"}))
def test_it_passes(prefix, workspace, name):
    file = prefix / "lib/trainer/plugins" / COMPONENTS[name]
    found = kit(file, name, *NEEDS.get(name, []), cwd=workspace)
    assert found["passed"]
    assert len(found["skipped"]) == SKIPS.get(name, 0), found["skipped"]


def test_a_component_that_could_not_be_tried_is_no_pass(prefix, workspace):
    file = prefix / "lib/trainer/plugins/schedulers.so"
    result = execute("trainer", "plugins", "test", file, "piecewise", cwd=workspace, expect=REFUSED)
    assert "skipped  can be created" in result.stdout and "piecewise could not" in result.stderr
