"""`config import` on Model Zoo's two layouts. JSON is YAML too."""

import json
import tomllib

import pytest
from driver import Run, refusal
from program import REPOSITORY, trainer

MODEL = {
    "hidden_size": 16,
    "num_heads": 2,
    "filter_size": 24,
    "num_hidden_layers": 2,
    "vocab_size": 64,
    "max_position_embeddings": 4,
}
ROWS = {"data_processor": "GptHDF5MapDataProcessor", "data_dir": "rows [1]", "batch_size": 3}
RANDOM_ROWS = {"data_processor": "Gpt2SyntheticDataProcessor", "batch_size": 1}
FLAT = {
    "model": MODEL,
    "train_input": ROWS,
    "optimizer": {"optimizer_type": "adamw"},
    "runconfig": {"max_steps": 9},
}


def translate(workspace, params, *overrides):
    text = params if isinstance(params, bytes) else json.dumps(params, indent=1).encode()
    (workspace / "params.yaml").write_bytes(text)
    toml = trainer("config", "import", "params.yaml", *overrides, cwd=workspace).stdout
    (workspace / "job.toml").write_text(toml)
    return tomllib.loads(toml)


def in_trainers_layout(rows=ROWS, **init):
    usual = {"model": MODEL, "optimizer": {"AdamW": {}}, "loop": {"max_steps": 9}}
    return {"trainer": {"init": usual | init, "fit": {"train_dataloader": rows}}}


def nested(scheduler):
    options = dict(scheduler["options"])
    if "schedulers" in scheduler:
        options["schedulers"] = [nested(one) for one in scheduler["schedulers"]]
    return {scheduler["type"]: options}


def golden_schedules(key):
    cases = json.loads((REPOSITORY / "tests/fixtures/modelzoo/schedulers.json").read_text())[
        "cases"
    ]
    return {
        case["name"]: case
        for case in cases
        if case["status"] == "normative"
        and case["inputs"]["key"] == key
        and len(case["inputs"]["groups"]) == 1
    }


def one_after_another(cases, suffix):
    milestones = [
        sum(case["inputs"]["steps"] for case in cases[:end]) for end in range(1, len(cases))
    ]
    return {
        f"Sequential{suffix}": {
            "schedulers": [nested(case["scheduler"]) for case in cases],
            "milestones": milestones,
        }
    }


def test_every_scheduler_gives_cerebras_rates(workspace):
    cases = list(golden_schedules("lr").values())
    rates = [values[0] for case in cases for values in case["expected"]["values"]]
    params = in_trainers_layout(
        RANDOM_ROWS, schedulers=[one_after_another(cases, "LR")], loop={"max_steps": len(rates)}
    )
    translate(workspace, params)
    trainer("job.toml", "--run.dir=run", "--ckpt=mdl", "--run.threads=1", cwd=workspace)
    assert Run(workspace).series("lr") == pytest.approx(rates, rel=1e-5, abs=2e-7)


def test_schedulers_of_the_decay_are_those_of_the_rate(workspace):
    decays = list(golden_schedules("weight_decay").values())
    as_rates = json.dumps(one_after_another(decays, "WD")).replace('WD"', 'LR"')
    for theirs, for_rates in {
        "val": "learning_rate",
        "vals": "learning_rates",
        "initial_val": "initial_learning_rate",
        "end_val": "end_learning_rate",
        "base_val": "base_lr",
        "max_val": "max_lr",
    }.items():
        as_rates = as_rates.replace(f'"{theirs}"', f'"{for_rates}"')
    job = translate(
        workspace,
        in_trainers_layout(schedulers=[json.loads(as_rates), one_after_another(decays, "WD")]),
    )
    assert job["scheduler"].pop("weight_decay") == job["scheduler"]
    assert job["optimizer"]["weight_decay_on"] == "all"


def test_both_layouts_give_one_job_that_can_be_checked_without_its_data(workspace):
    warm_up = {"initial_learning_rate": 0, "end_learning_rate": 1e-3, "total_iters": 5}
    rule = {"weight_decay": 0.1, "params": [{"params": "lora_B", "tag": "up"}]}
    scaler = {"loss_scaling_factor": "dynamic", "steps_per_increase": 7, "max_gradient_norm": 2.0}
    lora = {"r": 2, "target_modules": ["TransformerDecoderLayer", "MultiheadAttention", "Linear"]}
    sparsity = {
        "sparsity": 0.5,
        "param_filter": ["*layers.1.*proj_[qk]*weight", "*ffn.ffn.1.*weight"],
    }
    loop = {"max_steps": 9, "num_epochs": 1, "eval_frequency": 3, "eval_steps": 2}
    flat = translate(
        workspace,
        FLAT
        | {
            "model": MODEL | {"mixed_precision": True, "fp16_type": "float16", "lora_params": lora},
            "eval_input": ROWS,
            "optimizer": {
                "optimizer_type": "AdamW",
                "grad_accum_steps": 2,
                "learning_rate": [{"scheduler": "linear"} | warm_up],
            }
            | rule
            | scaler,
            "sparsity": sparsity,
            "runconfig": loop | {"checkpoint_steps": 4, "max_checkpoints": 2, "num_csx": 4},
        },
    )
    assert "runconfig.num_csx" in (workspace / "job.toml").read_text().split("no effect here")[1]
    params = in_trainers_layout(
        optimizer={"AdamW": rule},
        schedulers=[{"LinearLR": warm_up}],
        precision={"fp16_type": "float16"} | scaler,
        sparsity=sparsity,
        loop=loop | {"grad_accum_steps": 2},
        checkpoint={"steps": 4},
        callbacks=[{"Lora": {"lora_params": [lora]}}, {"KeepNCheckpoints": {"n": 2}}],
    )
    params["trainer"]["fit"]["val_dataloader"] = ROWS
    assert translate(workspace, params) == flat
    assert (
        flat["data"]["batch_size"] == 6 and flat["data"]["train"] == f"{workspace}/rows [[]1]/*.h5"
    )
    assert (
        flat["optimizer"].items() >= {"variant": "modelzoo", "eps": 1e-6, "clip_norm": 2.0}.items()
    )
    assert flat["precision"] == {"dtype": "fp16", "loss_scale": "dynamic", "growth_steps": 7}
    assert flat["transform"][0]["targets"] == [f"self_attn.{name}_proj" for name in "qkvo"]
    assert flat["transform"][1]["filter"] == [
        "mlp.down_proj.weight",
        "layers.1.self_attn.q_proj.weight",
        "layers.1.self_attn.k_proj.weight",
    ]
    trainer("check", "job.toml", "--data.train=synthetic", "--one-step", cwd=workspace)


def test_their_defaults_hold_for_initial_weights_and_dropout(workspace):
    normal = {"name": "truncated_normal", "std": 0.1, "a": -1, "b": 1}
    params = in_trainers_layout(model=MODEL | {"initializer": normal}, callbacks=[], sparsity=[])
    model = translate(workspace, params)["model"]
    assert [model[f"{part}init_std"] for part in ("", "embedding_", "output_")] == [0.1, 0.02, 0.1]
    without = ["config", "import", "params.yaml", "trainer.init.model.dropout_rate=0"]
    assert "attention_dropout_rate: left out" in refusal(*without, cwd=workspace)


@pytest.mark.parametrize("sparsity", [0.5, {"sparsity": 0.5}], ids=["number", "table"])
def test_their_defaults_hold_for_adapters_and_the_first_masks(workspace, sparsity):
    lora = {"model": MODEL | {"lora_params": {"r": 4}}}
    (adapters,) = translate(workspace, FLAT | lora)["transform"]
    assert adapters["alpha"] == 1 and {"embed_tokens", "lm_head"} < set(adapters["targets"])
    (masks,) = translate(workspace, FLAT | {"sparsity": sparsity})["transform"]
    assert masks["init_method"] == "random"


def test_their_rules_hold_for_epochs_files_and_what_is_kept(workspace):
    loop = {"num_epochs": 2, "checkpoint_steps": 4}
    job = translate(workspace, FLAT | {"eval_input": ROWS, "runconfig": loop})
    assert job["run"]["steps_per_epoch"] == "whole_batches"
    assert (job["checkpoint"]["keep_best"], job["data"]["as_listed"]) == (0, True)
    stated = translate(workspace, FLAT | {"runconfig": loop | {"steps_per_epoch": 5}})
    assert stated["run"]["steps_per_epoch"] == 5


def test_what_a_failed_import_leaves_does_not_train_the_demo(workspace):
    (workspace / "job.toml").touch()
    assert "sets nothing" in refusal("job.toml", cwd=workspace)


def test_overrides_and_devices_are_in_their_terms(workspace):
    overrides = [
        "model.num_heads=4",
        "optimizer.betas=[0.8, 0.9]",
        "runconfig.model_dir=a # b",
        "--devices=4",
    ]
    job = translate(workspace, FLAT, *overrides)
    assert (job["model"]["heads"], job["optimizer"]["betas"], job["data"]["batch_size"]) == (
        4,
        [0.8, 0.9],
        12,
    )
    assert job["run"]["dir"] == str(workspace / "a # b/trainer")


def test_a_job_for_cerebras_hardware_keeps_its_batch_and_lists_what_has_no_equivalent(workspace):
    idle = ["target_device=CSX", "main_process_id=1", "sync_batchnorm=true"]
    idle = [*(f"runconfig.{setting}" for setting in idle), "optimizer.grad_accum_steps=2"]
    job = translate(workspace, FLAT, *idle)
    assert job["data"]["batch_size"] == 3 and "backend" not in job
    listed = (workspace / "job.toml").read_text().partition("no effect here")[2]
    assert [setting for setting in idle if setting.partition("=")[0] not in listed] == []
    assert "csx" in refusal("job.toml", "--backend=CSX", cwd=workspace).lower()


def test_anchors_and_any_encoding_give_the_same_job(workspace):
    text = f"""
        model: {json.dumps(MODEL)}
        train_input: &rows
          data_processor: GptHDF5MapDataProcessor  # é
          data_dir: 2024
          batch_size: 1_0
          shuffle: Yes
        eval_input: {{<<: *rows, batch_size: 2}}
        optimizer: {{optimizer_type: SGD, learning_rate: 1e-2}}
        runconfig: {{max_steps: "1000"}}"""
    job = translate(workspace, text.encode())
    assert (
        job["data"]["batch_size"],
        job["eval"]["batch_size"],
        job["optimizer"]["lr"],
        job["run"]["steps"],
    ) == (10, 2, 0.01, 1000)
    assert job["data"]["eval"] == job["data"]["train"] == f"{workspace}/2024/*.h5"
    assert job["data"]["as_listed"]
    assert translate(workspace, text.replace("\n", "\r\n").encode("utf-16")) == job


ROTARY = {"position_embedding_type": "rotary", "norm_type": "rmsnorm", "nonlinearity": "geglu"}
SCALED = {"original_max_position_embeddings": 2}
FEATURES = {
    "gemma2": (
        {"name": "gemma2", "norm_first_sandwich": True, "attention_sliding_window_length": 2}
        | {"sliding_window_every_other_decoder_layer": True, "rotary_dim": 8}
        | {"attention_logit_softcapping": 50, "final_logit_softcapping": 30},
        {"norm_placement": "both", "layer_types": ["full_attention", "sliding_attention"]}
        | {"sliding_window": 2, "score_softcap": 50, "logit_softcap": 30, "rope_dim": None},
    ),
    "yarn": (
        {"pos_scaling_type": "YaRN", "pos_scaling_factor": 2, "use_sink_token": True}
        | {"pos_scaling_extra_args": SCALED | {"beta_fast": 8}}
        | {"attention_qk_norm_layer": "rmsnorm"},
        {"attention_sinks": True, "qk_norm": True, "rope_dim": 2}
        | {
            "rope_scaling": {
                "type": "yarn",
                "factor": 2,
                "original_max_positions": 2,
                "beta_fast": 8,
            }
        },
    ),
    "longrope": (
        {"pos_scaling_type": "longrope", "rotary_dim": 4}
        | {"pos_scaling_extra_args": SCALED | {"short_factor": [1, 1], "long_factor": [1, 2.5]}},
        {
            "rope_scaling": {"type": "longrope", "factor": 2, "original_max_positions": 2}
            | {"short_factor": [1, 2.5], "long_factor": [1, 2.5]}
        },
    ),
}


@pytest.mark.parametrize("name", FEATURES)
def test_windows_caps_and_scaled_positions_take_a_step(workspace, name):
    theirs, ours = FEATURES[name]
    params = FLAT | {"model": MODEL | ROTARY | theirs, "train_input": RANDOM_ROWS}
    model = translate(workspace, params)["model"]
    assert {key: model.get(key) for key in ours} == ours
    trainer("check", "job.toml", "--one-step", cwd=workspace)


def test_all_that_would_change_the_result_is_refused_at_once_by_name(workspace):
    model = MODEL | {
        "attention_chunk_size": 2,
        "hiden_size": 8,
        "dropout_rate": "much",
        "x\ny": 1,
    }
    (workspace / "params.yaml").write_text(json.dumps(FLAT | {"model": model}, indent=1))
    message = refusal("config", "import", "params.yaml", cwd=workspace)
    assert "model.attention_chunk_size = 2 (params.yaml:9): trainer lacks" in message
    assert "did you mean model.hidden_size?" in message and "it must be a number" in message


BOMB = "model:\n a0: &a0 [x, x]\n" + "".join(
    f" a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28)
)


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("model: [1,\nb: {", [], "params.yaml:2:"),
        ("model:\n\ta: 1\n\t\tb: 2", [], "not tabs"),
        ("just words", [], "key: value"),
        ("colour: red", [], "no plugin knows"),
        (BOMB, [], "unfold"),
        ("model: &loop {a: *loop}", [], "nest"),
        (json.dumps(FLAT), ["model.num_heads"], "key=value"),
        (json.dumps(FLAT), ["runconfig.model_dir=s3://b/run"], "this is a URL"),
        (json.dumps(FLAT), ["runconfig.checkpoint_path=s3://b/a.mdl"], "this is a URL"),
        (json.dumps(FLAT), ["train_input.data_dir=s3://b/rows"], "this is a URL"),
        (json.dumps(FLAT), ["--run.steps=1"], "the file's own keys"),
        (json.dumps(FLAT), ["optimizer.betas=[2, 2]"], "imported from betas"),
        (json.dumps(FLAT), ["runconfig.enable_distributed=true"], "--devices=N"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_wrong_input_is_refused(workspace, text, arguments, cause):
    (workspace / "params.yaml").write_text(text)
    assert cause in refusal("config", "import", "params.yaml", *arguments, cwd=workspace)


def test_yaml_given_to_train_points_to_the_import(workspace):
    (workspace / "params.yaml").write_text("model:\n  a: 1")
    assert "trainer config import params.yaml" in refusal("params.yaml", cwd=workspace)
