"""`./dev gpu-check`, with the host in the GPU's place."""

import os
import re
import sys
from pathlib import Path

import pytest
from driver import is_alive
from program import BUILD, PROGRAM, REFUSED, REPOSITORY, execute, program_in

# Runs the real program, after `fault` has had a look at its flags.
FAULTY_TRAINER = """
import os, signal, sys, time
flags = sys.argv[1:]
run = next(flag for flag in flags if flag.startswith("--run.dir=")).removeprefix("--run.dir=")
{fault}
os.execv({program!r}, ["trainer", *flags])
"""
# Writes the events of a run whose steps take 0.1 s, after a slow warm-up and one hiccup.
TIMED_TRAINER = """
import json, os, sys
options = dict(flag[2:].split("=") for flag in sys.argv[1:])
seconds = float(os.environ["EXACT_SECONDS"]) if "run.deterministic" in options else 0.1
tokens = int(options["data.batch_size"]) * int(options["data.sequence_length"])
period = int(options.get("checkpoint.local_every", 10**9))
os.mkdir(options["run.dir"])
with open(options["run.dir"] + "/metrics.jsonl", "w") as file:
    for step in range(1, int(options["run.steps"]) + 1):
        stalls = (step - 1) // period * float(os.environ["STALL_SECONDS"])
        time = step * seconds + min(step, 3) + (step > 20) + stalls
        print(json.dumps(dict(event="step", step=step, tokens=tokens, time=time)), file=file)
        if step % period == 0:
            save = dict(event="checkpoint", tier="local", bytes=1.5e9, stall_seconds=0.001)
            print(json.dumps(save), file=file)
    print(json.dumps({"event": "memory", "peak_reserved_bytes": 13 * 2**30}), file=file)
"""
WITHOUT_KERNELS = "--set=backend.kernels=false"


def script(path, source):
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".py").write_text(source)
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$0.py" "$@"\n')
    path.chmod(0o755)


def call(*command, **env):
    env["PYTHONPATH"] = f"{REPOSITORY}/tests/support:{REPOSITORY}/bench"
    result = execute(*command, env=env, expect=None)
    return result.returncode, result.stdout + result.stderr


def check(build, *arguments, **env):
    """Returns the exit code and the report."""
    status, text = call(
        sys.executable,
        REPOSITORY / "tests/gpu/check.py",
        *arguments,
        TRAINER_BUILD=str(build),
        **env,
    )
    report = (build / "gpu-check.txt").read_text()
    assert report in text
    return status, report


def simulate(folder, *arguments, fault=""):
    (folder / "tests").symlink_to(BUILD / "tests")
    script(program_in(folder), FAULTY_TRAINER.format(fault=fault, program=str(PROGRAM)))
    return check(folder, "--simulated", *arguments)


def verdicts_in(report):
    return dict(re.findall(r"^(\w+ \S+): (pass|FAIL|SKIPPED|NO TIME):", report, re.MULTILINE))


@pytest.mark.parametrize("part", ["", "build", "test", "mesh llama/fp32/data=4", "bench gpt2"])
def test_each_part_refuses_without_a_gpu(tmp_path, part):
    script(tmp_path / "nvidia-smi", "exit('No devices were found')")
    path = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    status, text = call(
        REPOSITORY / "dev", "gpu-check", *part.split(), PATH=path, TORCH_CUDA_ARCH_LIST=""
    )
    assert status == REFUSED
    assert "needs an NVIDIA GPU, and nvidia-smi says: No devices were found" in text


def test_a_misspelled_case_is_refused_before_anything_is_built():
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    status, text = call(REPOSITORY / "dev", "gpu-check", "bench", "gpt3", PATH=path)
    assert status == REFUSED
    assert "no case is called gpt3; there are: gpt2, qwen" in text


def test_a_case_of_each_kind_passes(tmp_path):
    names = "headline emergency/deterministic mesh elastic llama/fp32/fsdp=2"
    names += " bench lora-0.6b muon stall memcheck"
    status, report = simulate(tmp_path, *names.split(), WITHOUT_KERNELS)
    assert list(verdicts_in(report).values()) == ["pass"] * 6 + ["SKIPPED"], report
    assert status == 0


def test_tuning_needs_a_right_algorithm_for_each_kind_of_matmul(tmp_path):
    for name, options, finding in [
        ("whole", [], "pass: .* the losses are within"),
        ("without GELU", [WITHOUT_KERNELS], "FAIL: .* no algorithm ran a matmul with GELU"),
    ]:
        (tmp_path / name).mkdir()
        assert re.search(finding, simulate(tmp_path / name, "features", "tuning", *options)[1])


def test_a_hang_and_a_crash_each_cost_one_case(tmp_path):
    fault = f"""
if "--optimizer.name=lion" in flags:
    open({str(tmp_path / "hung")!r}, "w").write(str(os.getpid()))
    time.sleep(1000)
if "--optimizer.name=sgd" in flags:
    os.kill(os.getpid(), signal.SIGSEGV)
"""
    cases = ["features", "lion", "sgd", "adam", "--at-once=2", "--case-seconds=25", WITHOUT_KERNELS]
    status, report = simulate(tmp_path, *cases, fault=fault)
    assert verdicts_in(report) == {
        "features lion": "FAIL",
        "features sgd": "FAIL",
        "features adam": "pass",
    }
    assert re.search(r"lion: FAIL: .* it hung", report)
    assert re.search(r"sgd: FAIL: .* ended with status -11", report)
    assert not is_alive(int((tmp_path / "hung").read_text()))
    assert status == 1


def test_the_time_limit_ends_the_check_and_leaves_time_for_the_benchmarks(tmp_path):
    cases = ["features", "adam", "sgd", "bench", "gpt2", "qwen", "--at-once=1", "--seconds=2"]
    status, report = simulate(tmp_path, *cases, fault="time.sleep(1000)")
    assert set(verdicts_in(report).values()) == {"NO TIME"}
    assert re.findall(r"it was (cut short|not started)", report) == ["cut short", "not started"] * 2
    rest = re.search("To run the rest: ./dev gpu-check (.*)", report)[1]
    listed = call(sys.executable, REPOSITORY / "tests/gpu/check.py", "--list", *rest.split())[1]
    assert listed.splitlines() == list(verdicts_in(report))
    assert "gpu-check is INCOMPLETE" in report
    script = REPOSITORY / "tests/gpu/check.py"
    call(sys.executable, script, "--simulated", "memcheck", TRAINER_BUILD=str(tmp_path))
    both = (tmp_path / "gpu-check.txt").read_text()
    assert both.startswith(report)
    assert verdicts_in(both.removeprefix(report)) == {"memcheck ops": "SKIPPED"}
    assert status == 1


HARM = 'flags.append("--optimizer.clip_norm=1e-6")'
WARN = 'print("12:00:00 warning: the kernel gelu is switched off", file=sys.stderr, flush=True)'


@pytest.mark.parametrize(
    ("case", "fault", "finding"),
    [
        ("resume llama/bf16", f"if os.path.exists(run): {HARM}", "the killed run ended with"),
        (
            "resume llama/bf16",
            f"if '--backend.graphs=false' in flags: {HARM}",
            "the ungraphed run ended with",
        ),
        (
            "mesh llama/fp32/data=2",
            "flags.append('--backend.graphs=false')",
            "the mesh run recorded no graph",
        ),
        ("resume llama/bf16", WARN, "the straight run warned: the kernel gelu is switched off"),
        (
            "headline emergency",
            "flags.append('--checkpoint.local_every=1000')",
            "it should resume from each tier in turn",
        ),
        (
            "mesh llama/fp32/fsdp=2",
            f"if os.environ['WORLD_SIZE'] != '1': {HARM}",
            "the losses of the mesh run differ",
        ),
        (
            "features packing",
            f"if run.endswith('fp32'): {HARM}",
            "the losses of the fp32 run differ",
        ),
    ],
    ids=["resume", "graphs", "no graphs", "kernel", "tier", "mesh", "feature"],
)
def test_a_faulty_backend_fails_its_case(tmp_path, case, fault, finding):
    status, report = simulate(tmp_path, *case.split(), WITHOUT_KERNELS, fault=fault)
    assert re.search(rf"{case}: FAIL: \(\d+ s\) {finding}", report), report
    assert status == 1


@pytest.mark.parametrize(
    ("peer", "exact_seconds", "stall_seconds", "misses"),
    [
        ("280000 tok/s reserved 17 GiB", 0.11, 0.02, []),
        ("320000 tok/s reserved 17 GiB", 0.11, 0.02, ["1.024 of the peer's speed, floor 1.15"]),
        (
            "280000 tok/s reserved 10 GiB",
            0.125,
            0.03,
            [
                "1.300 of its memory, ceiling 1",
                "a local save of 1.50 GB costs 30.0 ms",
                "run.deterministic keeps 0.800 of the speed, floor 0.9",
            ],
        ),
    ],
)
def test_bench_holds_each_figure_to_its_floor(tmp_path, peer, exact_seconds, stall_seconds, misses):
    (tmp_path / "peer.py").write_text(f"print({peer!r})")
    script(program_in(tmp_path), TIMED_TRAINER)
    script(tmp_path / "nvidia-smi", "print('A GPU')")
    status, report = check(
        tmp_path,
        *["bench", "gpt2", "stall", "gpt2/deterministic", f"--peer={tmp_path}/peer.py"],
        PATH=f"{tmp_path}:{os.environ['PATH']}",
        EXACT_SECONDS=str(exact_seconds),
        STALL_SECONDS=str(stall_seconds),
    )
    assert "trainer: 327,680 tokens/s, 13.00 GiB reserved" in report
    failures = re.findall(r"FAIL: \(\d+ s\) (.*)", report)
    assert [line[: len(miss)] for line, miss in zip(failures, misses, strict=True)] == misses
    assert status == bool(misses)
