"""Any mix of features trains and resumes to the same bits, or is refused before its first step.

COMBINATIONS=N draws more of them than CI has time for.
"""

import os
import random
import re
import signal

import pytest
from driver import ON_HOST, Run, signal_at
from meshes import FEATURES, MODELS, mesh
from objective_jobs import SOURCE, jobs_in, write_records
from program import REFUSED

LORA = {"transform.lora.rank": 2}
OBJECTIVES = ["text", "packed examples", "examples", "dpo", "kto", "distill", "grpo"]
CHOICES = {
    "weights": {
        "fp32": {},
        "bf16": {"precision.dtype": "bf16"},
        "bf16 masters": {"precision.dtype": "bf16", "precision.master_dtype": "bf16"},
        "int8 matmuls": {"precision.dtype": "bf16", "precision.matmul": "int8"},
        "lora": LORA,
        "lora on bf16": LORA | {"precision.dtype": "bf16", "precision.frozen_dtype": "bf16"},
        "lora on int8": LORA | {"precision.frozen_dtype": "int8"},
        "qlora": LORA | {"precision.dtype": "bf16", "precision.frozen_dtype": "nf4"},
    },
    "optimizer": {
        "adamw": {},
        "8-bit adamw": {"optimizer.state_dtype": "int8"},
        "offloaded adamw": {"optimizer.state_dtype": "bf16", "optimizer.offload": True},
        "muon": {"optimizer.name": "muon"},
        "8-bit muon": {"optimizer.name": "muon", "optimizer.state_dtype": "int8"},
        "lion": {"optimizer.name": "lion"},
        "adafactor": {"optimizer.name": "adafactor"},
    },
    "checkpointer": {
        "orbax": {},
        "mdl": {"ckpt": "mdl"},
        "emergency": {"ckpt": "emergency", "checkpoint.local_dir": "local"},
    },
    "mesh": {"alone": {}}
    | {
        axis: mesh(**{axis: 2})
        for axis in ("data", "fsdp", "tensor", "context", "pipeline", "expert")
    },
    "recompute": {name: {"model.recompute": name} for name in ("none", "cheap", "layer")},
    "backend": {"cpu": {}, "cpu again": {}, "cuda": ON_HOST},
}
# What a refusal may say. The manual lists each among the features that cannot be combined.
REASONS = [
    "on a CPU the state is in host memory anyway",
    "this device cannot run matmuls in it",
    "mesh.expert is 2, but this model cannot be split that way",
    r"mesh.expert \(2\) must divide it",
    "mesh.tensor = 2 would cut the .* within a block",
]
FAMILIES = MODELS | FEATURES
MIXTURES = [name for name, options in FAMILIES.items() if options.get("model.experts", 1) % 2 == 0]
AXES = {"family": FAMILIES, "objective": OBJECTIVES} | CHOICES | {"end": ["killed", "stopped"]}


def draw(count):
    """Each axis goes through all its values, in a new order, before it repeats one."""
    dice = random.Random(0)
    columns = [
        [name for _ in range(count) for name in dice.sample(list(names), len(names))][:count]
        for names in AXES.values()
    ]
    draws = [dict(zip(AXES, names, strict=True)) for names in zip(*columns, strict=True)]
    # Left to chance, half of them would be refused for these two reasons.
    for drawn in dice.sample(draws, count * 5 // 6):
        if drawn["mesh"] == "expert":
            drawn["family"] = dice.choice(MIXTURES)
        if drawn["optimizer"] == "offloaded adamw":
            drawn["backend"] = "cuda"
    return draws


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Gives the folder of a family, with the records and a trained model."""
    folders = {}

    def folder_of(family):
        if family not in folders:
            folders[family] = folder = tmp_path_factory.mktemp("family")
            write_records(folder)
            shape = {"model.arch": None, "model.width": 128, "model.mlp_width": 128}
            Run(folder, "source", SOURCE | shape | FAMILIES[family] | {"run.steps": 10}).train()
            (folder / "teacher").symlink_to("source")
        return folders[family]

    return folder_of


def job_of(objective, folder):
    jobs = jobs_in(folder)
    supervised = jobs["kto"] | {"objective.name": None, "data.train": folder / "forms.jsonl"}
    return {
        **jobs,
        "text": supervised | {"data.train": folder / "text.txt"},
        "examples": supervised,
        "packed examples": supervised | {"data.packing": True},
    }[objective]


@pytest.mark.parametrize(
    "drawn",
    draw(int(os.environ.get("COMBINATIONS", "12"))),
    ids=lambda drawn: "/".join(drawn.values()),
)
def test_it_resumes_to_the_same_bits_or_is_refused(workspace, models, drawn):
    chosen = {key: on for axis in CHOICES for key, on in CHOICES[axis][drawn[axis]].items()}
    options = job_of(drawn["objective"], models(drawn["family"])) | chosen | {"run.steps": 4}
    # The killer is a transform, and beside any but LoRA a reference is computed in another way.
    options |= signal_at(0, 0) if drawn["end"] == "killed" else {}
    straight, resumed = (Run(workspace, name, options) for name in ("straight", "resumed"))
    result = straight.train(expect=None)
    if result.returncode == REFUSED:
        message = result.stderr[result.stderr.index("error: ") :]
        assert not straight.events("step")
        assert any(re.search(pattern, message) for pattern in REASONS), message
        return
    assert result.returncode == 0, result.stderr
    assert all(0 <= loss < 20 for loss in map(abs, straight.series("loss")))

    if drawn["end"] == "killed":
        saving = {"checkpoint.every": 2, "checkpoint.async": False}
        assert resumed.train(saving | signal_at(4, signal.SIGKILL), expect=None).returncode != 0
    else:
        resumed.train({"run.steps": 2})
    resumed.train()
    assert resumed.steps_of("restore")[-1] in (2, 3)
    assert resumed.outcome() == straight.outcome()
