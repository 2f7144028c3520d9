"""The program as built with CUDA, on a machine with no GPU or with its GPUs hidden."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["TRAINER_BUILD"])
JOB = ["--run.dir=run", "--run.steps=1", "--data.train=synthetic", "--ckpt=none"]
CUDA_LIBRARY = re.compile(r"calling init: .*/lib((?:cu|nv|nccl|torch_cuda|c10_cuda)\w*)")
# In a CUDA package, libtorch_cpu.so itself links these two. They need no driver.
PART_OF_LIBTORCH = {"cudart", "cupti"}


def trainer(*arguments, cwd):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "LD_DEBUG": "libs"}
    command = [BUILD / "bin/trainer", *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_l5_cuda_without_a_gpu_is_refused_with_the_reason(tmp_path):
    result = trainer("--backend=cuda", *JOB, cwd=tmp_path)
    assert result.returncode == 2
    assert re.search("error: the cuda backend cannot run: no (NVIDIA driver|GPU)", result.stderr)
    assert "torch_cuda" in CUDA_LIBRARY.findall(result.stderr)
    assert list(tmp_path.iterdir()) == []


def test_l5_a_cpu_run_loads_no_cuda_library(tmp_path):
    result = trainer("--backend=reference", *JOB, cwd=tmp_path)
    assert result.returncode == 0
    assert set(CUDA_LIBRARY.findall(result.stderr)) <= PART_OF_LIBTORCH


@pytest.mark.skipif(not (BUILD / "lib/trainer/plugins/cpu.so").exists(), reason="no cpu plugin")
def test_auto_takes_the_cpu(tmp_path):
    assert trainer(*JOB, cwd=tmp_path).returncode == 0
    start = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])
    assert start["backend"] == "cpu"


def test_the_plugins_options_are_explained_without_a_gpu(tmp_path):
    assert "backend.graphs" in trainer("plugins", "cuda", cwd=tmp_path).stdout
