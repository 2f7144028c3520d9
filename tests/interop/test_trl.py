"""Each objective takes the same steps as TRL's trainer: the same losses and the same gradients."""

import functools
import json
import random
import sys
from pathlib import Path

import datasets
import peft
import pytest
import transformers
import trl
from hf_runs import load
from program import RunFolder, trainer
from tiny_models import TEXT, save_model
from trl.experimental import gkd
from witnessed_runs import WITNESSED, assert_near, witnessed

pytestmark = [pytest.mark.usefixtures("text_workspace"), pytest.mark.filterwarnings("ignore")]
with_and_without_lora = pytest.mark.parametrize("rank", [None, 4], ids=["full", "lora"])
STEPS, BATCH, RATE, GROUP, NEW_TOKENS = 4, 4, 0.03, 4, 9


def write_records(*columns, chats=False):
    dice = random.Random(0)

    def value(column):
        if column == "label":
            return dice.random() < 0.5
        text = " ".join(dice.choices(TEXT.split(), k=dice.randint(1, 6)))
        if chats:
            return [{"role": "user" if column == "prompt" else "assistant", "content": text}]
        return f"{text}:" if column == "prompt" else f" {text}"

    records = [{column: value(column) for column in columns} for _ in range(STEPS * BATCH)]
    Path("records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return records


def our_run(objective, rank, options=None):
    """In micro-batches of uneven sizes, whereas TRL takes each batch whole."""
    if not Path("source").exists():
        save_model(Path("source"), "llama3")
    job = {"run.dir": "run", "run.init_from": "source", "run.steps": STEPS, "run.threads": 1}
    job |= {"data.train": "records.jsonl", "data.shuffle": False, "data.sequence_length": 96}
    job |= {"data.batch_size": BATCH, "data.micro_batch_size": 1 + (rank is None)}
    job |= {"optimizer.name": "sgd", "optimizer.lr": RATE, "optimizer.clip_norm": 0}
    job |= {"scheduler.name": "constant", "precision.dtype": "fp32", "transform.lora.rank": rank}
    job |= {f"objective.{key}": value for key, value in objective.items()}
    trainer(*WITNESSED, job | (options or {}))
    return RunFolder("run")


def our_name(name):
    name = name.removeprefix("base_model.model.").removeprefix("model.")
    return name.removesuffix(".default.weight")


def their_model(rank):
    model = load("source")
    if rank:
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        return {"model": model, "peft_config": config}
    return {"model": model}


def their_config(kind, **settings):
    common = {"per_device_train_batch_size": BATCH, "max_steps": STEPS, "logging_steps": 1}
    common |= {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant"}
    common |= {"max_grad_norm": 0, "use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    common |= {"save_strategy": "no", "report_to": "none", "train_sampling_strategy": "sequential"}
    return kind("theirs", **(common | settings))


def assert_same_steps(run, kind, records, rank, metrics=None, **arguments):
    """`metrics` pairs the fields of our events with the keys of their log."""
    theirs = kind(
        **their_model(rank),
        train_dataset=datasets.Dataset.from_list(records),
        processing_class=transformers.AutoTokenizer.from_pretrained(
            "source", pad_token="<|endoftext|>"
        ),
        **arguments,
    )
    trained = {
        our_name(name): one for name, one in theirs.model.named_parameters() if one.requires_grad
    }
    compared = []

    def take_our_weights(_, state, *__, **___):
        for name, parameter in trained.items():
            ours = witnessed(state.global_step + 1, f"weight:{name}")
            parameter.data.copy_(ours.view_as(parameter))

    def compare_gradients(_, state, *__, **___):
        for name, parameter in trained.items():
            assert_near(witnessed(state.global_step + 1, f"gradient:{name}"), parameter.grad, 1e-4)
            compared.append(parameter.grad.any())

    callback = transformers.TrainerCallback()
    callback.on_step_begin = take_our_weights
    callback.on_pre_optimizer_step = compare_gradients
    theirs.add_callback(callback)
    theirs.train()
    assert all(compared[-len(trained) :])
    for ours, key in ({"loss": "loss"} | (metrics or {})).items():
        logged = [line.get(key) for line in theirs.state.log_history[:STEPS]]
        our_values = [event.get(ours) for event in run.events("step")]
        assert our_values == pytest.approx(logged, rel=1e-4, abs=5e-5), ours


@pytest.mark.parametrize(
    ("rank", "chats", "ours", "theirs"),
    [
        (None, False, {}, {}),
        (4, True, {"beta": 0.5}, {"beta": 0.5}),
        (4, False, {"loss_type": "ipo", "beta": 2}, {"loss_type": ["ipo"], "beta": 2}),
        (
            None,
            True,
            {"sft_weight": 0.3},
            {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.3]},
        ),
        (
            None,
            False,
            {"loss_type": "robust", "label_smoothing": 0.2},
            {"loss_type": ["robust"], "label_smoothing": 0.2},
        ),
        (  # TRL smooths only its robust loss. Conservative DPO is a sum of that and the plain one.
            4,
            False,
            {"label_smoothing": 0.2},
            {
                "loss_type": ["sigmoid", "robust"],
                "loss_weights": [1.6, -0.6],
                "label_smoothing": 0.2,
            },
        ),
    ],
)
def test_dpo(rank, chats, ours, theirs):
    records = write_records("prompt", "chosen", "rejected", chats=chats)
    run = our_run({"name": "dpo"} | ours, rank)
    metrics = {"reward_margin": "rewards/margins", "chosen_reward": "rewards/chosen"}
    config = their_config(trl.DPOConfig, **theirs)
    assert_same_steps(run, trl.DPOTrainer, records, rank, metrics, args=config)


def test_dpo_with_another_reference():
    records = write_records("prompt", "chosen", "rejected")
    other = save_model(Path("other"), "qwen3")
    run = our_run({"name": "dpo", "reference": other}, None)
    metrics = {"reward_accuracy": "rewards/accuracies"}
    config = their_config(trl.DPOConfig)
    assert_same_steps(
        run, trl.DPOTrainer, records, None, metrics, args=config, ref_model=load(other)
    )


@with_and_without_lora
def test_kto(rank, monkeypatch):
    monkeypatch.setattr(datasets.Dataset, "shuffle", lambda records, seed: records)
    records = write_records("prompt", "completion", "label", chats=bool(rank))
    settings = {"beta": 0.3, "desirable_weight": 1.5, "undesirable_weight": 0.7}
    run = our_run({"name": "kto"} | settings, rank)
    assert any(run.series("kl"))
    metrics = {"kl": "kl", "chosen_reward": "rewards/chosen", "rejected_reward": "rewards/rejected"}
    config = their_config(trl.KTOConfig, **settings)
    assert_same_steps(run, trl.KTOTrainer, records, rank, metrics, args=config)


@pytest.mark.parametrize(
    ("rank", "beta", "temperature"), [(None, 0, 1), (4, 0, 2), (None, 0.3, 0.7), (4, 1, 1)]
)
def test_distillation(rank, beta, temperature, monkeypatch):
    records = write_records("prompt", "completion")
    teacher = save_model(Path("teacher"), "qwen3", hidden_size=48)
    objective = {"name": "distill", "teacher": teacher, "beta": beta, "temperature": temperature}
    run = our_run(objective, rank)
    tokenizer = transformers.AutoTokenizer.from_pretrained(teacher)

    def tokenized(prompt, completion):
        ids = [*tokenizer(prompt + completion).input_ids, tokenizer.eos_token_id]
        first = len(tokenizer(prompt).input_ids)
        mask = [int(place >= first) for place in range(len(ids))]
        return {"prompt": prompt, "input_ids": ids, "completion_mask": mask}

    # Their trainer gives its temperature to sampling alone.
    loss = functools.partial(gkd.GKDTrainer.generalized_jsd_loss, temperature=temperature)
    monkeypatch.setattr(gkd.GKDTrainer, "generalized_jsd_loss", staticmethod(loss))
    config = their_config(gkd.GKDConfig, lmbda=0, beta=beta)
    rows = [tokenized(**record) for record in records]
    assert_same_steps(run, gkd.GKDTrainer, rows, rank, args=config, teacher_model=load(teacher))


def reward_of(completion_ids):
    return sum(completion_ids) % 5


RECORDING_PROGRAM = f"""#!{sys.executable} -S
import json, sys
for line in sys.stdin:
    open("samples.jsonl", "a").write(line)
    print(sum(json.loads(line)["completion_ids"]) % 5)
"""


@pytest.mark.parametrize(
    ("rank", "settings"),
    [
        (None, {}),
        (4, {"beta": 0.2, "temperature": 0.8}),
        (None, {"loss_type": "grpo", "beta": 0.1, "scale_rewards": "batch"}),
        (4, {"loss_type": "dr_grpo", "scale_rewards": "none"}),
        (None, {"loss_type": "bnpo", "mask_truncated_completions": True}),
        (None, {"num_iterations": 2, "epsilon": 0.05, "epsilon_high": 0.1, "beta": 0.1}),
    ],
)
def test_grpo_on_the_same_samples(rank, settings):
    records = write_records("prompt")
    # So that some completions end early.
    model = load(save_model(Path("source"), "llama-biased"))
    model.model.layers[-1].mlp.down_proj.bias.data += 12 * model.lm_head.weight[0]
    model.generation_config.eos_token_id = [0, 2]
    model.save_pretrained("source")
    program = Path("reward.py")
    program.write_text(RECORDING_PROGRAM)
    program.chmod(0o755)
    objective = {"name": "grpo", "reward_program": program, "group_size": GROUP}
    run = our_run(objective | {"max_new_tokens": NEW_TOKENS} | settings, rank)
    samples = [json.loads(line) for line in Path("samples.jsonl").read_text().splitlines()]
    assert {sample["ended"] for sample in samples} == {True, False}

    def replay(prompts, _):
        taken = [samples.pop(0) for _ in prompts]
        assert [sample["prompt"] for sample in taken] == prompts
        keys = ["prompt_ids", "completion_ids"]
        return {key: [sample[key] for sample in taken] for key in keys} | {"logprobs": None}

    sizes = {"per_device_train_batch_size": BATCH * GROUP, "num_generations": GROUP}
    sizes |= {"max_completion_length": NEW_TOKENS, "shuffle_dataset": False}
    metrics = {"kl": "kl"}
    if "num_iterations" in settings:
        assert any(run.series("clip_ratio"))
        metrics["clip_ratio"] = "clip_ratio/region_mean"
    assert_same_steps(
        run,
        trl.GRPOTrainer,
        records,
        rank,
        metrics,
        args=their_config(trl.GRPOConfig, **sizes, **settings),
        reward_funcs=lambda completion_ids, **_: [reward_of(ids) for ids in completion_ids],
        rollout_func=replay,
    )
