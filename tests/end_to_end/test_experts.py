"""A mixture of experts trains alike however a step is divided, and goes with the other features."""

import signal

import pytest
from driver import ON_HOST, Run, scripted, signal_at
from meshes import AXES, FEATURES, JOB, assert_close, mesh, name_of, trained
from program import FAILED

SHORT = FEATURES["experts"] | {"run.steps": 4}
UNEVEN = SHORT | scripted(16, 13, 7, 0, 16, 9, 3)
EVEN = SHORT | {"model.experts": 12}
APART = UNEVEN | EVEN | {"model.bias": True, "data.batch_size": 16, "data.micro_batch_size": 2}


@pytest.mark.parametrize("balance", ["each_layer", "all_layers"])
def test_micro_batches_do_not_change_the_balancing(workspace, balance):
    job = UNEVEN | {"model.router.balance": balance}
    whole = trained(workspace, "whole", job | {"data.micro_batch_size": 12})
    assert_close(trained(workspace, "single", job | {"data.micro_batch_size": 1}), whole)


def test_a_new_model_is_balanced_by_default(workspace):
    job = {"model.experts": 8, "run.steps": 30, "optimizer.lr": 0.01}
    plain = trained(workspace, "plain", job | {"model.router.aux_loss_weight": 0})
    balanced = trained(workspace, "balanced", job)
    assert balanced.series("loss")[0] == plain.series("loss")[0]
    assert balanced.last("eval")["aux_loss"] < plain.last("eval")["aux_loss"]


@pytest.mark.parametrize(
    "feature",
    [
        {"optimizer.name": "muon"},
        {"optimizer.name": "adafactor"},
        {"model.mtp_loss_weight": 0.3, "model.recompute": "cheap"},
        {"transform.lora.rank": 2},
        {"transform.lora.experts": True},
        {"transform.sparsity.sparsity": 0.5},
        {"debug.first": 2, "debug.activations": True, "debug.statistics": True},
    ],
    ids=lambda feature: "{}={}".format(*next(iter(feature.items()))),
)
def test_other_features_take_experts_on_one_worker_and_on_several(workspace, feature):
    job = EVEN | feature | {"mesh.sharding_tolerance": 1}
    alone = trained(workspace, "alone", job)
    assert_close(trained(workspace, "sharded", job | mesh(fsdp=2, tensor=2)), alone)
    assert_close(trained(workspace, "apart", job | mesh(expert=2)), alone)


def test_multi_token_prediction_takes_a_pipeline_and_cuda(workspace):
    job = UNEVEN | {"model.mtp_loss_weight": 0.3, "data.pack_odd_rows": True}
    alone = trained(workspace, "alone", job)
    assert_close(trained(workspace, "stages", job | mesh(pipeline=2)), alone)
    assert_close(trained(workspace, "cuda", job | ON_HOST), alone)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("alone"), "alone", APART)


@pytest.mark.parametrize(
    "sizes",
    [{"expert": 2}, {"expert": 4}, {"expert": 4, "fsdp": 2}]
    + [{"expert": 2, axis: 2} for axis in AXES],
    ids=name_of,
)
def test_expert_workers_give_the_losses_of_one(workspace, alone, sizes):
    assert_close(trained(workspace, "run", APART | mesh(**sizes)), alone)


def test_a_worker_may_get_no_token(workspace):
    job = EVEN | scripted(1, 0, 0, 0) | {"data.batch_size": 4, "model.active_experts": 1}
    assert_close(trained(workspace, "run", job | mesh(expert=4)), trained(workspace, "one", job))


def test_each_worker_holds_only_its_experts(workspace):
    job = {"model.experts": 64, "model.expert_width": 4096, "run.steps": 2, "ckpt": "none"}
    one, four = (
        trained(workspace, str(count), job | mesh(expert=count)).last("memory") for count in (1, 4)
    )
    state = 16 * 64 * 4096 * 2 * JOB["model.width"] * JOB["model.layers"]
    for field in ("planned_bytes", "peak_resident_bytes"):
        assert one[field] - four[field] == pytest.approx(0.75 * state, rel=0.2)


@pytest.mark.parametrize("checkpointer", ["orbax", "mdl"])
def test_expert_workers_resume_to_the_same_bits_and_on_another_mesh(workspace, alone, checkpointer):
    job = JOB | APART | {"checkpoint.name": checkpointer, "checkpoint.every": 2}
    job |= {"transform.saboteur.signal_at": []} | mesh(expert=2, fsdp=2)
    straight, killed, moved = (
        Run(workspace, name, job) for name in ("straight", "killed", "moved")
    )
    straight.train()
    killed.train(signal_at(4, signal.SIGKILL), expect=FAILED)
    killed.train()
    assert killed.outcome() == straight.outcome()
    moved.train({"run.steps": 2})
    moved.train(mesh(expert=4, fsdp=1))
    assert moved.series("loss") == pytest.approx(alone.series("loss"), rel=1e-4)


def test_only_the_active_experts_count_in_the_flops(workspace):
    def flops(experts):
        job = {"model.experts": experts, "model.expert_width": 64, "run.steps": 1}
        step = trained(workspace, str(experts), job).last("step")
        return step["tflops_per_second"] * step["seconds"] * 1e12

    routers = 6 * 6 * JOB["model.width"] * JOB["model.layers"] * JOB["data.batch_size"] * 16
    assert flops(8) - flops(2) == pytest.approx(routers, rel=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.active_experts": 2}, "no effect without model.experts"),
        ({"model.router.aux_loss_weight": 0.1}, "no effect without model.experts"),
        ({"model.experts": 2, "model.active_experts": 3}, "cannot be more than model.experts (2)"),
        ({"model.experts": 2, "model.shared_expert_gate": True}, "without model.shared_experts"),
        ({"model.experts": 2, "model.expert_layers": [False]}, "no layer would have experts"),
        ({"model.experts": 6, "model.router.groups": 4}, "must divide the 6 experts"),
        ({"model.latent.kv_rank": 8}, "needs model.arch = llama"),
        ({"model.experts": 3} | mesh(expert=2), "mesh.expert (2) must divide it"),
        (mesh(expert=2), "cannot be split that way"),
        ({"transform.lora.experts": True}, "no routed experts"),
        ({"model.experts": 4096, "model.layers": 17}, "at most 65536"),
    ],
)
def test_options_that_do_not_fit_are_refused(workspace, options, message):
    assert message in Run(workspace, "run", options).refusal()
