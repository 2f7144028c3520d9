"""Runs that save .mdl files, and move between the two formats."""

import shutil
import signal
from pathlib import Path

import pytest
from driver import Run, flip_a_byte, signal_at
from program import FAILED, PREEMPTED, json_from

NO_SIGNAL = {"transform.saboteur.signal_at": []}


def ckpt(run, *arguments):
    return json_from("ckpt", *arguments, cwd=run.workspace)


@pytest.mark.parametrize(("first", "second"), [("orbax", "mdl"), ("mdl", "orbax")])
def test_a_job_that_stops_goes_on_in_the_other_format(run, straight, first, second):
    run.train({"ckpt": first} | signal_at(13, signal.SIGTERM), expect=PREEMPTED)
    other = NO_SIGNAL | {"ckpt": second}
    assert "would not find" in run.refusal(other)
    copy = ckpt(run, "convert", "run", "run/checkpoints", f"--to={second}")["path"]
    assert ckpt(run, "diff", "run", copy) == []
    run.train(other)
    assert run.last("restore")["path"] == copy
    assert run.outcome() == straight.outcome()


def test_a_copy_in_a_new_folder_is_a_run_that_goes_on(workspace, straight):
    run = Run(workspace, options={"ckpt": "mdl"})
    ckpt(run, "convert", f"{straight.dir}@10", run.checkpoint(10), "--to=mdl")
    run.train()
    assert run.steps_of("restore") == [10] and run.digest() == straight.digest()


def test_a_destination_with_the_extension_is_the_file(run, straight):
    assert ckpt(run, "convert", straight.dir, "my modèl.mdl", "--to=mdl")["path"] == str(
        run.workspace / "my modèl.mdl"
    )
    assert {path.name for path in run.workspace.iterdir()} == {"my modèl.mdl", "text.txt"}
    unfinished = shutil.copy(run.workspace / "my modèl.mdl", run.workspace / "saved.mdl.tmp")
    assert ckpt(run, "convert", unfinished, "saved.mdl", "--to=mdl") and unfinished.exists()
    shown = ckpt(run, "show", "my modèl.mdl")
    assert (shown["step"], shown["values"]["global_step"]) == (30, 30)
    assert ckpt(run, "verify", "my modèl.mdl")["has_checksums"]


def test_c10_shards_of_any_mesh_go_into_one_file_that_one_worker_reads(workspace):
    mesh = {
        "workers": 4,
        "mesh.fsdp": 2,
        "mesh.tensor": 2,
        "mesh.sharding_tolerance": 1,
        "run.steps": 3,
    }
    runs = [Run(workspace, name, mesh | {"ckpt": name}) for name in ("mdl", "orbax")]
    for run in runs:
        run.train()
    assert runs[0].checkpoint_names() == {"3"} and ckpt(run, "diff", "mdl", "orbax") == []
    for run in runs:
        run.train({"workers": 1, "mesh.fsdp": 1, "mesh.tensor": 1, "run.steps": 5})
    assert runs[0].digest() == runs[1].digest()


def test_the_local_tier_needs_no_further_option(workspace, straight):
    run = Run(workspace, options={"ckpt": "mdl-emergency"})
    run.train(signal_at(7, signal.SIGTERM), expect=PREEMPTED)
    local = Path(ckpt(run, "ls", "run")[-1]["path"])
    assert local.name == "checkpoint_7.mdl" and workspace not in local.parents
    run.train(NO_SIGNAL)
    assert run.last("restore")["path"] == str(local) and not local.parent.exists()
    assert run.outcome() == straight.outcome()


def test_c3_c12_c13_the_newest_sound_step_of_this_run_is_restored(workspace):
    tiers = {"ckpt": "mdl-emergency", "checkpoint.every": 10, "checkpoint.local_every": 4}
    tiers |= {"checkpoint.local_dir": "ram", "checkpoint.async": False}
    run = Run(workspace, options=tiers | {"workers": 2, "mesh.fsdp": 2})
    run.train({"transform.saboteur.throw_at": 15}, expect=FAILED)
    run.train({"transform.saboteur.throw_at": 19}, expect=FAILED)
    damaged = flip_a_byte(Path(ckpt(run, "ls", "run")[-1]["path"]))
    assert str(damaged) in run.train({"transform.saboteur.throw_at": 19}, expect=FAILED).stderr
    assert run.steps_of("restore") == [12, 10] and run.steps_of("checkpoint").count(16) == 2
    shutil.rmtree(run.dir)
    run.train({"run.steps": 1})
    assert not run.events("restore")


def test_a_run_goes_on_in_model_zoos_folder_and_overwrites_nothing(workspace, straight):
    run = Run(
        workspace, options={"ckpt": "mdl", "checkpoint.dir": "model_dir", "checkpoint.keep": 1}
    )
    theirs = Path(
        ckpt(run, "convert", f"{straight.dir}@10", "model_dir", "--to=mdl", "--layout=modelzoo")[
            "path"
        ]
    )
    before = theirs.read_bytes()
    assert "name it as run.init_from" in run.refusal()
    run.options |= {
        "run.init_from": theirs,
        "run.init_states": ["model", "step"],
        "optimizer.lr": 1e-3,
    }
    run.train({"checkpoint.initial": True, "transform.saboteur.throw_at": 12}, expect=FAILED)
    first, ours = (Path(one["path"]) for one in ckpt(run, "ls", "run"))
    assert first == theirs and ours.match("checkpoint_10_????????_??????.mdl")
    assert ckpt(run, "show", "run@10")["path"] == str(ours)
    run.train({"transform.saboteur.throw_at": []})
    assert run.last("restore")["path"] == str(ours) and theirs.read_bytes() == before
    index = (workspace / "model_dir/checkpoints_index.yaml").read_text()
    assert index == f'- "{theirs}"\n- "{ours}"\n- "{theirs.with_name("checkpoint_30.mdl")}"\n'


def test_a_run_beside_later_and_torn_files_of_model_zoos_is_still_itself(workspace, straight):
    run = Run(
        workspace,
        options={
            "ckpt": "mdl",
            "checkpoint.dir": "zoo",
            "run.init_from": "zoo",
            "optimizer.lr": 1e-3,
        },
    )
    ckpt(run, "convert", straight.dir, "zoo", "--to=mdl", "--layout=modelzoo")
    (workspace / "zoo/checkpoint_5.mdl").write_bytes(b"torn")
    (workspace / "zoo/checkpoints_index.yaml").write_text("- /mounted/there/checkpoint_30.mdl\n")
    run.train({"run.steps": 2})
    assert ckpt(run, "show", "run")["step"] == 2
    assert "/mounted/there" in (workspace / "zoo/checkpoints_index.yaml").read_text()
    run.train({"run.steps": 1, "run.resume": "never"})


def test_states_are_taken_from_a_file_one_by_one(run, straight):
    ckpt(run, "convert", f"{straight.dir}@10", "base.mdl", "--to=mdl")
    run.options |= {"run.init_from": "base.mdl", "optimizer.lr": 1e-3}
    assert "run.init_strict=false" in run.refusal({"model.layers": 1})
    run.train({"run.init_states": "all"})
    assert run.digest() == straight.digest()
