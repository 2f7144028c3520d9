"""Stock Orbax, in a Python of its own, restores what we write."""

import functools
import itertools
import json
import math
import shutil
import tomllib

import numpy as np
import pytest
from program import BUILD, RunFolder, execute, trainer
from stock_orbax import restore, restore_each

TYPES = {
    1: ["bool", "int8", "uint8", "float8_e4m3fn", "float8_e5m2"],
    2: ["int16", "uint16", "float16", "bfloat16"],
    4: ["int32", "uint32", "float32"],
    8: ["int64", "uint64", "float64"],
}


def mix(bits):
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def derive(key, positions):
    golden_ratio = 0x9E3779B97F4A7C15
    return mix(mix(key + golden_ratio) + np.array(positions, np.uint64, ndmin=1) * golden_ratio)


def state_digest(leaves):
    """As docs/concepts/runs.md defines it."""
    total = 0
    for path, leaf in leaves.items():
        if path[0] in ("model", "optimizer") and isinstance(leaf, dict):
            key = functools.reduce(derive, "/".join(path).encode(), np.zeros(1, np.uint64))
            bits = np.frombuffer(leaf["bytes"], f"<u{np.dtype(leaf['dtype']).itemsize}")
            total += int(mix(derive(key, np.arange(bits.size)) + bits).sum())
    return f"{total % 2**64:016x}"


def train(folder, *flags):
    trainer(
        f"--run.dir={folder}",
        "--backend=reference",
        "--run.steps=6",
        "--run.threads=1",
        "--data.train=synthetic",
        "--model.layers=2",
        "--model.width=32",
        "--checkpoint.every=2",
        *flags,
    )


def digest_of(folder):
    return RunFolder(folder).digest()


@pytest.fixture(scope="module")
def trained(scratch):
    folder = scratch / "ein Lauf 训练"
    train(folder)
    # What a kill and a fall back past damage leave behind.
    for leftover in ("8.orbax-checkpoint-tmp", "8.set-aside"):
        shutil.copytree(folder / "checkpoints/6", folder / "checkpoints" / leftover)
    return folder


@pytest.fixture(scope="module")
def restored(trained):
    return restore(trained / "checkpoints")


def test_c10_orbax_restores_the_state_that_the_run_ended_with(trained, restored):
    steps, leaves = restored
    assert steps == [2, 4, 6]
    assert state_digest(leaves) == digest_of(trained)
    embedding = leaves["model", "embed_tokens.weight"]
    assert (embedding["dtype"], embedding["shape"]) == ("float32", (256, 32))
    assert leaves["step",] == 6
    assert tomllib.loads(leaves["run", "config"])["model"]["width"] == 32


def test_c10_orbax_restores_onto_a_mesh_of_the_callers_choice(trained, restored):
    model = {path: leaf for path, leaf in restored[1].items() if path[0] == "model"}
    assert restore(trained / "checkpoints", "sharded")[1] == model


def test_orbax_restores_the_shards_of_four_workers_whole(scratch):
    folder = scratch / "mesh"
    mesh = ["--workers=4", "--mesh.fsdp=2", "--mesh.tensor=2", "--mesh.sharding_tolerance=1"]
    train(folder, *mesh, "--model.vocab_size=301")
    assert len(list(folder.glob("checkpoints/6/items/ocdbt.process_*"))) == 4
    assert state_digest(restore(folder / "checkpoints")[1]) == digest_of(folder)


def test_c10_orbax_restores_each_variant_from_one_worker_and_from_two(scratch):
    folders = []
    for variant in itertools.product([1, 2], [True, False], [True, False], ["none", "zstd"]):
        workers, use_ocdbt, use_zarr3, compression = variant
        folders.append(scratch / "-".join(map(str, variant)))
        train(
            folders[-1],
            *[f"--workers={workers}", f"--mesh.fsdp={workers}", "--model.vocab_size=301"],
            *[f"--checkpoint.use_ocdbt={use_ocdbt}", f"--checkpoint.use_zarr3={use_zarr3}"],
            *[f"--checkpoint.compression={compression}", "--run.steps=2"],
        )
        item = folders[-1] / "checkpoints/2/items"
        metadata = json.loads((item / "_METADATA").read_text())
        assert (metadata["use_ocdbt"], metadata["use_zarr3"]) == (use_ocdbt, use_zarr3)
        assert (item / "manifest.ocdbt").exists() == use_ocdbt
    restored = restore_each([folder / "checkpoints" for folder in folders])
    assert [state_digest(leaves) for _, leaves in restored] == list(map(digest_of, folders))


def test_orbax_itself_verifies_our_checksums(trained, scratch):
    damaged = shutil.copytree(trained / "checkpoints", scratch / "damaged")
    data = damaged / "6/items/ocdbt.process_0/d/data0"
    content = bytearray(data.read_bytes())
    content[len(content) // 2] ^= 1
    data.write_bytes(content)
    with pytest.raises(RuntimeError, match=r"(?i)digest mismatch|checksum"):
        restore(damaged)


def sample_array(dtype, size, shape):
    period = 2 if dtype == "bool" else 101
    length = size * math.prod(shape)
    content = bytes(range(period)) * (length // period + 1)
    return {"dtype": dtype, "shape": shape, "bytes": content[:length]}


CUT_ARRAYS = {
    ("model", "rows"): sample_array("float32", 4, (102, 9)),
    ("model", "columns"): sample_array("float32", 4, (10, 29)),
    ("model", "irregular rows"): sample_array("float32", 4, (50258, 16)),
    ("model", "irregular in both"): sample_array("float32", 4, (600, 500)),
}


@pytest.fixture(scope="module")
def sample(scratch):
    execute(BUILD / "tests/bin/orbax_sample", scratch / "sample/1")
    assert len(list(scratch.glob("sample/1/items/ocdbt.process_*/d/data0"))) == 4
    return scratch / "sample"


def differing(leaves, expected):
    return [path for path in leaves | expected if leaves.get(path) != expected.get(path)]


def test_c10_orbax_restores_what_four_workers_cut_onto_a_mesh_of_two(sample):
    assert differing(restore(sample, "sharded")[1], CUT_ARRAYS) == []


def test_orbax_restores_every_type_and_cut_from_four_workers_and_in_zarr_2(sample):
    expected = {
        ("scalars", "yes"): True,
        ("scalars", "integer"): -(2**62),
        ("scalars", "real"): 0.1,
        ("scalars", 'it\'s "文字"'): "naïve 😀\n",
        ("several chunks, one padded",): sample_array("float32", 4, (1009, 301)),
        **CUT_ARRAYS,
    }
    for size, dtypes in TYPES.items():
        for dtype, shape in itertools.product(dtypes, [(), (3,), (5, 1, 31), (2, 0)]):
            expected["types", dtype, str(list(shape))] = sample_array(dtype, size, shape)
    for number in range(500):
        expected["enough for several leaves", str(number)] = sample_array(
            "int32", 4, (1 + number % 40,)
        )

    copy = sample.with_name("zarr2")
    flags = ["--to=orbax", "--checkpoint.use_zarr3=false"]
    trainer("ckpt", "convert", sample, copy, *flags)
    for _, leaves in restore_each([sample, copy]):
        assert differing(leaves, expected) == []
