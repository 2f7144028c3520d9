"""Has TensorStore write the fixture `codecs.tar.gz` into the folder given as the argument."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorstore as ts

VALUES = np.arange(1, 7 * 10 * 3 + 1, dtype=np.uint16).reshape(7, 10, 3)
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
CRC = {"name": "crc32c"}
ZSTD = {"name": "zstd", "configuration": {"level": 3}}


def shard(shape, codecs, **configuration):
    configuration = {"index_codecs": [BYTES, CRC], **configuration}
    return {
        "name": "sharding_indexed",
        "configuration": {"chunk_shape": shape, "codecs": codecs, **configuration},
    }


ENCODINGS = {
    "raw": {"codecs": [BYTES]},
    "crc": {"codecs": [BYTES, CRC]},
    "zstd_crc": {"codecs": [BYTES, ZSTD, CRC]},
    "crc_zstd": {"codecs": [BYTES, CRC, ZSTD]},
    "shard": {"codecs": [shard([2, 3, 1], [BYTES, ZSTD])]},
    "index_first": {
        "codecs": [shard([1, 2, 2], [BYTES, CRC], index_location="start", index_codecs=[BYTES])]
    },
    "nested": {"codecs": [shard([2, 6, 2], [shard([1, 3, 2], [BYTES])])]},
    "dots": {"chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}}},
    "first_row_only": {"codecs": [shard([2, 3, 1], [BYTES])]},
    "transposed": {"codecs": [{"name": "transpose", "configuration": {"order": [2, 0, 1]}}, BYTES]},
    "big_endian": {"codecs": [{"name": "bytes", "configuration": {"endian": "big"}}]},
    "gzip": {"codecs": [BYTES, {"name": "gzip", "configuration": {"level": 1}}]},
}


def write_database(folder):
    # Small nodes give a deep tree, and a commit for each write gives many versions.
    config = {"max_decoded_node_bytes": 500, "max_inline_value_bytes": 100}
    for name, encoding in ENCODINGS.items():
        store = {"driver": "ocdbt", "base": f"file://{folder}/", "path": name, "config": config}
        metadata = {
            "shape": VALUES.shape,
            "data_type": "uint16",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4, 6, 2]}},
            **encoding,
        }
        spec = {"driver": "zarr3", "kvstore": store, "metadata": metadata}
        array = ts.open(spec, create=True).result()
        rows = slice(0, 1 if name == "first_row_only" else None)
        array[rows] = VALUES[rows]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_database(Path(scratch, "codecs"))
        shutil.make_archive(str(Path(sys.argv[1], "codecs")), "gztar", scratch, "codecs")
