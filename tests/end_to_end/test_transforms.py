"""LoRA, sparsity, compression and selective gradients in whole runs."""

import json
import shutil
import tarfile

import pytest
from driver import ON_HOST, Run, doom, read_tensors, refusal
from meshes import MODELS, assert_close, mesh, name_of, trained
from program import REPOSITORY, as_flags, json_from, trainer


def entry(name, **options):
    return {f"transform.{name}.{key.replace('__', '.')}": value for key, value in options.items()}


LORA = entry("lora", rank=4, alpha=8, dropout=0.1, targets="*")
RIGL = entry(
    "sparsity", algorithm="rigl", sparsity=[0.3, 0.5, 0.6], drop_fraction=[0.3, 0.1], update__freq=4
)
STATIC = entry("sparsity", sparsity=0.5, add_summaries=True)
COMPRESSION = entry("compression", format="mx8-e4m3", filter="weight")
SELECTIVE = entry("selective_grad", init_method="outlier")
EACH = {"lora": LORA, "sparsity": RIGL, "compression": COMPRESSION, "selective_grad": SELECTIVE}
# A rounding turns the last bit of a weight into a whole step of its format.
TOLERANCES = {"compression": 3e-3}
# They apply in the reverse of this order.
ALL = SELECTIVE | COMPRESSION | STATIC | LORA


def stored(workspace, checkpoint):
    shown = trainer("ckpt", "show", checkpoint, "--json", cwd=workspace)
    return json.loads(shown.stdout)["tensors"]


def evaluated(workspace, checkpoint, *flags):
    return json_from("eval", checkpoint, *flags, cwd=workspace)["loss"]


@pytest.mark.parametrize("name", EACH)
def test_r8_r11_a_resume_from_either_format_gives_the_same_bits(workspace, straight, name):
    whole = Run(workspace, "whole", EACH[name])
    whole.train()
    assert whole.series("loss") != straight.series("loss")
    for ckpt in ["orbax", "mdl"]:
        run = Run(workspace, ckpt, EACH[name] | {"ckpt": ckpt})
        # Between two updates of the masks.
        run.train({"run.steps": 10})
        run.train()
        assert run.steps_of("restore") == [10]
        assert run.outcome() == whole.outcome()
        assert evaluated(workspace, run.dir) == pytest.approx(whole.last("eval")["loss"], rel=1e-5)


@pytest.mark.parametrize("name", EACH)
def test_two_sharded_workers_stay_close(workspace, name):
    options = MODELS["llama"] | EACH[name]
    alone = trained(workspace, "alone", options)
    sharded = trained(workspace, "sharded", options | mesh(fsdp=2))
    assert_close(sharded, alone, TOLERANCES.get(name, 1e-4))


# Few steps, so that the roundings have little time to part.
TOGETHER = MODELS["gpt2"] | ALL | {"run.steps": 4, "mesh.sharding_tolerance": 0.5}


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("together"), "alone", TOGETHER)


@pytest.mark.parametrize(
    "sizes", [{"tensor": 2, "fsdp": 2}, {"context": 2, "pipeline": 2}, {"data": 2}], ids=name_of
)
def test_all_four_work_together_on_a_mesh(workspace, together, sizes):
    run = trained(workspace, "many", TOGETHER | mesh(**sizes))
    assert_close(run, together, 2e-4)
    assert run.last("summary")["sparsity/*/actual"] == 0.5


@pytest.mark.parametrize("backend", [{"backend.name": "reference"}, ON_HOST], ids=str)
def test_other_backends_agree(workspace, together, backend):
    run = trained(workspace, "other", TOGETHER | backend)
    assert_close(run, together, 2e-4)
    assert "waits for the device" not in run.log()


def test_they_apply_in_one_order_and_keep_the_fused_ops(together):
    log = together.log()
    places = [log.index(f" {name}: ") for name in EACH]
    assert places == sorted(places)
    assert "rank 4 and alpha 8" in log
    assert "layers.{0-2}{.self_attn.q_proj,.self_attn.k_proj," in log
    assert "reference" not in log


def test_an_optimizer_that_wants_whole_tensors_is_masked_too(workspace):
    options = RIGL | SELECTIVE | {"optimizer.name": "whole", "optimizer.lr": None, "run.steps": 9}
    alone = trained(workspace, "alone", options)
    assert_close(trained(workspace, "sharded", options | mesh(fsdp=2)), alone)


def test_summaries_follow_the_schedule(run):
    rising = {"sparsity.type": "linear", "sparsity.init": 0, "sparsity.slope": 0.0625}
    first = {"algorithm": "gmp", "update.freq": 4, "filter": "mlp.*.weight"} | rising
    entries = [first, {"sparsity": 0.25, "add_summaries": True}]
    run.train(
        {"run.steps": 9}
        | {
            f"transform.{index}.{key}": value
            for index, options in enumerate(entries)
            for key, value in ({"name": "sparsity"} | options).items()
        }
    )
    for step, event in enumerate(run.events("summary"), 1):
        assert event["sparsity/layers.*/target"] == step / 16
        assert event["sparsity/layers.1.mlp.up_proj.weight/actual"] == step // 4 / 4
        assert event["sparsity/layers.**/actual"] == 0.25
    assert run.steps_of("summary") == list(range(1, 10))


def test_n10_pruned_weights_are_zero_after_every_step_and_in_the_checkpoint(workspace):
    late = entry("sparsity", algorithm="gmp", sparsity=[0.5, 0.5], update__steps=[10])
    run = Run(workspace, "run", late | entry("recorder", dir="seen"))
    run.train()
    again = {"run.init_from": run.dir, "optimizer.lr": 1e-3, "run.steps": 1}
    Run(workspace, "again", again | entry("recorder", dir="loaded")).train()

    def zeros(folder):
        weight = read_tensors(workspace / folder)["layers.0.mlp.up_proj.weight"]
        return [value == 0 for value in weight]

    pruned = zeros("seen/weights-10")
    assert not any(zeros("seen/weights-9"))
    assert 2 * sum(pruned) == len(pruned)
    assert all(zeros(f"seen/weights-{step}") == pruned for step in range(11, 31))
    assert zeros("loaded/start-0") == pruned


def test_r8_lora_begins_as_its_base_and_leaves_that_alone(workspace, straight):
    start = {"run.init_from": straight.dir, "optimizer.lr": 3e-3, "checkpoint.initial": True}
    run = Run(workspace, "run", start | LORA)
    run.train()
    base_loss = straight.last("eval")["loss"]
    assert evaluated(workspace, f"{run.dir}@0") == pytest.approx(base_loss, rel=1e-6)
    assert run.last("eval")["loss"] < base_loss

    base, tuned = stored(workspace, straight.dir), stored(workspace, run.dir)
    weights = [key for key in base if key.startswith("model")]
    assert weights
    assert all(tuned[key] == base[key] for key in weights)
    moments = [key for key in tuned if "exp_avg" in key]
    assert moments
    assert all("lora_" in key for key in moments)

    # The adapters add nothing yet, so their dropout shows only in the gradient.
    undropped = Run(workspace, "undropped", start | LORA | entry("lora", dropout=0))
    undropped.train({"run.steps": 1})
    assert undropped.series("loss")[0] == run.series("loss")[0]
    assert undropped.series("grad_norm")[0] != run.series("grad_norm")[0]

    # The adapters come along, unasked.
    further = Run(workspace, "further", start | {"run.init_from": run.dir, "run.steps": 1})
    further.train()
    assert further.config()["transform"] == run.config()["transform"]
    assert evaluated(workspace, f"{further.dir}@0") == evaluated(workspace, run.dir)


def test_lora_with_only_a_rank_has_twice_that_alpha_on_attention_and_the_mlps(workspace, straight):
    start = {"run.init_from": straight.dir, "optimizer.lr": 3e-3, "run.steps": 2}
    plain = Run(workspace, "plain", start | entry("lora", rank=16))
    stated = Run(workspace, "stated", plain.options | {"run.dir": workspace / "stated"})
    plain.train({"run.steps": 1})
    plain.train()
    stated.train(entry("lora", alpha=32, targets=["self_attn", "mlp"]))
    assert plain.digest() == stated.digest()
    assert evaluated(workspace, plain.dir) == evaluated(workspace, stated.dir)


def test_the_first_releases_adapters_on_every_layer_keep_their_meaning(workspace):
    with tarfile.open(REPOSITORY / "tests/compat/releases/0.1.0.tar.xz") as archive:
        kept = [member for member in archive if member.name.startswith("./stored")]
        archive.extractall(workspace, kept, filter="data")
    cwd = workspace / "stored"
    assert "model.embed_tokens.lora_A" in stored(cwd, "mdl-lora")
    start = ["--run.init_from=mdl-lora", "--checkpoint.initial=true", "--run.dir=further"]
    trainer("job.toml", *start, "--run.steps=1", cwd=cwd)
    trainer("ckpt", "convert", "mdl-lora", "merged", "--to=mdl", "--merge-lora", cwd=cwd)
    then = pytest.approx(Run(cwd, "mdl-lora").last("eval")["loss"], rel=1e-5)
    for checkpoint in ["mdl-lora", "further@0", "merged"]:
        assert evaluated(cwd, checkpoint, "--data.train=tokens", "--precision.dtype=fp32") == then


def test_loaded_weights_are_pruned_by_magnitude_and_new_ones_at_random(workspace, straight):
    start = {"run.init_from": straight.dir, "optimizer.lr": 1e-3}
    for method, options in {"topk": start, "random": {}}.items():
        plain = Run(workspace, f"plain-{method}", options | STATIC | {"run.steps": 2})
        plain.train({"run.steps": 1})
        plain.train()
        stated = Run(workspace, method, options | STATIC | {"run.steps": 2})
        stated.train(entry("sparsity", init_method=method))
        assert plain.digest() == stated.digest()


def test_a_way_to_the_first_masks_that_prunes_nothing_gets_a_warning(workspace):
    late = entry("sparsity", algorithm="gmp", sparsity=[0.5, 0.5], update__steps=[10])
    for name, options, cause in [
        ("topk", late, "on a run that starts dense"),
        ("from_zeros", STATIC, "on weights without zeros"),
    ]:
        run = Run(workspace, name, options | entry("sparsity", init_method=name))
        assert f"no effect {cause}" in run.train({"run.steps": 1}).stderr


def test_r8_missing_adapters_are_never_replaced_by_fresh_ones(workspace):
    run = Run(workspace, options=LORA | {"checkpoint.use_ocdbt": False})
    run.train({"run.steps": 10})
    adapter = "layers.1.mlp.up_proj.lora_B"
    shutil.rmtree(run.checkpoint(10) / f"items/model.{adapter}")
    assert adapter in run.refusal()
    further = Run(workspace, "further", {"run.init_from": run.dir, "optimizer.lr": 1e-3})
    assert adapter in further.refusal()


def test_adapters_train_on_a_pruned_model_whose_level_stays(workspace):
    pruned = Run(workspace, "pruned", STATIC | {"run.steps": 2})
    pruned.train()
    denser = {"run.steps": 3, "transform.sparsity.sparsity": 0.25}
    assert 'masks were made for "50%", not for 25%' in pruned.refusal(denser)
    start = {"run.init_from": pruned.dir, "optimizer.lr": 0.01, "run.steps": 2}
    for name, masks in {
        "kept": {"run.init_states": ["model", "transforms"]},
        "found": {"transform.sparsity.init_method": "from_zeros"},
    }.items():
        run = Run(workspace, name, start | STATIC | LORA | masks)
        run.train()
        assert run.last("step")["grad_norm"] > 0
        assert run.last("summary")["sparsity/*/actual"] == 0.5
    assert Run(workspace, "kept").series("loss") == run.series("loss")


def test_fixed_masks_cost_an_elastic_run_no_step(workspace):
    doom(workspace, 1)
    elastic = {"workers": 2, "elastic.enabled": True, "transform.saboteur.die_at": 9}
    run = Run(workspace, options=STATIC | SELECTIVE | elastic)
    run.train()
    assert run.events("membership")[0]["lost_steps"] == 0


def test_adapters_merge_into_any_format(workspace):
    options = LORA | {"precision.dtype": "fp32", "optimizer.lr": 0.01}
    run = Run(workspace, "run", options | {"precision.frozen_dtype": "bf16"})
    run.train()
    dtypes = {
        key.endswith("proj.weight"): tensor["dtype"]
        for key, tensor in stored(workspace, run.dir).items()
        if "model" in key and "proj." in key
    }
    assert dtypes == {True: "bfloat16", False: "float32"}
    for to in ["orbax", "mdl"]:
        merged = trainer(
            "ckpt", "convert", run.dir, to, f"--to={to}", "--merge-lora", cwd=workspace
        )
        assert not any("lora" in key for key in stored(workspace, merged.stdout.strip()))
        loss = evaluated(workspace, merged.stdout.strip(), "--precision.dtype=fp32")
        assert loss == pytest.approx(run.last("eval")["loss"], rel=1e-5)
    assert "add --merge-lora" in refusal(
        "ckpt", "convert", run.dir, "out", "--to=hf", cwd=workspace
    )


def test_compression_applies_to_a_checkpoint_that_was_trained_without(workspace, straight):
    flags = as_flags(COMPRESSION)
    exact, rounded = evaluated(workspace, straight.dir), evaluated(workspace, straight.dir, *flags)
    assert exact != rounded == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (entry("lora", targets="q_prj"), "the nearest that does is 'q_proj'"),
        (entry("lora", rank=0), "at least 1"),
        (entry("lora", modules_to_save="nrm"), "the nearest that does is 'norm'"),
        (entry("lora", trainable_token_indices=[256]), "the model has only 256 tokens"),
        (entry("lora", targets="embed_tokens", dropout=0.1), "no effect"),
        (entry("compression", format="mx9", filter="weight"), "mx10-e2m7"),
        (entry("compression", format="mx8-e4m3"), "filter is missing"),
        (entry("sparsity", sparsity=0.5, filter="lm_head"), "a tied head is embed_tokens"),
        (LORA | RIGL, "all its weights are frozen"),
        (entry("sparsity", sparsity=0.5, filter="mlp", init_method="topk"), "bias is all zeros"),
        (LORA | {"optimizer.group.0.role": "norm"}, "a transform has frozen"),
        ({"precision.frozen_dtype": "bf16"}, "nothing is frozen"),
        (LORA | entry("selective_grad", filter="q_proj.weight"), "that can be trained"),
    ],
)
def test_a_mistake_is_refused(run, options, cause):
    assert cause in run.refusal(options)
