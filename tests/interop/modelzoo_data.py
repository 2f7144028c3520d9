"""Runs in the Python that has h5py. Writes Model Zoo's kinds of data into folders of FOLDER."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np


def write(name, data, params=None):
    path = Path(sys.argv[1], name)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        chunks = (1, *data.shape[1:]) if data.ndim > 1 else (7,)
        file.create_dataset("data", data=data, chunks=chunks, compression="gzip")
        file.attrs["n_examples"] = len(data)
    if params:
        path.with_name("data_params.json").write_text(json.dumps(params))


corpus = np.arange(70_000, 70_100, dtype=np.uint32)
corpus[[2, 41]] = 9
write("corpus/part_10.h5", corpus[:42], {"processing": {"eos_id": 9}, "features": None})
write("corpus/part_2.h5", corpus[42:])

# The token that ends the text is also the one that pads.
padded = [[5, 6, 7, 0], [0, 1, 1, 0], [6, 7, 0, 0]]
write("samples/a.h5", np.array([padded], np.int32))
inverted = {
    "dataset": {"inverted_mask": True},
    "features": ["labels", "attention_mask", "input_ids"],
}
write("inverted/a.h5", np.array([[padded[2], [1, 0, 0, 1], padded[0]]], np.int32), inverted)
packed = [[5, 6, 7, 8], [1, 1, 1, 1], [6, 1, 8, 1], [1, 0, 1, 0], [0, 1, 0, 1]]
write("packed/a.h5", np.array([packed], np.int32))

dice = np.random.default_rng(0)
for number in range(140):  # More than are kept open.
    tokens = dice.integers(1, 20, (2, 5))
    sample = [tokens[:, :-1], np.ones((2, 4)), tokens[:, 1:]]
    write(f"many/{number}.h5", np.stack(sample, 1).astype(np.int32))

with h5py.File(Path(sys.argv[1], "plain.h5"), "w") as file:
    file["data"] = np.full((1000, 3, 4), 0x1234, np.int32)

write("unmasked/a.h5", np.zeros((3, 3, 4), np.int32))
write("preference/a.h5", np.ones((3, 6, 4), np.int32))
write("reals/a.h5", np.ones(50, np.float32))
with h5py.File(Path(sys.argv[1], "linked.h5"), "w") as file:
    file["data"] = h5py.ExternalLink("samples/a.h5", "data")
