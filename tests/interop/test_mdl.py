"""What Cerebras and PyTorch wrote reads here, and what we write loads in Cerebras."""

import argparse
import hashlib
import os
import pickle
import struct
import zipfile

import pytest
import torch
from mdl_files import SAMPLES, attempt, cerebras, expected, load_in_cerebras, show, shown
from program import trainer

NAMES = sorted(path.name.partition(".")[0] for path in SAMPLES.glob("*.expected.json"))


def check_leaves(tensors, values, name):
    leaves = expected(name)["leaves"]
    arrays = {key: leaf for key, leaf in leaves.items() if "sha256" in leaf}
    assert tensors == {
        key: {field: leaf[field] for field in ("dtype", "shape", "sha256")}
        for key, leaf in arrays.items()
    }
    for key in leaves.keys() - arrays.keys():
        value = leaves[key].get(
            "value", leaves[key].get("repr") if leaves[key]["kind"] == "float" else None
        )
        assert (key, values[key], type(values[key])) == (key, value, type(value))


def as_shown(tree, key="", tensors=None, values=None):
    """A tree that Cerebras has loaded."""
    tensors, values = ({}, {}) if tensors is None else (tensors, values)
    if isinstance(tree, tuple):
        tensors[key] = {
            "dtype": tree[0].removeprefix("torch."),
            "shape": tree[1],
            "sha256": hashlib.sha256(tree[2]).hexdigest(),
        }
    elif isinstance(tree, dict | list) and tree:
        for name, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            as_shown(item, f"{key}.{name}" if key else name, tensors, values)
    else:
        values[key] = repr(tree) if isinstance(tree, float) and tree - tree != 0 else tree
    return tensors, values


@pytest.mark.parametrize("name", NAMES)
def test_each_sample_has_the_leaves_that_were_saved(samples, name):
    assert len(NAMES) == 7
    found = show(samples / f"{name}.mdl")
    check_leaves(found["tensors"], found["values"], name)


def test_cerebras_finds_every_leaf_in_our_copy_of_each_sample(samples, tmp_path):
    copies = [tmp_path / f"{name}.mdl" for name in NAMES]
    for copy in copies:
        trainer("ckpt", "convert", samples / copy.name, copy, "--to=mdl")
    trees = dict(zip(NAMES, load_in_cerebras(*copies), strict=True))
    for name, tree in trees.items():
        check_leaves(*as_shown(tree), name)
    assert list(trees["train_state_v05"]["optimizer"]["state"]) == [0, 1]
    assert trees["types_v05"]["containers"]["list"] == [1.5, "a"]


def test_c10_cerebras_loads_what_two_workers_saved(tmp_path):
    job = [
        "--run.steps=2",
        "--workers=2",
        "--mesh.fsdp=2",
        "--data.train=synthetic",
        "--model.layers=1",
    ]
    for name in ("mdl", "orbax"):
        trainer(*job, f"--run.dir={tmp_path / name}", f"--ckpt={name}")
    (tree,) = load_in_cerebras(tmp_path / "mdl/checkpoints/checkpoint_2.mdl")
    assert set(tree) == {
        "model",
        "optimizer",
        "lr_scheduler",
        "grad_scaler",
        "dataloader",
        "global_step",
        "run",
        "__metadata__",
    }
    assert tree["global_step"] == 2 and tree["__metadata__"][0]["version"] == "2.10.0+trainer"
    assert as_shown(tree)[0] == {
        key.replace("/", "."): leaf
        for key, leaf in show(tmp_path / "orbax")["tensors"].items()
        if leaf["shape"]
    }


def test_cerebras_copy_of_our_file_resumes_and_is_never_deleted(tmp_path):
    job = [
        f"--run.dir={tmp_path}",
        "--ckpt=mdl",
        "--data.train=synthetic",
        "--model.layers=1",
        "--checkpoint.keep=1",
    ]
    trainer(*job, "--run.steps=1")
    copy = tmp_path / "checkpoints/checkpoint_1_20260101_000000.mdl"
    cerebras("copy", copy.with_name("checkpoint_1.mdl"), copy)
    trainer(*job, "--run.steps=3", "--checkpoint.every=1")
    assert f"resumed at step 1 from {copy}" in (tmp_path / "train.log").read_text()
    assert sorted(copy.parent.glob("*.mdl")) == [copy, copy.with_name("checkpoint_3.mdl")]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    cerebras("save", folder)
    return folder


RAMP = torch.arange(300_000.0).reshape(600, 500)


def test_what_cerebras_loaded_and_saved_again_is_read(saved):
    assert show(saved / "copied.mdl")["tensors"] == {
        "ramp": shown(RAMP),
        "half": shown(RAMP[:3].bfloat16()),
    }


def test_links_are_followed_only_when_that_is_allowed(saved):
    code, message = attempt("ckpt", "verify", saved / "linked.mdl")
    assert code == 2 and str(saved / "source.mdl") in message and "follow_links=true" in message
    allowed = "--checkpoint.follow_links=true"
    assert show(saved / "linked.mdl", allowed)["tensors"] == show(saved / "source.mdl")[
        "tensors"
    ] | {"raw": shown(RAMP), "safe": shown(RAMP)}
    (saved / "raw").rename(saved / "away")
    code, message = attempt("ckpt", "verify", saved / "linked.mdl", allowed)
    (saved / "away").rename(saved / "raw")
    assert code == 2 and f"{saved}/raw, which is no file" in message


def test_the_kinds_of_leaves_in_the_oldest_format_are_read(saved):
    assert attempt("ckpt", "show", saved / "old.mdl")[0] == 2
    found = show(saved / "old.mdl", "--checkpoint.follow_links=true")
    counting = torch.arange(3)
    tensors = {
        "constant": torch.full((2, 3), 1.5),
        "file": RAMP,
        "alias": counting,
        "plain": counting,
        "outside": RAMP[1],
    }
    assert found["format"] == "Cerebras 0.1"
    assert found["tensors"] == {key: shown(tensor) for key, tensor in tensors.items()}
    assert found["values"] == {"text": "é", "nothing": None, "count": 7}


def test_an_lz4_chunk_with_a_false_size_is_named(samples, tmp_path):
    content = (samples / "gpt2_v05.mdl").read_bytes()
    header = struct.pack(">QI", 32 * 8 * 4, 32 * 8 * 4)
    assert header in content
    (tmp_path / "a.mdl").write_bytes(content.replace(header, struct.pack(">QI", 2**60, 2**31), 1))
    code, message = attempt("ckpt", "verify", tmp_path / "a.mdl")
    assert code == 1 and f"claims {2**60} bytes" in message and "a.mdl (model.model." in message


@pytest.mark.parametrize("protocol", [2, 4])
def test_an_archive_of_torch_save_is_read_with_its_views(tmp_path, protocol):
    base = torch.randn(7, 9, generator=torch.Generator().manual_seed(0))
    tensors = {
        "base": base,
        "turned": base.T,
        "window": base[2:5, 1::3],
        "row": base[3],
        "spread": base[0].expand(4, 9),
        "parameter": torch.nn.Parameter(base.double()),
        "none": base[:0],
        "number": base[1, 1],
    }
    for dtype in (
        torch.bfloat16,
        torch.half,
        torch.int8,
        torch.int16,
        torch.bool,
        torch.float8_e5m2,
    ):
        tensors[str(dtype)] = base.to(dtype)
    values = {
        "negative": -(2**40),
        "size": base.shape,
        "tags": {"a"},
        "args": argparse.Namespace(a=1),
    }
    torch.save(tensors | values, tmp_path / "a.pt", pickle_protocol=protocol)
    found = show(tmp_path / "a.pt")
    assert found["tensors"] == {key: shown(tensor) for key, tensor in tensors.items()}
    assert found["values"] == {
        "negative": -(2**40),
        "size.0": 7,
        "size.1": 9,
        "tags.0": "a",
        "args": None,
    }


def test_an_archive_with_zip64_records_is_read(samples, tmp_path, monkeypatch):
    with zipfile.ZipFile(samples / "gpt2_torchzip.mdl") as source:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
        with zipfile.ZipFile(tmp_path / "wide.mdl", "w") as wide:
            for name in source.namelist():
                wide.writestr(name, source.read(name))
    assert show(tmp_path / "wide.mdl")["tensors"] == show(samples / "gpt2_torchzip.mdl")["tensors"]


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return os.system, (f"touch {self.file}",)


def archive_of(pickled, folder):
    with zipfile.ZipFile(folder / "hostile.mdl", "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
    return folder / "hostile.mdl"


def with_spec(pickled, samples, folder):
    """The sample of format 0.4, with this pickle for its tree."""
    content = (samples / "gpt2_v04.mdl").read_bytes()
    start = content.index(b"800495")
    digits = pickled.hex().encode()
    (folder / "hostile.mdl").write_bytes(content[:start] + digits + content[start + len(digits) :])
    return folder / "hostile.mdl"


def test_a_pickle_that_names_os_system_runs_nothing(samples, tmp_path):
    trap = Trap(tmp_path / "ran")
    for make, pickled, code in [
        (lambda one: archive_of(one, tmp_path), pickle.dumps({"step": 1, "trap": trap}, 2), 0),
        (lambda one: archive_of(one, tmp_path), pickle.dumps(trap, 4), 2),
        (lambda one: archive_of(one, tmp_path), pickle.dumps(trap, 0), 2),
        (lambda one: with_spec(one, samples, tmp_path), pickle.dumps(trap, 4), 1),
    ]:
        found, message = attempt("ckpt", "show", make(pickled))
        assert found == code and "posix.system" in message and "hostile.mdl" in message
    assert not trap.file.exists()


def test_a_pickle_that_is_cyclic_or_unfolds_without_end_is_named(tmp_path):
    cyclic = {"model": []}
    cyclic["model"].append(cyclic)
    doubling = []
    for _ in range(50):
        doubling = [doubling, doubling]
    for tree, cause in [(cyclic, "contains itself"), ({"a": doubling}, "unfolds to more than")]:
        code, message = attempt("ckpt", "show", archive_of(pickle.dumps(tree, 2), tmp_path))
        assert code == 1 and cause in message and "hostile.mdl" in message
