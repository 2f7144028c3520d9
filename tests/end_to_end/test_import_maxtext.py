"""`trainer config import` of MaxText's configurations."""

import json
import tarfile
import tomllib

import pytest
from driver import Run, make_text, refusal
from program import DONE, FAILED, REPOSITORY, events, trainer

GOLDEN = REPOSITORY / "tests/fixtures/maxtext"
TINY = {
    "base_emb_dim": 16,
    "base_num_query_heads": 2,
    "base_num_kv_heads": 1,
    "base_mlp_dim": 16,
    "base_num_decoder_layers": 1,
    "head_dim": 8,
    "vocab_size": 256,
    "max_target_length": 8,
    "per_device_batch_size": 2,
    "dataset_type": "synthetic",
    "dtype": "float32",
    "steps": 4,
    "base_output_directory": "out",
    "run_name": "r",
}


def golden(file, name):
    cases = json.loads((GOLDEN / file).read_text())["cases"]
    return next(case for case in cases if case["name"] == name)


class Job:
    """A tiny configuration of MaxText's. Keyword arguments are its overrides."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.file = "job.yml"
        self.write(self.file, **TINY)

    def write(self, name, **keys):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))

    def command(self, num_devices=1, **overrides):
        devices = [f"--devices={num_devices}"] if num_devices else []
        return [
            "config",
            "import",
            self.file,
            *devices,
            *(f"{key}={value}" for key, value in overrides.items()),
        ]

    def imported(self, env=None, **overrides):
        self.text = trainer(*self.command(**overrides), cwd=self.workspace, env=env).stdout
        (self.workspace / "job.toml").write_text(self.text)
        return tomllib.loads(self.text)

    def comments(self):
        return " ".join(self.text.replace("#", "").split())

    def refusal(self, **overrides):
        return refusal(*self.command(**overrides), cwd=self.workspace)

    def train(self, *options):
        """The steps of the last import."""
        trainer("job.toml", "--run.threads=1", *options, cwd=self.workspace)
        return events(self.workspace / "out/r/trainer", "step")


@pytest.fixture
def job(workspace):
    return Job(workspace)


@pytest.mark.parametrize(
    ("schedule", "ramp"),
    [
        ("zero_tail", "uneven_samples_per_stage"),
        ("schedule_longer_than_run", "fractional_per_device"),
    ],
)
def test_rates_and_batches_are_maxtexts(job, schedule, ramp):
    schedule, ramp = golden("lr_schedule.json", schedule), golden("rampup.json", ramp)
    job.imported(enable_rampup_batch_size=True, **schedule["options"], **ramp["options"])
    steps = job.train("--checkpoint.final=false")
    assert [step["lr"] for step in steps] == pytest.approx(
        schedule["expected"]["learning_rate"], abs=1e-6 * schedule["options"]["learning_rate"]
    )
    assert [step["rows"] for step in steps[: ramp["inputs"]["steps"]]] == ramp["expected"][
        "batch_size"
    ]


def test_later_releases_end_the_decay_a_step_sooner(job):
    job.imported(
        steps=7,
        learning_rate=1,
        learning_rate_schedule_steps=6,
        warmup_steps_fraction=0.34,
        lr_schedule_type="wsd",
        learning_rate_final_fraction=0.6,
        wsd_decay_steps_fraction=0.5,
        enable_checkpointing=False,
    )
    assert [step["lr"] for step in job.train()] == pytest.approx([0, 0.5, 1, 1, 0.8, 0.6, 0])


def test_accumulation_multiplies_every_batch_but_that_of_evaluation(job):
    config = job.imported(
        num_devices=4,
        gradient_accumulation_steps=3,
        enable_rampup_batch_size=True,
        per_device_batch_size_start=1,
        per_device_batch_size_increment=0.5,
        dataset_type="tfds",
        eval_interval=5,
        steps=-1,
        learning_rate_schedule_steps=10,
    )
    assert config["run"]["steps"] == 10
    assert config["data"]["batch_size"] == 24
    assert config["data"]["rampup"] == {"start": 12, "increment": 6, "rows": 500}
    assert config["eval"] == {"every": 5, "batch_size": 8}


def test_a_lone_file_gets_maxtexts_defaults_and_their_data_stops_the_run(job):
    job.write(job.file, base_config="base.yml", global_parameter_scale=16, hf_access_token="secret")
    config = job.imported(num_devices=2, base_output_directory="", run_name="r")
    shape = {"layers": 32, "width": 4096, "heads": 64, "kv_heads": 64, "mlp_width": 28672}
    rest = {"arch": "llama", "tie_embeddings": False, "score_scale": 1, "recompute": "layer"}
    assert config["model"].items() >= (shape | rest).items()
    assert config["optimizer"].items() >= {"lr": 3e-5, "weight_decay_on": "all"}.items()
    assert config["checkpoint"].items() >= {"every": 10000, "keep": "all"}.items()
    assert config["data"].items() >= {"batch_size": 24, "packing": True, "eval_fraction": 0}.items()
    assert config["run"] == {
        "steps": 150001,
        "epochs": 1,
        "steps_per_epoch": "whole_batches",
        "seed": 0,
    }
    assert "secret" not in job.text
    assert config["data"]["tokenizer"].startswith("/replace/")
    assert "/replace/data.train" in refusal("job.toml", "--data.tokenizer=bytes", cwd=job.workspace)


def test_a_run_in_a_bucket_does_not_begin_anew_until_the_user_decides(job):
    assert "dir" not in job.imported(base_output_directory="gs://b")["run"]
    assert "base_output_directory=MOUNT" in job.comments()
    assert "/replace/run.init_from" in refusal("job.toml", cwd=job.workspace)
    unsaved = job.imported(base_output_directory="gs://b", enable_checkpointing=False)
    assert not unsaved["run"].keys() & {"dir", "init_from"}


def test_the_rotary_order_of_their_checkpoint_is_never_guessed(job):
    with tarfile.open(REPOSITORY / "tests/fixtures/orbax/plain_zarr3.tar.gz") as archive:
        archive.extractall(job.workspace, filter="data")
    convert = ["ckpt", "convert", "plain_zarr3", "--to=orbax", "--layout=trainer"]
    assert "maxtext.rotary=pairs for Llama 3.1" in refusal(*convert, "copy", cwd=job.workspace)

    scaling = {"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    scaling |= {"original_max_positions": 8192}
    llama31 = [f"--model.rope_scaling.{key}={value}" for key, value in scaling.items()]
    trainer(*convert, "scaled", *llama31, "--model.rope_theta=5e5", cwd=job.workspace)
    for order, code in {"pairs": DONE, "halves": FAILED}.items():
        flag = f"--checkpoint.maxtext.rotary={order}"
        trainer("ckpt", "diff", "plain_zarr3", "scaled", flag, cwd=job.workspace, expect=code)
    tune = ["config", "--run.init_from=scaled", "--optimizer.lr=1", "--data.train=synthetic"]
    model = tomllib.loads(trainer(*tune, cwd=job.workspace).stdout)["model"]
    assert (model["rope_theta"], model["rope_scaling"]) == (5e5, scaling)
    assert job.imported()["checkpoint"]["maxtext"] == {"rotary": "halves"}


def test_a_single_controller_means_plain_files_and_zarr_2(job):
    checkpoint = job.imported(enable_single_controller=True)["checkpoint"]
    assert (checkpoint["use_ocdbt"], checkpoint["use_zarr3"]) == (False, False)


def test_sources_are_overlaid_in_maxtexts_order(job):
    job.write("configs/base.yml", **TINY, adam_b1=0.1, adam_b2=0.1, adam_eps=0.1, log_period=1)
    job.write("configs/models/llama3.1-toy.yml", adam_b2=0.3, adam_eps=0.3, hardware="tpu")
    job.file = "configs/gpu/mine.yml"
    job.write(job.file, base_config="base.yml", adam_b1=0.2, adam_b2=0.2)
    config = job.imported(model_name="llama3.1-toy", adam_eps=0.4, env={"M_LOG_PERIOD": "7"})
    assert config["optimizer"].items() >= {"betas": [0.2, 0.3], "eps": 0.4}.items()
    assert config["log"]["every"] == 7
    assert config["model"]["rope_scaling"].items() >= {"type": "llama3", "factor": 8}.items()
    assert config["checkpoint"]["maxtext"] == {"rotary": "pairs"}
    assert "hardware" in job.text.partition("no effect here")[2]


def test_missing_and_looping_files_are_refused(job):
    assert "models/nothing.yml" in job.refusal(model_name="nothing")
    job.write(job.file, base_config="other.yml")
    assert 'base_config = "other.yml" (job.yml:1): there is no such file' in job.refusal()
    job.write("other.yml", base_config="./job.yml")
    assert "(other.yml:1): the files are based on each other in a loop" in job.refusal()


def test_every_refusal_is_named_at_once(job):
    wrong = {
        "num_experts": 8,
        "decoder_block": "gemma",
        "quantization": "int8",
        "rope_type": "ntk",
        "dropout_rate": 0.1,
        "weight_dtype": "bfloat16",
        "mlp_activations": "[relu]",
        "global_parameter_scale": 3,
        "head_dim": "wide",
        "ici_tensor_parallelism": 0,
        "learning_rat": 1,
    }
    message = job.refusal(num_devices=None, num_experts_per_tok=2, **wrong)
    named = {line.split()[0] for line in message.splitlines()[1:]}
    assert named == {*wrong, "per_device_batch_size"}
    assert "--devices=N" in message
    assert "did you mean learning_rate?" in message


def test_a_ramp_and_a_mesh_that_do_not_add_up_are_refused(job):
    ramp = golden("rampup.json", "error_not_divisible")["options"]
    message = job.refusal(enable_rampup_batch_size=True, ici_tensor_parallelism=3, **ramp)
    assert "stages of 3 sequences do not lead from 4 sequences to 12" in message
    assert "multiply to 3, which does not fit 1 devices" in message


def test_qwen3_with_muon_and_a_large_mesh_takes_a_step_on_one_worker(job):
    model = {"decoder_block": "qwen3", "use_qk_norm": True, "logits_via_embedding": True}
    mesh = {"num_devices": 16, "num_slices": 2, "ici_tensor_parallelism": 2}
    config = job.imported(
        opt_type="muon", enable_checkpointing=False, profiler="xplane", **model, **mesh
    )
    assert config["model"]["logit_scale"] == 0.25
    assert "score_scale" not in config["model"]
    assert config["mesh"]["fsdp"] == -1
    assert "--workers=16 --mesh.data=2 --mesh.tensor=2" in job.comments()
    trainer("check", "job.toml", "--one-step", cwd=job.workspace)


SANDWICH = {
    "use_post_attn_norm": True,
    "use_post_ffw_norm": True,
    "normalization_layer_epsilon": 1e-6,
    "logits_via_embedding": True,
    "sliding_window_size": 3,
}
SLIDING, FULL = "sliding_attention", "full_attention"
MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "base_moe_mlp_dim": 24}
BLOCKS = {
    "gemma2": (
        SANDWICH | {"attn_logits_soft_cap": 50, "final_logits_soft_cap": 30},
        {"layers": 14, "layer_types": [SLIDING, FULL], "norm_placement": "both"}
        | {"score_softcap": 50, "logit_softcap": 30, "score_scale": 1, "sliding_window": 3},
    ),
    "gemma3": (
        SANDWICH | {"local_rope_max_timescale": 100, "attention_sink": True},
        {"layers": 7, "layer_types": [*5 * [SLIDING], FULL], "qk_norm": True}
        | {"rope_sliding_theta": 100, "attention_sinks": True},
    ),
    "olmo3": (
        {"sliding_window_size": 3, "inhomogeneous_layer_cycle_interval": 4, "rope_type": "yarn"}
        | {"rope_factor": 8, "rope_attention_scaling": True, "rope_truncate": False},
        {"layer_types": [*3 * [SLIDING], FULL], "norm_placement": "after"}
        | {
            "rope_scaling": {"type": "yarn", "factor": 8, "original_max_positions": 4096}
            | {"beta_fast": 32, "beta_slow": 1, "truncate": False}
        },
    ),
    "mixtral": (
        MIXTURE | {"load_balance_loss_weight": 0.02, "megablox": True},
        {"experts": 4, "active_experts": 2, "expert_width": 24, "score_scale": 1}
        | {"router": {"aux_loss_weight": 0.02, "normalize": True}},
    ),
    "qwen3_moe": (MIXTURE | {"use_qk_norm": True}, {"experts": 4, "qk_norm": True}),
    "deepseek": (
        MIXTURE
        | {"attention_type": "mla", "base_num_kv_heads": 2, "base_num_query_heads": 2}
        | {"kv_lora_rank": 8, "qk_nope_head_dim": 12, "qk_rope_head_dim": 4, "v_head_dim": 10}
        | {"normalization_layer_epsilon": 1e-6, "rope_type": "yarn", "rope_factor": 10}
        | {"first_num_dense_layers": 5, "routed_score_func": "softmax", "shared_experts": 2}
        | {"mtp_num_layers": 1},
        {"head_dim": 16, "rope_dim": 4, "expert_layers": [*5 * [False], True, True]}
        | {"latent": {"kv_rank": 8, "value_dim": 10, "interleave": True}, "mtp_loss_weight": 0.1}
        | {"score_scale": pytest.approx(1.2302585**2 / 4), "shared_experts": 2},
    ),
    "gpt_oss": (
        MIXTURE
        | {"attention_bias": True, "mlp_bias": True, "routed_bias": True, "attention_sink": True}
        | {"mlp_activations": "[sigmoid,linear]", "mlp_activations_limit": 7}
        | {"sliding_window_size": 3, "inhomogeneous_layer_cycle_interval": 2},
        {"layer_types": [SLIDING, FULL], "bias": True, "expert_swiglu_limit": 7},
    ),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_blocks_with_windows_caps_or_experts_take_a_step(job, block):
    theirs, ours = BLOCKS[block]
    config = job.imported(decoder_block=block, base_num_decoder_layers=7, **theirs)
    assert {key: config["model"].get(key) for key in ours} == ours
    trainer("check", "job.toml", "--one-step", cwd=job.workspace)


def test_a_cap_that_maxtext_ignores_is_refused(job):
    message = job.refusal(decoder_block="mistral", attn_logits_soft_cap=5, final_logits_soft_cap=5)
    assert message.count("MaxText ignores it in this model") == 2


def test_gpt3_with_a_local_tier_takes_a_step(job):
    config = job.imported(
        decoder_block="gpt3",
        mlp_activations="[gelu]",
        trainable_position_size=8,
        logits_via_embedding=True,
        normalize_embedding_logits=False,
        opt_type="adam_pax",
        enable_multi_tier_checkpointing=True,
        local_checkpoint_directory=".",
        local_checkpoint_period=2,
        multi_tier_checkpointing_backup_interval_minutes=5,
    )
    assert config["model"].items() >= {"arch": "gpt2", "activation": "gelu_tanh"}.items()
    assert "logit_scale" not in config["model"]
    assert config["checkpoint"]["maxtext"] == {"scaled_logits": False}
    assert config["checkpoint"]["backup_seconds"] == 300
    trainer("check", "job.toml", "--one-step", cwd=job.workspace)


def test_local_json_lines_are_read_for_their_epochs(job):
    (job.workspace / "texts.jsonl").write_text(json.dumps({"text": make_text(48)}))
    files = {"hf_path": "json", "hf_train_files": "*.jsonl", "hf_eval_files": "texts.jsonl"}
    config = job.imported(
        dataset_type="hf", steps=100, eval_interval=2, tokenizer_path=".", **files
    )
    assert config["data"]["train"] == str(job.workspace / "*.jsonl")
    assert len(job.train("--data.tokenizer=bytes")) == 3


def test_their_files_epochs_and_checkpoints_are_not_chosen_by_our_defaults(job):
    # Seven sequences of eight tokens, which are three batches and a half.
    for name, size in {"train": 32, "test": 24}.items():
        (job.workspace / f"{name}.jsonl").write_text(json.dumps({"text": make_text(size)}))
    files = {"dataset_type": "hf", "hf_path": "json", "tokenizer_path": "."}
    files |= {"hf_train_files": "*.jsonl", "hf_eval_files": "test.jsonl"}
    job.imported(steps=100, eval_interval=1, **files)
    assert [step["rows"] for step in job.train("--data.tokenizer=bytes")] == [2, 2, 2]
    assert Run(job.workspace, "out/r/trainer").steps_of("checkpoint") == [3]


def test_a_run_goes_on_from_its_own_checkpoint_before_any_other(job):
    checkpoints = job.workspace / "out/r/checkpoints"
    (checkpoints / "9.orbax-checkpoint-tmp").mkdir(parents=True)
    run = job.imported(load_parameters_path="gs://b/0/items")["run"]
    assert run["init_from"].startswith("/replace/")
    assert "init_states" not in run

    # An export of the first two steps stands for MaxText's run.
    file = job.workspace / "job.toml"
    file.write_text(job.text.replace("\ninit_from =", "\n# init_from ="))
    trainer(file, "--run.dir=theirs", "--run.steps=2", "--run.threads=1", cwd=job.workspace)
    export = [
        "ckpt",
        "convert",
        "theirs",
        checkpoints,
        "--to=orbax",
        "--layout=maxtext",
    ]
    trainer(*export, cwd=job.workspace)
    job.imported(load_parameters_path="base/0/items")
    steps = job.train()
    assert [step["step"] for step in steps] == [3, 4]
    assert steps[0]["lr"] == pytest.approx(3e-5 * 0.55)
