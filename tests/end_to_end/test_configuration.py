"""From files and overrides to a run, and `trainer config`."""

import json
import tomllib

import pytest
from driver import Run, make_text, refusal
from program import REPOSITORY, trainer

EXAMPLE = REPOSITORY / "examples/shakespeare.toml"
DEFAULTS = """
run.seed = 0
run.steps = 1000
run.resume = "auto"
run.init_states = ["model"]
run.init_strict = true
run.accept_changes = false
run.check_loss = true
run.max_consecutive_skips = 10
run.stop_signals = ["TERM", "INT", "HUP", "XCPU"]
model = {name = "decoder", preset = "tiny", dropout = 0}
data = {format = "auto", tokenizer = "bytes", shuffle = true, seed = 0, packing = false}
optimizer.name = "adamw"
optimizer.lr = 1e-3
optimizer.betas = [0.9, 0.95]
optimizer.eps = 1e-8
optimizer.weight_decay = 0.1
optimizer.weight_decay_on = "matrices"
optimizer.clip_norm = 1
scheduler.name = "cosine"
scheduler.warmup_fraction = 0.1
scheduler.final_fraction = 0.1
scheduler.steps = 1000
scheduler.after = "hold"
checkpoint.name = "orbax"
checkpoint.every_seconds = "auto"
checkpoint.async = true
checkpoint.initial = false
checkpoint.final = true
checkpoint.keep = 3
eval = {every = 0, batches = "all"}
mesh.data = 1
mesh.fsdp = 1
mesh.tensor = 1
mesh.context = 1
mesh.pipeline = 1
mesh.balance_context = true
mesh.sharding_tolerance = 0.02
elastic.enabled = false
elastic.min_replicas = 1
elastic.snapshot_every = 5
elastic.max_failures = 100
elastic.max_retries = 3
elastic.batch = "keep"
log = {tensorboard = true, norms = false}
"""


def resolved(*arguments, cwd):
    return tomllib.loads(trainer("config", *arguments, cwd=cwd).stdout)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("[run]\nstepz = 3", ["run.stepz", "job.toml:2", "run.steps"]),
        ("[optimiser]\nlr = 0.1", ["optimiser", "job.toml:2", "optimizer.lr"]),
        ("[optimizer]\n\nweight_decai = 0.1", ["job.toml:3", "optimizer.weight_decay"]),
        ("[model]\nlayers = 'many'", ["model.layers", "job.toml:2", "integer"]),
        ("[run\nsteps = 3", ["job.toml:1"]),
    ],
)
def test_d4_a_mistake_in_a_file_is_located(workspace, text, told):
    (workspace / "job.toml").write_text(text)
    message = refusal("job.toml", cwd=workspace)
    assert [part for part in told if part not in message] == []


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"run.stpes": 3}, ["run.stpes", "command line", "run.steps"]),
        ({"checkpoint.kepe": 3}, ["checkpoint.keep"]),
        ({"optimizer.lr": "fast"}, ["optimizer.lr", "command line", "fast"]),
        ({"optimizer.name": "adamww"}, ['the nearest is "adamw"']),
        ({"run.steps": 0}, ["run.steps", "at least 1"]),
    ],
)
def test_d4_a_mistake_in_an_override_is_located(run, options, told):
    message = run.refusal(options)
    assert [part for part in told if part not in message] == []


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"checkpoint.name": "none", "checkpoint.every": 5}, "checkpoint.every"),
        ({"backend.name": "reference", "backend.time_ops": 1}, "backend.time_ops"),
        ({"optimizer.name": "sgd", "optimizer.betas": [0.9, 0.9]}, "optimizer.betas"),
        ({"data.train": "synthetic", "eval.every": 5}, "eval.every"),
        ({"data.eval_fraction": 0, "eval.batches": 5}, "eval.batches"),
        ({"data.micro_batch_size": 5}, "data.micro_batch_size"),
        ({"eval.micro_batch_size": 5}, "eval.micro_batch_size"),
    ],
)
def test_d5_an_option_that_cannot_take_effect_is_refused(run, options, key):
    assert key in run.refusal(options)


def test_missing_files_and_unusable_folders_are_refused(run):
    assert "absent.toml" in refusal("absent.toml", cwd=run.workspace)
    assert "absent.txt" in run.refusal({"data.train": "absent.txt"})
    assert "text.txt" in run.refusal({"run.dir": "text.txt"})


def test_config_resolves_every_auto_and_writes_nothing(workspace):
    config = resolved("--model.preset=small", "--optimizer.lr", "3e-4", cwd=workspace)
    assert (config["model"]["width"], config["optimizer"]["lr"]) == (384, 3e-4)
    assert (config["data"]["batch_size"], config["data"]["sequence_length"]) == (8, 256)
    # Rules for each start, each file and each save, and not sizes to work out.
    assert config["run"].pop("resume") == config["data"].pop("format") == "auto"
    assert config["checkpoint"].pop("every_seconds") == config["model"].pop("recompute") == "auto"
    assert "auto" not in [value for section in config.values() for value in section.values()]
    assert list(workspace.iterdir()) == []


def test_the_defaults_are_those_that_scripts_rely_on(workspace):
    config = resolved(cwd=workspace)
    for section, expected in tomllib.loads(DEFAULTS).items():
        assert {key: config[section].get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("preset", "shape", "batch"),
    [
        ("tiny", ["gpt2", 4, 128, 4, 4, 512, 256], (12, 64)),
        ("small", ["llama", 6, 384, 6, 2, 1024, 8192], (8, 256)),
        ("gpt2", ["gpt2", 12, 768, 12, 12, 3072, 50257], (4, 256)),
    ],
)
def test_each_preset_has_its_shape_and_its_batch(workspace, preset, shape, batch):
    config = resolved(f"--model.preset={preset}", cwd=workspace)
    keys = ["arch", "layers", "width", "heads", "kv_heads", "mlp_width", "vocab_size"]
    assert [config["model"][key] for key in keys] == shape and config["model"]["tie_embeddings"]
    assert (config["data"]["batch_size"], config["data"]["sequence_length"]) == batch


def test_config_as_json_says_the_same(run):
    arguments = run.arguments({"transform.saboteur.signal_at": [1, 2]})
    printed = trainer("config", *arguments, "--json", cwd=run.workspace).stdout
    assert json.loads(printed) == resolved(*arguments, cwd=run.workspace)


def test_a_runs_own_configuration_repeats_it(workspace, straight):
    again = Run(workspace, "again")
    trainer("train", straight.dir / "config.toml", "--run.dir=again", cwd=workspace)
    assert again.outcome() == straight.outcome()


def test_a_run_without_held_out_data_resumes_from_its_own_configuration(run):
    run.train({"data.train": "synthetic", "run.steps": 2})
    trainer(run.dir / "config.toml", "--run.steps=3", cwd=run.workspace)
    assert run.steps_of("step") == [1, 2, 3]


def test_a_file_without_data_and_a_warm_up_without_end_are_warned_of(workspace):
    (workspace / "job.toml").write_text("run.steps = 1\nscheduler.warmup_steps = 2\n")
    warnings = trainer("job.toml", "--model.layers=1", "--log.level=warning", cwd=workspace).stderr
    assert all("warning: " in line for line in warnings.splitlines())
    assert "warning: data.train is not set" in warnings
    assert "warning: scheduler.warmup_steps (2) outlasts" in warnings


def test_paths_are_relative_to_what_names_them(workspace):
    (workspace / "jobs").mkdir()
    (workspace / "jobs/first.toml").write_text("data.train = 'a.txt'\nrun.steps = 5")
    config = resolved("jobs/first.toml", "--data.eval=b.txt", "--run.steps=7", cwd=workspace)
    assert config["data"]["train"] == [str(workspace / "jobs/a.txt")]
    assert config["data"]["eval"] == [str(workspace / "b.txt")]
    assert (config["run"]["dir"], config["run"]["steps"]) == (str(workspace / "runs/first"), 7)


def test_without_a_file_the_run_folder_is_named_after_its_parts(workspace):
    config = resolved("--data.train=plays.txt", "--ckpt=none", cwd=workspace)
    assert config["run"]["dir"] == str(workspace / "runs/plays-cpu-none")


def test_the_shakespeare_example_trains(workspace):
    (workspace / "plays.txt").write_text(make_text(10_000))
    few_steps = ["--data.train=plays.txt", "--run.steps=3", "--run.threads=1"]
    trainer(EXAMPLE, *few_steps, cwd=workspace)
    run = Run(workspace, "runs/shakespeare")
    assert run.series("tokens") == [12 * 64] * 3
    assert run.series("lr") == pytest.approx([0, 1e-5, 2e-5])
    assert run.last("eval")["targets"] == 999
    # Four layers of 12 matrices of 128 x 128 and two norms, embeddings, and the last norm.
    assert run.last("start")["parameters"] == 4 * (12 * 128 + 2) * 128 + (256 + 64 + 1) * 128


def test_an_option_of_the_local_tier_points_to_the_checkpointer_that_has_one(run):
    assert "one that has it: emergency" in run.refusal({"checkpoint.local_dir": "ram"})
    assert "optimizer.name to one that has it: sgd" in run.refusal({"optimizer.nesterov": True})
    assert "did you mean" in run.refusal({"transform.lora.filter": "mlp"})
    assert "did you mean" in run.refusal({"optimizer.group.0.nesterov": True})
