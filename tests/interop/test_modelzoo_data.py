"""Model Zoo's HDF5 data, as h5py writes it."""

import shutil
from pathlib import Path

import pytest
from program import RunFolder, json_from, trainer

MODEL = ["--model.layers=1", "--model.width=8", "--model.vocab_size=70100"]


def rows(path, *flags):
    plain = ["--data.sequence_length=4", "--data.shuffle=false", "--data.eval_fraction=0"]
    return json_from("data", "show", f"--data.train={path}", *MODEL, *plain, *flags)


def test_a_corpus_is_one_stream_in_the_order_of_the_names(hdf5_data):
    found = rows(hdf5_data / "corpus")
    assert found[10]["tokens"] == [70040, 9, 70042, 70043]
    assert found[10]["targets"] == [9, 70042, 70043, 70044]
    assert found[10]["segments"] == found[10]["weights"] == [1, 1, 1, 1]
    packed = rows(hdf5_data / "corpus", "--data.packing=true")[10]
    assert (packed["segments"], packed["weights"]) == ([1, 1, 2, 2], [1, 0, 1, 1])


@pytest.mark.parametrize("name", ["samples", "inverted"])
def test_d3_a_sample_keeps_its_mask(hdf5_data, name):
    row = rows(hdf5_data / name)[0]
    assert (row["tokens"], row["weights"]) == ([5, 6, 7, 0], [0, 1, 1, 0])
    assert (row["targets"][1:3], row["segments"]) == ([7, 0], [1, 1, 1, 0])


def test_packed_samples_keep_their_documents(hdf5_data):
    row = rows(hdf5_data / "packed", "--data.sequence_length=5")[0]
    assert (row["segments"], row["positions"][:4]) == ([1, 1, 2, 2, 0], [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("name", "flag", "words"),
    [
        ("samples", "--model.vocab_size=7", "a.h5 holds the id 7 at position 1 of sample 0"),
        ("corpus", "--model.vocab_size=70099", "part_2.h5 holds the id 70099 at position 57"),
        ("samples", "--data.sequence_length=3", "have 4 tokens"),
        ("samples", "--data.packing=true", "use_vsl"),
        ("unmasked", "--data.seed=0", "no target"),
        ("preference", "--data.seed=0", "3 or 5 rows"),
        ("reals", "--data.seed=0", "no integers"),
        ("linked.h5", "--data.seed=0", "another file"),
    ],
)
def test_other_data_is_refused(hdf5_data, name, flag, words):
    with pytest.raises(RuntimeError, match=words):
        rows(hdf5_data / name, flag)


@pytest.mark.parametrize("name", ["corpus", "many"])
def test_r6_a_run_resumes_bit_for_bit_while_it_saves_hdf5_too(hdf5_data, name):
    job = [f"--data.train={hdf5_data / name}", *MODEL, "--data.sequence_length=4", "--ckpt=mdl"]
    job += ["--checkpoint.every=5", "--scheduler.steps=24"]
    digests = []
    for stops in ([24], [11, 24]):
        folder = hdf5_data / "run"
        for stop in stops:
            trainer(*job, f"--run.dir={folder}", f"--run.steps={stop}")
        digests.append(RunFolder(folder).digest())
        shutil.rmtree(folder)
    assert digests[0] == digests[1]


def test_an_edit_of_any_sample_is_noticed_at_a_resume(hdf5_data):
    file = Path(shutil.copy(hdf5_data / "plain.h5", hdf5_data / "edited.h5"))
    job = [
        f"--data.train={file}",
        *MODEL,
        "--data.sequence_length=4",
        f"--run.dir={hdf5_data}/edited",
    ]
    trainer(*job, "--run.steps=1")
    sample = (0x1234).to_bytes(4, "little") * 12
    file.write_bytes(file.read_bytes().replace(sample * 2, sample + b"\1" + sample[1:], 1))
    with pytest.raises(RuntimeError, match="the training data has changed"):
        trainer(*job, "--run.steps=2")
