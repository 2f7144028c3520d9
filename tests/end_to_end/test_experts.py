"""A mixture of experts trains alike however a step is divided, and goes with the other features."""

import pytest
from driver import Run, scripted
from meshes import FEATURES, JOB, assert_close, mesh, trained

SHORT = FEATURES["experts"] | {"run.steps": 4}
UNEVEN = SHORT | scripted(16, 13, 7, 0, 16, 9, 3)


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
        {"transform.lora.rank": 2},
        {"transform.sparsity.sparsity": 0.5},
        {"debug.first": 2, "debug.activations": True, "debug.statistics": True},
    ],
    ids=lambda feature: "{}={}".format(*next(iter(feature.items()))),
)
def test_other_features_take_experts_on_one_worker_and_on_several(workspace, feature):
    alone = trained(workspace, "alone", SHORT | feature)
    assert_close(trained(workspace, "split", SHORT | feature | mesh(fsdp=2, tensor=2)), alone)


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
        ({"model.experts": 4096, "model.layers": 17}, "at most 65536"),
    ],
)
def test_options_that_do_not_fit_are_refused(workspace, options, message):
    assert message in Run(workspace, "run", options).refusal()
