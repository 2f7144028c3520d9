"""The program as built with CUDA, on a machine with no GPU or with its GPUs hidden."""

import re

import pytest
from driver import PROBES, scripted
from program import BUILD, REFUSED, RunFolder, trainer

JOB = [f"--plugin={PROBES}", "--run.dir=run", "--run.steps=1", "--ckpt=none"]
JOB += [scripted(8), "--model.name=plain", "--optimizer.name=whole"]
CUDA_LIBRARY = re.compile(r"calling init: .*/lib((?:cu|nv|nccl|torch_cuda|c10_cuda)\w*)")
# In a CUDA package, libtorch_cpu.so itself links these two. They need no driver.
PART_OF_LIBTORCH = {"cudart", "cupti"}
TRACED = {"CUDA_VISIBLE_DEVICES": "", "LD_DEBUG": "libs"}


def test_l5_cuda_without_a_gpu_is_refused_with_the_reason(tmp_path):
    result = trainer("--backend=cuda", *JOB, cwd=tmp_path, env=TRACED, expect=REFUSED)
    assert re.search("error: the cuda backend cannot run: no (NVIDIA driver|GPU)", result.stderr)
    assert "torch_cuda" in CUDA_LIBRARY.findall(result.stderr)
    assert list(tmp_path.iterdir()) == []


def test_l5_a_cpu_run_loads_no_cuda_library(tmp_path):
    result = trainer("--backend=reference", *JOB, cwd=tmp_path, env=TRACED)
    assert set(CUDA_LIBRARY.findall(result.stderr)) <= PART_OF_LIBTORCH


@pytest.mark.skipif(not (BUILD / "lib/trainer/plugins/cpu.so").exists(), reason="no cpu plugin")
def test_auto_takes_the_cpu(tmp_path):
    trainer(*JOB, cwd=tmp_path, env=TRACED)
    assert RunFolder(tmp_path / "run").last("start")["backend"] == "cpu"


def test_the_plugins_options_are_explained_without_a_gpu(tmp_path):
    assert "backend.graphs" in trainer("plugins", "cuda", cwd=tmp_path, env=TRACED).stdout
