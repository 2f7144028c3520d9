"""`ckpt show`, `verify`, `diff`, `convert` and `bench`."""

import json
import os
import shutil
import tarfile

import pytest
from driver import Run, disk_fault, flip_a_byte, measures_memory, refusal, snapshot
from program import DONE, FAILED, PROGRAM, REPOSITORY, json_from, measure, trainer

SAMPLES = REPOSITORY / "tests/fixtures/orbax"
NAMES = sorted(path.name.partition(".")[0] for path in SAMPLES.glob("*.expected.json"))


def unpack(name, workspace):
    with tarfile.open(SAMPLES / f"{name}.tar.gz") as archive:
        archive.extractall(workspace, filter="data")
    return workspace / name


def ckpt(*arguments, cwd, expect=DONE):
    return json_from("ckpt", *arguments, cwd=cwd, expect=expect)


@pytest.mark.parametrize("name", NAMES)
def test_c10_orbaxs_samples_have_the_hashes_taken_before_saving(workspace, name):
    assert len(NAMES) == 8
    expected = json.loads((SAMPLES / f"{name}.expected.json").read_text())
    assert ckpt("show", unpack(name, workspace), cwd=workspace)["tensors"] == expected


def test_a_copy_in_another_variant_keeps_every_leaf(workspace):
    sample = unpack("awkward", workspace)
    variant = ["--checkpoint.use_ocdbt=false", "--checkpoint.use_zarr3=false"]
    written = ckpt("convert", sample, "a copy", "--to=orbax", *variant, cwd=workspace)["path"]
    assert written == str(workspace / "a copy/0")
    shown = ckpt("show", written, cwd=workspace)
    assert shown["format"] == "Orbax (plain files, Zarr 2)"
    assert shown["tensors"] == json.loads((SAMPLES / "awkward.expected.json").read_text())
    assert "exists already" in refusal(
        "ckpt", "convert", sample, written, "--to=orbax", cwd=workspace
    )


def test_show_gives_maxtexts_step_and_a_table(workspace):
    unpack("ocdbt_zarr2", workspace)
    table = trainer("ckpt", "show", "ocdbt_zarr2/10/items", cwd=workspace).stdout.splitlines()
    assert "Orbax (OCDBT, Zarr 2) in the layout maxtext, step 11" in table[0]
    lines = [" ".join(line.split()) for line in table]
    assert "params/params/token_embedder/embedding float32 [40, 16]" in lines
    assert ckpt("convert", "ocdbt_zarr2", "copy", "--to=orbax", cwd=workspace)["path"].endswith(
        "/10"
    )


def test_verify_names_damage_and_says_when_there_are_no_checksums(run, straight):
    shutil.copytree(straight.dir, run.dir)
    assert "every checksum matches" in trainer("ckpt", "verify", "run", cwd=run.workspace).stdout
    damaged = flip_a_byte(run.checkpoint(30))
    assert str(damaged) in trainer("ckpt", "verify", "run", cwd=run.workspace, expect=FAILED).stderr
    os.truncate(run.checkpoint(20) / "items/_METADATA", 99)
    report = ckpt("verify", "run@20", cwd=run.workspace, expect=FAILED)
    assert not report["sound"] and "20/items/_METADATA" in report["damage"][0]
    report = ckpt("verify", unpack("awkward", run.workspace), cwd=run.workspace)
    assert report == {
        "sound": True,
        "has_checksums": False,
        "damage": [],
        "non_finite": ["special"],
    }


@pytest.mark.parametrize("stores_all", ["true", "false"])
def test_oversized_metadata_is_named_at_once(workspace, stores_all):
    item = unpack("plain_zarr2", workspace) / "10/items"
    file = item / "params.params.token_embedder.embedding/.zarray"
    metadata = json.loads(file.read_text())
    tree = (item / "_METADATA").read_text()
    (item / "_METADATA").write_text(tree.replace('fill_value": true', f'fill_value": {stores_all}'))
    for forged in [{"shape": [2**22, 2**21]}, {"shape": [2**22, 2**21], "chunks": [1, 1]}]:
        file.write_text(json.dumps(metadata | forged))
        for command in [["verify", item], ["convert", item, "copy", "--to=orbax"]]:
            assert str(file) in trainer("ckpt", *command, cwd=workspace, expect=FAILED).stderr
    assert not (workspace / "copy").exists()


def test_diff_compares_states_and_not_the_runs_that_wrote_them(run, straight):
    run.train({"run.steps": 10})
    assert ckpt("diff", run.dir, f"{straight.dir}@10", cwd=run.workspace) == []
    found = ckpt("diff", run.dir, straight.dir, cwd=run.workspace, expect=FAILED)
    differences = {difference.pop("key"): difference for difference in found}
    assert differences["step"] == {"a": "10", "b": "30", "elements": None, "largest": None}
    norm = differences["model/norm.weight"]
    assert norm["elements"] == 32 and 0 < norm["largest"] < 0.1


def test_convert_changes_the_type_and_eval_takes_the_result(workspace, straight):
    ckpt("convert", straight.dir, "small/", "--to=orbax", "--dtype=bf16", cwd=workspace)
    found = ckpt("diff", straight.dir, "small", cwd=workspace, expect=FAILED)
    norm = next(difference for difference in found if difference["key"] == "model/norm.weight")
    assert norm["b"] == "bfloat16 [32]" and 0 < norm["largest"] <= 2**-8
    loss = json_from("eval", "small", cwd=workspace)["loss"]
    assert loss == pytest.approx(straight.last("eval")["loss"], rel=1e-2)


def test_a_run_goes_on_from_its_converted_checkpoint(run, straight):
    destination = run.dir / "checkpoints"
    ckpt("convert", f"{straight.dir}@10", destination, "--to=orbax", cwd=run.workspace)
    run.train()
    assert run.steps_of("restore") == [10] and run.digest() == straight.digest()


def test_wrong_conversions_are_refused_and_a_failed_one_leaves_nothing(workspace, straight):
    convert = ["ckpt", "convert", straight.dir, "new/folder"]
    for flags, cause in [
        ([], "--to is required"),
        (["--to=orbx"], 'the nearest is "orbax"'),
        (["--to=orbax", "--dtype=int8"], "fp32, bf16"),
        (["--to=orbax", "--layout=megatron"], "it has trainer, maxtext"),
        (["--to=orbax", "--layout=maxtext"], "is no Llama"),
        (["--to=mdl", "--checkpoint.compression=zstd"], "is no option of mdl"),
        (["--to=mdl", "--model.heads=2"], "has no effect"),
        (["--to=orbax", "--checkpoint.keep=2"], "has no effect"),
        (["--to=orbax", "--checkpoint.use_zar3=false"], "did you mean checkpoint.use_zarr3"),
    ]:
        assert cause in refusal(*convert, *flags, cwd=workspace)
    for destination, cause in [
        ("500", "call it 30"),
        (straight.checkpoint(30) / "a", "lies in it"),
    ]:
        assert cause in refusal(*convert[:-1], destination, "--to=orbax", cwd=workspace)
    full = disk_fault("full", "partial/unfinished", after=4)
    assert (
        "No space" in trainer(*convert, "--to=orbax", cwd=workspace, env=full, expect=FAILED).stderr
    )
    assert snapshot(workspace) == {}


def peak_bytes(*arguments, cwd):
    return measure(PROGRAM, "ckpt", *arguments, cwd=cwd).peak_bytes


@pytest.mark.parametrize(("source", "target"), [("orbax", "mdl"), ("mdl", "orbax")])
@measures_memory
def test_the_commands_hold_less_than_one_large_array_in_memory(workspace, straight, source, target):
    array_bytes = 4 * 32 * 3_000_000
    large = {"model.vocab_size": 3_000_000, "optimizer.name": "sgd", "data.sequence_length": 2}
    Run(
        workspace, options=large | {"run.steps": 1, "data.eval_fraction": 0, "ckpt": source}
    ).train()
    limit = peak_bytes("ls", straight.dir, cwd=workspace) + array_bytes // 2
    assert peak_bytes("convert", "run", "copy", f"--to={target}", cwd=workspace) < limit
    assert peak_bytes("diff", "run", "copy", cwd=workspace) < limit
    assert peak_bytes("show", "run", "--json", cwd=workspace) < limit
    assert peak_bytes("verify", "run", cwd=workspace) < limit


@pytest.mark.parametrize("name", ["orbax-emergency", "mdl-emergency"])
def test_bench_times_each_tier_and_leaves_the_run_alone(run, straight, name):
    shutil.copytree(straight.dir, run.dir)
    (run.workspace / "job.toml").write_text(f"[checkpoint]\nname = '{name}'\nlocal_dir = 'ram'")
    before = snapshot(run.workspace)
    options = {"workers": 2, "mesh.fsdp": 2, "checkpoint.dir": run.dir / "checkpoints"}
    tiers = ckpt("bench", "job.toml", *run.arguments(options), "--saves=2", cwd=run.workspace)
    assert snapshot(run.workspace) == before
    assert [(tier["tier"], tier["workers"]) for tier in tiers] == [("persistent", 2), ("local", 2)]
    state_bytes = 12 * straight.last("start")["parameters"]
    for tier in tiers:
        assert state_bytes < tier["bytes"] < 2 * state_bytes
        assert tier["durable_seconds"] > 0 and tier["restore_seconds"] > 0
        assert {"stall_seconds", "plain_copy_seconds", "plain_write_seconds"} < set(tier)
    assert "nothing to time" in refusal("ckpt", "bench", "--ckpt=none", cwd=run.workspace)
