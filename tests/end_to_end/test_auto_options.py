"""What `auto` chooses for threads, precision and the micro-batch, and that a resume keeps it."""

import os
import re
import tomllib
from pathlib import Path

import pytest
from driver import Run
from program import trainer

WITHOUT_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
# A model whose rows take more memory than its state.
LONG_ROWS = {
    "backend.name": "cramped",
    "precision.dtype": "fp32",
    "data.train": "synthetic",
    "data.sequence_length": 256,
    "data.batch_size": 12,
    "run.steps": 2,
}
MEGABYTE = 10**6


def on_one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def test_l6_threads_follow_affinity_and_asking_for_more_warns(workspace):
    automatic = Run(workspace, "automatic", {"run.threads": None, "run.steps": 1})
    automatic.train(preexec_fn=on_one_core)
    assert automatic.last("start")["threads"] == 1
    assert "compute threads: 1 (usable cores: 1)" in automatic.log()
    assert "warning: run.threads" not in automatic.log()

    greedy = Run(workspace, "greedy", {"run.threads": 3, "run.steps": 1})
    assert "warning: run.threads is 3" in greedy.train(preexec_fn=on_one_core).stderr
    assert greedy.last("start")["threads"] == 3


def test_r13_the_recorded_threads_are_reused_on_more_cores(run, straight):
    run.options |= {"run.threads": None}
    run.train({"run.steps": 14}, preexec_fn=on_one_core)
    run.train()
    assert [start["threads"] for start in run.events("start")] == [1, 1]
    assert run.outcome() == straight.outcome()


def test_r13_fewer_cores_are_said_to_give_close_results(run):
    run.train({"run.steps": 2, "run.threads": 2})
    run.train({"run.steps": 4, "run.threads": None}, preexec_fn=on_one_core)
    assert "run.threads was 2 and is now 1, so results will be close, not identical" in run.log()


def test_a_plugins_option_is_said_to_give_close_results_only_if_it_affects_rounding(run):
    run.train({"run.steps": 2, "backend": "cpu", "backend.fp32_products": "own"})
    changes = {"backend.fp32_products": "onednn", "backend.time_ops": 100}
    run.train({"run.steps": 4, "backend": "cpu"} | changes)
    assert 'is now "onednn", so results will be close, not identical' in run.log()
    assert "backend.time_ops was 0 and is now 100\n" in run.log()


def test_r13_the_recorded_precision_is_reused(workspace):
    for dtype in ("fp32", "bf16"):
        run = Run(workspace, dtype)
        run.train({"run.steps": 1, "precision.dtype": dtype})
        run.train({"run.steps": 2})
        assert run.last("start")["dtype"] == dtype


def test_r13_the_recorded_micro_batch_is_reused_while_it_fits(workspace):
    run = Run(workspace, options=LONG_ROWS)
    run.train({"backend.memory": 16 * MEGABYTE})
    chosen = run.config()["data"]["micro_batch_size"]
    assert 1 < chosen < 12
    run.train({"backend.memory": 1000 * MEGABYTE, "run.steps": 3})
    assert run.config()["data"]["micro_batch_size"] == chosen
    assert "not identical" not in run.log()
    run.train({"backend.memory": 3 * MEGABYTE, "run.steps": 4})
    assert f"micro_batch_size was {chosen} and is now 1, so results will be close" in run.log()


def test_the_micro_batch_grows_with_memory_and_with_recomputation(run):
    def chosen(megabytes, options=None):
        memory = {"backend.memory": megabytes * MEGABYTE}
        arguments = run.arguments(LONG_ROWS | memory | (options or {}))
        printed = trainer("config", *arguments, cwd=run.workspace).stdout
        return tomllib.loads(printed)["data"]["micro_batch_size"]

    sizes = [chosen(megabytes) for megabytes in (3, 16, 32, 1000)]
    assert sizes == sorted(set(sizes)) and (sizes[0], sizes[-1]) == (1, 12)
    deep = {"model.layers": 8}
    assert chosen(32, deep | {"model.recompute": "layer"}) > chosen(32, deep)


def test_too_little_memory_warns_or_refuses(workspace):
    run = Run(workspace, options=LONG_ROWS)
    assert "choose a smaller model" in run.refusal({"backend.memory": 1000})
    huge_batch = {"backend.memory": 8 * MEGABYTE, "data.batch_size": 1000}
    assert "lower data.batch_size" in run.refusal(huge_batch)
    forced = {"backend.memory": 8 * MEGABYTE, "data.micro_batch_size": 12}
    assert "lower data.micro_batch_size" in run.refusal(forced)
    assert "warning" not in run.train(forced | {"run.check_memory": False}).stderr
    # A run that has fitted before is not kept from going on.
    resumed = run.train(forced | {"run.steps": 3})
    assert re.search("warning: .* lower data.micro_batch_size", resumed.stderr)


@pytest.mark.parametrize(("asked", "used"), [("auto", "fp32"), ("bf16", "bf16")])
def test_l7_bf16_without_instructions_is_not_chosen_and_warns(run, asked, used):
    log = run.train({"precision.dtype": asked, "run.steps": 3}, env=WITHOUT_BF16).stderr
    assert run.last("start")["dtype"] == used
    assert ("precision.dtype=fp32 is faster" in log) == (asked == "bf16")


def test_auto_is_bf16_where_the_processor_has_it_and_the_backend_is_the_cpu(straight):
    if "ONEDNN_MAX_CPU_ISA" in os.environ:
        pytest.skip("the instruction set is capped")
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    start = straight.last("start")
    assert (start["backend"], start["dtype"]) == ("cpu", "bf16" if has_bf16 else "fp32")


def test_l7_fp16_warns_with_a_setting_that_is_faster(run):
    log = run.train({"precision.dtype": "fp16", "run.steps": 1}, env=WITHOUT_BF16).stderr
    assert "precision.dtype=fp32 is faster" in log


def test_l5_cuda_is_refused_by_a_build_without_it(run):
    assert "./dev run --backend=cuda" in run.refusal({"backend.name": "cuda"})
