"""A run of Model Zoo goes on here, and one of ours goes on in Cerebras' optimizer."""

import json
import pickle
import tarfile
from pathlib import Path

import pytest
import torch
import yaml
from mdl_files import SAMPLES, WITNESS, attempt, cerebras, expected, load_in_cerebras, show
from program import events, json_from, trainer

GATE = "model.transformer_decoder.layers.0.ffn.ffn.0.linear_layer_for_glu.weight"
RATES = [
    {
        "scheduler": "Linear",
        "initial_learning_rate": 0,
        "end_learning_rate": 0.01,
        "total_iters": 2,
    },
    {
        "scheduler": "CosineDecay",
        "initial_learning_rate": 0.01,
        "end_learning_rate": 0.001,
        "total_iters": 8,
    },
]


def imported(folder, hdf5_data, sample="llama_v05", **sections):
    """The job for a tiny model of the samples, whose model_dir is `folder`."""
    params = {
        "train_input": {
            "data_processor": "GptHDF5MapDataProcessor",
            "data_dir": str(hdf5_data / "many"),
            "batch_size": 4,
            "shuffle": True,
            "shuffle_seed": 5,
            "max_sequence_length": 4,
        },
        "model": expected(sample)["config"] | {"dropout_rate": 0.0, "initializer_range": 0.3},
        "optimizer": {"optimizer_type": "AdamW", "weight_decay": 0.1, "learning_rate": RATES},
        "runconfig": {"max_steps": 6, "checkpoint_steps": 1, "model_dir": str(folder)},
    }
    for name, more in sections.items():
        params[name] = params.get(name, {}) | more if isinstance(more, dict) else more
    folder.mkdir(exist_ok=True)
    (folder / "params.yaml").write_text(yaml.safe_dump(params))
    (folder / "job.toml").write_text(trainer("config", "import", folder / "params.yaml").stdout)
    return folder / "job.toml"


def export(checkpoint, file):
    trainer("ckpt", "convert", checkpoint, file, "--to=mdl", "--layout=modelzoo")
    return file


def weights_in(folder):
    return {
        file.name: torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.float32)
        for file in folder.glob("*:*")
    }


def test_a_train_state_is_taken_whole_and_updated_as_by_cerebras(samples, tmp_path):
    sample = samples / "train_state_v05.mdl"
    (tmp_path / "job.toml").write_text(f"""
        run = {{dir = "run", steps = 5, init_from = "{sample}", init_states = "all"}}
        model.name = "one-layer"
        data.train = "synthetic"
        precision.dtype = "fp32"
        checkpoint = {{name = "mdl", initial = true, keep = "all"}}
        scheduler.phase = [
            {{name = "linear", start = 0, end = 0.01, steps = 2}},
            {{name = "cosine", start = 0.01, end = 0.001, steps = 8}},
        ]
        transform = [
            {{name = "sparsity", sparsity = 0.5, filter = "fc"}},
            {{name = "witness", dir = "seen"}},
        ]
        [optimizer]
        variant = "modelzoo"
        lr = 1e-3
        betas = [0.9, 0.95]
        eps = 1e-8
        weight_decay = 0.1
        clip_norm = 0
    """)
    trainer(tmp_path / "job.toml", WITNESS)
    ours, theirs = load_in_cerebras(tmp_path / "run/checkpoints/checkpoint_3.mdl", sample)

    def values(leaf):
        """Cerebras' pruned elements keep the sign of their zeros."""
        return leaf[1], torch.frombuffer(bytearray(leaf[2]), dtype=torch.float32).tolist()

    for index, name in enumerate(["fc.weight", "fc.bias"]):
        assert values(ours["model"][name]) == values(theirs["model"][name])
        assert ours["transforms"]["sparsity"]["mask"][name] == theirs["model"][f"{name}_mask"]
        for slot in ("exp_avg", "exp_avg_sq"):
            assert values(ours["optimizer"][slot][name]) == values(
                theirs["optimizer"]["state"][index][slot]
            )
    assert ours["optimizer"]["num_updates"] == ours["lr_scheduler"]["position"] == 3

    cerebras("update", tmp_path / "next.pickle", sample)
    found = weights_in(tmp_path / "seen/5")
    for name, wanted in zip(
        ["fc.weight", "fc.bias"], pickle.loads((tmp_path / "next.pickle").read_bytes()), strict=True
    ):
        torch.testing.assert_close(
            found[f"weight:{name}"], torch.tensor(wanted).flatten(), rtol=0, atol=1e-7
        )
        assert (
            found[f"weight:{name}"] - weights_in(tmp_path / "seen/4")[f"weight:{name}"]
        ).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["lora", "mup", "sparse", "tags"])
def test_two_commands_go_on_with_a_run_of_model_zoos_trainer(
    hdf5_data, tmp_path, monkeypatch, name
):
    with tarfile.open(SAMPLES / "trainer_runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "rows").symlink_to(hdf5_data)
    monkeypatch.chdir(tmp_path)
    Path("job.toml").write_text(trainer("config", "import", f"{name}.yaml").stdout)
    trainer("job.toml")
    losses = [event["loss"] for event in events(tmp_path / "md" / name / "trainer", "step")]
    assert losses == pytest.approx(json.loads(Path("losses.json").read_text())[name], abs=2e-5)


RIGL = {
    "algorithm": "rigl",
    "sparsity": 0.5,
    "update": {"freq": 2},
    "param_filter": "*proj_[qk]_dense_layer.weight",
}
JOBS = {
    "sparse, with a loss scale": {
        "sparsity": [{"sparsity": 0.25, "param_filter": "*ffn*weight"}, RIGL],
        "model": {"mixed_precision": True, "fp16_type": "float16"},
        "optimizer": {
            "loss_scaling_factor": "dynamic",
            "initial_loss_scale": 64,
            "steps_per_increase": 1,
        },
    },
    "adapters": {
        "model": {
            "lora_params": [
                {"r": 2, "alpha": 3, "target_modules": ["MultiQueryAttention"]},
                {"r": 1, "target_modules": ["Embedding"]},
            ]
        }
    },
    "mup and selected gradients": {
        "model": {
            "mup_base_hidden_size": 8,
            "mup_base_filter_size": 6,
            "selective_grad": {"init_method": "outlier"},
        },
    },
    "adafactor and scaled positions": {
        "model": {"pos_scaling_factor": 2.0},
        "optimizer": {"optimizer_type": "Adafactor"},
    },
}


@pytest.mark.parametrize("name", [*JOBS, "gpt2"])
def test_a_run_goes_through_their_layout_and_on_as_if_it_had_not(hdf5_data, tmp_path, name):
    def job(folder):
        model = "gpt2_v05" if name == "gpt2" else "llama_v05"
        return imported(tmp_path / folder, hdf5_data, model, **JOBS.get(name, {}))

    trainer(job("straight"))
    export(tmp_path / "straight/trainer@3", tmp_path / "moved/checkpoint_3.mdl")
    code, log = attempt(job("moved"))
    assert code == 0 and "afresh" not in log and "was made with" not in log, log

    def outcome(folder):
        steps = [
            event for event in events(tmp_path / folder / "trainer", "step") if event["step"] > 3
        ]
        fields = [
            [event.get(key) for key in ("step", "loss", "lr", "first_row", "loss_scale")]
            for event in steps
        ]
        return fields, events(tmp_path / folder / "trainer", "done")[-1]["state_digest"]

    assert events(tmp_path / "moved/trainer", "step")[0]["step"] == 4
    assert outcome("moved") == outcome("straight")


def test_cerebras_optimizer_and_scheduler_go_on_from_an_export(hdf5_data, tmp_path):
    job = imported(tmp_path, hdf5_data)
    trainer(job, WITNESS, f"--transform.witness.dir={tmp_path}/seen")
    before, after = (
        export(tmp_path / f"trainer@{step}", tmp_path / f"out/{step}.mdl") for step in (3, 4)
    )
    # Where the rows are in the same order on both sides.
    names = {
        "model.ln_f.weight": "norm.weight",
        "model.lm_head.weight": "lm_head.weight",
        GATE: "layers.0.mlp.gate_proj.weight",
    }
    shapes, seen = show(after)["tensors"], weights_in(tmp_path / "seen/4")
    gradients = {
        theirs: seen[f"gradient:{ours}"].view(shapes[f"model.{theirs}"]["shape"]).tolist()
        for theirs, ours in names.items()
    }
    (tmp_path / "gradients").write_bytes(pickle.dumps(gradients))
    cerebras("resume", tmp_path / "next.pickle", before, tmp_path / "gradients")
    weights, next_rate = pickle.loads((tmp_path / "next.pickle").read_bytes())
    for theirs, ours in names.items():
        wanted = weights_in(tmp_path / "seen/5")[f"weight:{ours}"]
        torch.testing.assert_close(
            torch.tensor(weights[theirs]).flatten(), wanted, rtol=0, atol=3e-7
        )
    assert next_rate == pytest.approx(events(tmp_path / "trainer", "step")[4]["lr"])


def test_the_rows_come_in_the_order_of_torchs_randperm(hdf5_data, tmp_path):
    def first_tokens(*flags):
        return [
            row["tokens"] for row in json_from("data", "show", job, "--data.batch_size=600", *flags)
        ]

    job = imported(tmp_path, hdf5_data)
    plain = first_tokens("--data.shuffle=false")
    orders = [
        torch.randperm(280, generator=torch.Generator().manual_seed(5 + epoch))
        for epoch in range(3)
    ]
    assert first_tokens() == [plain[index] for index in torch.cat(orders)[:600]]


def test_what_cannot_be_taken_over_is_reported(hdf5_data, tmp_path):
    tree = {
        "model": {"fc.weight": torch.ones(3, 4), "fc.bias": torch.ones(3)},
        "optimizer": {
            "state": {0: {"exp_avg": torch.ones(3, 4)}},
            "param_groups": [{"params": [0]}],
        },
        "dataloader": {"all_worker_states": [{"samples_streamed": 7, "shard_index": 0}]},
        "global_step": 1,
    }
    torch.save(tree, tmp_path / "a.mdl")
    job = [
        "check",
        WITNESS,
        "--model.name=one-layer",
        f"--run.init_from={tmp_path}/a.mdl",
        "--optimizer.lr=1",
        "--data.train=synthetic",
    ]
    code, log = attempt(*job, "--run.init_states=all")
    assert (
        code == 0
        and "cannot be matched to the weights" in log
        and "an order that trainer lacks" in log
    )
    code, log = attempt(*job, "--run.init_states=optimizer")
    assert code == 2 and "cannot be taken over" in log

    trainer(
        imported(tmp_path, hdf5_data),
        "--transform.lora.targets=q_proj",
        "--optimizer.group.0.role=attention",
        "--run.steps=1",
    )
    code, log = attempt(
        "ckpt", "convert", tmp_path / "trainer", tmp_path / "b.mdl", "--to=mdl", "--layout=modelzoo"
    )
    assert code == 2 and "--merge-lora" in log
