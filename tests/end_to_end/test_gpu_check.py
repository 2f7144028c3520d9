"""The drivers of `./dev gpu-check`, with the CPU standing in for a GPU."""

import os
import sys

import pytest
from program import BUILD, PROGRAM, REFUSED, REPOSITORY, execute, program_in

# Runs the real program on the CPU. FAULT names a way in which a backend could be wrong.
CUDA_ON_THE_CPU = f"""
import os, sys
fault, given = os.environ["FAULT"], sys.argv[1:]
flags = [f for f in given if not f.startswith(("--backend", "--run.deterministic"))]
assert "--backend=cuda" in given and "--run.deterministic=true" in given
resuming = os.path.exists(given[-1].removeprefix("--run.dir="))
if fault == "resume" and resuming or fault == "graphs" and "--backend.graphs=false" in given:
    flags.append("--optimizer.clip_norm=0.01")
if fault == "kernel":
    print("12:00:00 warning: the kernel gelu is switched off", file=sys.stderr, flush=True)
os.execv({str(PROGRAM)!r}, ["trainer", "--backend=reference", *flags])
"""
# Writes the events of a run whose steps take 0.1 s, after a slow warm-up and one hiccup.
TIMED_TRAINER = """
import json, os, sys
options = dict(flag[2:].split("=") for flag in sys.argv[1:])
seconds = float(os.environ["EXACT_SECONDS"]) if "run.deterministic" in options else 0.1
tokens = int(options["data.batch_size"]) * int(options["data.sequence_length"])
with open(options["run.dir"] + "/metrics.jsonl", "w") as file:
    print(json.dumps({"event": "memory", "peak_reserved_bytes": 1}), file=file)
    for step in range(1, int(options["run.steps"]) + 1):
        time = step * seconds + min(step, 3) + (step > 20)
        print(json.dumps(dict(event="step", step=step, tokens=tokens, time=time)), file=file)
    print(json.dumps({"event": "memory", "peak_reserved_bytes": 13 * 2**30}), file=file)
"""


def script(path, source):
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".py").write_text(source)
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$0.py" "$@"\n')
    path.chmod(0o755)


def call(*command, **env):
    env["PYTHONPATH"] = f"{REPOSITORY}/tests/support:{REPOSITORY}/bench"
    result = execute(*command, env=env, expect=None)
    return result.returncode, result.stdout + result.stderr


def check(part, *arguments, build=BUILD, **env):
    script = REPOSITORY / f"tests/gpu/{part}.py"
    return call(sys.executable, script, *arguments, TRAINER_BUILD=str(build), **env)


@pytest.mark.parametrize("part", ["", "build", "test", "features", "resume", "mesh", "bench"])
def test_each_part_refuses_without_a_gpu(tmp_path, part):
    script(tmp_path / "nvidia-smi", "exit('No devices were found')")
    path = f"{tmp_path}:{os.environ['PATH']}"
    status, text = call(
        REPOSITORY / "dev", "gpu-check", *part.split(), PATH=path, TORCH_CUDA_ARCH_LIST=""
    )
    assert status == REFUSED
    assert "needs an NVIDIA GPU, and nvidia-smi says: No devices were found" in text


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("", "pass: loss"),
        ("resume", "FAIL: the killed run ended with"),
        ("graphs", "FAIL: the ungraphed run ended with"),
        ("kernel", "FAIL: the straight run warned: the kernel gelu is switched off"),
    ],
)
def test_resume_tells_a_sound_backend_from_faulty_ones(tmp_path, fault, verdict):
    script(program_in(tmp_path), CUDA_ON_THE_CPU)
    flags = ["--models=llama", "--dtypes=fp32", "--steps=40", "--set=data.sequence_length=16"]
    status, text = check("resume", *flags, "--set=run.threads=1", build=tmp_path, FAULT=fault)
    assert f"llama fp32: {verdict}" in text
    assert status == bool(fault)


@pytest.mark.parametrize(
    ("clip_norm", "verdict"), [(1, "pass"), (0.01, "FAIL: the losses of the mesh run differ")]
)
def test_mesh_tells_a_sound_backend_from_a_faulty_one(tmp_path, clip_norm, verdict):
    source = f"""
import os, sys
fault = ["--optimizer.clip_norm={clip_norm}"] * (os.environ["WORLD_SIZE"] != "1")
os.execv({str(PROGRAM)!r}, ["trainer", *sys.argv[1:], "--backend=cpu", *fault])
"""
    script(program_in(tmp_path), source)
    status, text = check("mesh", "--gpus=2", "llama/fp32/fsdp=2", build=tmp_path)
    assert f"llama/fp32/fsdp=2: {verdict}" in text
    assert status == (verdict != "pass")


@pytest.mark.parametrize(
    ("clip_norm", "verdict"), [(1, "pass"), (1e-6, "FAIL: the losses of the fp32")]
)
def test_features_tells_a_sound_backend_from_a_faulty_one(clip_norm, verdict):
    flags = ["--set=backend=cpu", f"--set=optimizer.clip_norm={clip_norm}"]
    status, text = check("features", *flags, "packing")
    assert f"packing: {verdict}" in text
    assert status == (verdict != "pass")


@pytest.mark.parametrize(
    ("peer_speed", "peer_gib", "exact_seconds", "miss"),
    [
        (300_000, 17, 0.11, None),
        (320_000, 17, 0.11, "1.024 of PyTorch's speed, floor 1.05"),
        (300_000, 10, 0.11, "1.300 of PyTorch's memory, ceiling 1"),
        (300_000, 17, 0.125, "run.deterministic keeps 0.800 of the speed, floor 0.9"),
    ],
)
def test_bench_holds_each_figure_to_its_floor(tmp_path, peer_speed, peer_gib, exact_seconds, miss):
    peer = tmp_path / "peer.py"
    peer.write_text(f"print('1.5 ms {peer_speed} tok/s peak 1.0 GiB reserved {peer_gib} GiB')")
    script(program_in(tmp_path), TIMED_TRAINER)
    exact = str(exact_seconds)
    status, text = check("speed", "gpt2", f"--peer={peer}", build=tmp_path, EXACT_SECONDS=exact)
    assert "trainer, 32 x 1024: 327,680 tokens/s, 13.00 GiB reserved" in text
    misses = [line for line in text.splitlines() if "MISS" in line]
    assert misses == ([f"bench: gpt2: {miss}: MISS"] if miss else [])
    assert status == bool(miss)


def test_the_gpu_peer_takes_its_steps():
    # Shrunk, since bf16 is slow on most processors.
    source = """
import presets, pytorch_gpu_peer
presets.GPU_SHAPES["tiny"] = presets.Preset(True, 1, 16, 2, 1, 32, 50, 2, 8, 1)
pytorch_gpu_peer.main()
"""
    status, text = call(sys.executable, "-c", source, "tiny", "--device=cpu", "--samples=1")
    assert status == 0, text
    assert " tok/s reserved 0.00 GiB" in text
