"""What each benchmark's step asks of a GPU, at its real shapes."""

import re
import sys

import pytest
from program import REPOSITORY, execute

JOBS = ["gpt2", "qwen", "lora-0.6b", "lora-8b", "muon", "tiny", "small", "fp8-8b", "fp8-1b"]


def audit(*arguments, expect=0):
    path = {"PYTHONPATH": f"{REPOSITORY}/tests/support:{REPOSITORY}/bench"}
    script = REPOSITORY / "tests/gpu/audit.py"
    return execute(sys.executable, script, *arguments, env=path, expect=expect).stdout


def test_every_job_keeps_to_its_budgets_with_no_fall_back_or_wait():
    assert re.findall(r"^(\S+): an estimate of", audit(), re.MULTILINE) == JOBS


def test_the_flops_are_those_of_the_models_formula():
    layers, width, tokens = 12, 768, 32 * 1024
    rows = re.findall(
        r"^\| (matmul|attention) \|.*?\| \d+ \| ([\d,]+) \|", audit("gpt2"), re.MULTILINE
    )
    gigaflops = {kind: int(count.replace(",", "")) for kind, count in rows}
    assert gigaflops == pytest.approx(
        {
            "matmul": 6 * tokens * width * (12 * layers * width + 50304) / 1e9,
            "attention": 7 * tokens * 1024 * width * layers / 1e9,
        },
        rel=1e-3,
    )


def test_the_audit_finds_each_kind_of_fault():
    # The host must decide when these masks change, and the backend has no kernel for them.
    options = ["sparsity=0.5", "algorithm=set", "update.freq=100"]
    text = audit("small", *(f"--set=transform.sparsity.{option}" for option in options), expect=1)
    faults = re.sub(r"[\d.]+ GB|is [\d.]+", "N", "\n".join(re.findall("FAIL: (.*)", text)))
    assert faults.splitlines() == [
        "falls back: op apply-masks/1 runs in plain ATen: the backend does not override it",
        "the host waits for the end of the step in the loop",
        "the host waits for _local_scalar_dense in update",
        "the step is not replayed as a graph",
        "N move outside matmuls, and the budget N",
        "N move in copies and casts, and the budget N",
    ]
