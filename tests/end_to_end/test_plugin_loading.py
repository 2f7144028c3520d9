"""The program beside its plugins and their libraries."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from driver import PROBES, Run, refusal
from program import BUILD, trainer, wait_until

INSTALLED = BUILD / "lib/trainer/plugins"


def test_l1_neither_copy_of_onednn_binds_to_the_other(run):
    trace = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": "bindings"}
    run.train({"run.steps": 2}, env=trace)
    pattern = re.compile(r"binding file (.+) \[\d+\] to (.+) \[\d+\]: \w+ symbol `([^']+)'")
    pairs = set()
    for file in run.workspace.glob("bindings.*"):
        with file.open() as lines:
            for line in lines:
                if (found := pattern.search(line)) and "dnnl" in found[3]:
                    pairs.add(tuple(Path(found[side]).name.split(".")[0] for side in (1, 2)))
    assert ("cpu", "libdnnl") in pairs
    crossed = {("libdnnl", "libtorch_cpu"), ("libtorch_cpu", "libdnnl"), ("cpu", "libtorch_cpu")}
    assert not pairs & crossed


def test_l1_one_openmp_runtime_is_mapped(run):
    job = {"run.steps": 10**9, "run.threads": 2}
    with run.in_background(job) as process:
        wait_until(lambda: run.events("step"), process)
        maps = Path(f"/proc/{process.pid}/maps").read_text()
    assert "libdnnl" in maps
    assert len(set(re.findall(r"/lib[gi]?omp5?[.-]\S*", maps))) == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 1e-4), ("bf16", 1e-2)])
@pytest.mark.parametrize("arch", ["gpt2", "llama"])
def test_l1_cpu_trains_like_plain_libtorch(workspace, arch, dtype, tolerance):
    job = {"model.arch": arch, "precision.dtype": dtype}
    cpu, plain = (
        Run(workspace, name, job | {"backend.name": name}) for name in ("cpu", "reference")
    )
    cpu.train()
    plain.train()
    assert cpu.series("loss") == pytest.approx(plain.series("loss"), rel=tolerance)
    assert cpu.last("eval")["loss"] == pytest.approx(plain.last("eval")["loss"], rel=tolerance)


def test_l2_the_debug_log_names_each_plugin_that_was_loaded(run):
    run.train({"run.steps": 1, "log.level": "debug"})
    loaded = {Path(file).stem for file in re.findall(r"loaded (.+)", run.log())}
    usual = {"cpu", "models", "data", "objectives", "optimizers", "schedulers"}
    assert loaded == usual | {"checkpoint_orbaxlike"}


def test_l3_a_missing_plugin_is_refused_with_the_places_searched(run):
    message = run.refusal({"backend.name": "tpu"}, env={"TRAINER_PLUGIN_PATH": str(run.workspace)})
    assert '"tpu"' in message and str(INSTALLED) in message and str(run.workspace) in message
    assert "absent.so" in refusal("--plugin=absent.so", cwd=run.workspace)
    assert "text.txt" in refusal("--plugin=text.txt", cwd=run.workspace)


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (b"trainer_plugin_init", b"trainer_plugin_none", "entry point trainer_plugin_init"),
        (b"headers=", b"headerz=", "other headers .* rebuild"),
        (b"libtorch=2.", b"libtorch=1.", r"LibTorch 1\..* LibTorch 2\."),
        (b"libtrainer_sdk.so", b"libtrainer_xyz.so", "libtrainer_xyz.so: cannot open"),
    ],
)
def test_l3_a_plugin_that_cannot_load_is_refused_with_the_reason(workspace, old, new, told):
    original = PROBES.read_bytes()
    assert old in original
    (workspace / "broken.so").write_bytes(original.replace(old, new))
    message = refusal("--plugin=broken.so", "--backend=cramped", cwd=workspace)
    assert "broken.so" in message and re.search(told, message)


def test_l3_a_checkpointer_that_cannot_load_does_not_hide_the_others(straight, workspace):
    content = (
        (INSTALLED / "checkpoint_hf.so")
        .read_bytes()
        .replace(b"checkpointer:hf", b"checkpointer:aa")
    )
    (workspace / "broken.so").write_bytes(content.replace(b"libtrainer_sdk", b"libtrainer_xyz"))
    assert "cannot open" in refusal("--plugin=broken.so", "--ckpt=aa", cwd=workspace)
    assert "30" in trainer("--plugin=broken.so", "ckpt", "ls", straight.dir, cwd=workspace).stdout


def test_l4_fifty_short_runs_with_every_plugin_exit_cleanly(workspace):
    keys = ["backend", "optimizer.name", "ckpt"]
    choices = itertools.product(["cpu", "reference"], ["adamw", "sgd"], ["orbax", "mdl"])
    runs = [
        Run(workspace, str(number), dict(zip(keys, choice, strict=True)))
        for number, choice in zip(range(50), itertools.cycle(choices))
    ]
    short = {"run.steps": 2, "run.threads": 2, "transform.saboteur.signal_at": []}
    short |= {"transform.lora.rank": 2}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda run: run.train(short), runs))
    assert [run.last("done")["reason"] for run in runs] == ["finished"] * 50
