"""Parquet, Arrow and CSV, as pyarrow and Python write them, give what JSON Lines give."""

import csv
import gzip
import json
import os
import random

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from driver import Run, measures_memory, refusal
from program import PROGRAM, measure, trainer

CHAT = {"data.chat.user_suffix": " / ", "data.sequence_length": 64}


def chats(count=24):
    """Some keys are missing from some records, so a table gets nulls."""
    dice = random.Random(0)
    records = []
    for number in range(count):
        texts = ["".join(dice.choices("ab,;'\"\\\n\r\té🙂 ", k=6)) for _ in range(2)]
        answer = {"role": "assistant", "content": texts[1]} | ({"weight": 1} if number % 3 else {})
        record = {"id": number, "messages": [{"role": "user", "content": texts[0]}, answer]}
        records.append(record | ({"system": "007"} if number % 2 == 0 else {}))
    return records


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_ipc(path, table, new=pa.ipc.new_stream, rows=7, compression=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=rows)


def write_csv(path, records, cell=str, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, ["id", "messages", "system"], **dialect)
        writer.writeheader()
        writer.writerows(record | {"messages": cell(record["messages"])} for record in records)


def tokens_of(workspace, entry):
    out = workspace / f"tokens-of-{entry}"
    flags = ["--tokenizer=bytes", "--data.chat.user_suffix= / ", f"--out={out}"]
    trainer("data", "tokenize", entry, *flags, cwd=workspace)
    return {str(file.relative_to(out)): file.read_bytes() for file in out.rglob("*.tokens")}


def assert_each_file_gives(workspace, records):
    """All the files of the folder `forms` go through one start of the program."""
    write_lines(workspace / "all.jsonl", records * len(list(workspace.glob("forms/*"))))
    assert tokens_of(workspace, "forms") == tokens_of(workspace, "all.jsonl")


def test_every_format_gives_the_same_run_and_only_tables_load_arrow(workspace):
    records = chats()
    write_lines(workspace / "a.jsonl", records)
    (workspace / "a.json").write_text(json.dumps(records, indent=2))
    write_csv(workspace / "a.csv", records)
    pq.write_table(pa.Table.from_pylist(records), workspace / "a.parquet")
    write_ipc(workspace / "a.arrow", pa.Table.from_pylist(records))
    digests = set()
    for kind in ("jsonl", "json", "csv", "parquet", "arrow"):
        run = Run(
            workspace, kind, CHAT | {"data.train": f"a.{kind}", "run.steps": 2, "ckpt": "mdl"}
        )
        loaded = run.train(env={"LD_DEBUG": "files"}).stderr
        assert ("libarrow" in loaded) == (kind in ("parquet", "arrow"))
        digests.add(run.digest())
    assert len(digests) == 1
    run.train({"run.steps": 3})
    assert run.steps_of("step") == [1, 2, 3]


def test_chats_in_every_layout(workspace):
    records, forms = chats(), workspace / "forms"
    forms.mkdir()
    image = {"bytes": b"\x89PNG\xff\0", "path": None}
    plain = pa.Table.from_pylist(
        [{"image": image, "input": b"\xff"} | record for record in records]
    )

    def typed(text, listed):
        message = pa.struct({"content": text, "role": text, "weight": pa.float32()})
        return pa.Table.from_pylist(
            records, pa.schema({"system": text, "messages": listed(message)})
        )

    as_json = pa.array([json.dumps(record["messages"]) for record in records], pa.json_())
    tables = [
        plain,
        typed(pa.large_string(), pa.large_list),
        typed(pa.dictionary(pa.int8(), pa.string()), lambda item: pa.list_(item, 2)),
        pa.table({"messages": as_json, "system": plain["system"].cast(pa.string_view())}),
    ]
    for number, table in enumerate(tables):
        codec = ["snappy", "zstd", "gzip", "none"][number]
        pq.write_table(table, forms / f"{number}.parquet", row_group_size=5, compression=codec)
        write_ipc(forms / f"{number}.arrow", table, compression=[None, "zstd"][number % 2])
        write_ipc(forms / f"{number}.feather", table, pa.ipc.new_file, compression="lz4")
    write_ipc(forms / "views.arrow", typed(pa.string_view(), pa.list_view))
    pq.write_table(plain, forms / "no-extension", use_compliant_nested_type=False)
    write_csv(forms / "a.csv", records, json.dumps, delimiter=";")
    write_csv(forms / "b.tsv", plain.drop_columns(["image", "input"]).to_pylist(), delimiter="\t")
    by_numpy = iter(plain["messages"].to_numpy())  # What `datasets` puts into a cell.
    write_csv(forms / "c.csv", records, lambda _: str(next(by_numpy)))
    (forms / "d.csv.gz").write_bytes(gzip.compress((forms / "a.csv").read_bytes()))
    (forms / "e.json.gz").write_bytes(gzip.compress(json.dumps({"data": records}).encode()))
    assert_each_file_gives(workspace, records)


def test_texts_keep_their_order_over_many_blocks(workspace):
    dice, forms = random.Random(0), workspace / "forms"
    forms.mkdir()
    records = [{"text": f"{number:04}" * dice.choice([1, 1, 30])} for number in range(1500)]
    table = pa.Table.from_pylist(records)
    pq.write_table(table, forms / "a.parquet", data_page_size=500, write_batch_size=10)
    pq.write_table(table.cast(pa.schema({"text": pa.binary()})), forms / "b.parquet")
    write_ipc(forms / "c.arrow", table, rows=None)
    pyarrow.csv.write_csv(table, forms / "d.csv")
    assert_each_file_gives(workspace, records)


def test_folders_as_the_hub_and_datasets_have_them(workspace):
    table = pa.Table.from_pylist(chats())
    splits = {"train": table[:16], "validation": table[16:20], "test": table[20:]}
    for folder in ("hub/data", "lines"):
        (workspace / folder).mkdir(parents=True)
    for split, rows in splits.items():
        write_lines(workspace / f"lines/{split}.jsonl", rows.to_pylist())
        for part, half in enumerate([rows[:3], rows[3:], rows[:0]]):
            pq.write_table(half, workspace / f"hub/data/{split}-{part:05}-of-00003.parquet")
        write_ipc(workspace / f"saved/{split}/data-00000-of-00001.arrow", rows)
        write_ipc(workspace / f"saved/{split}/cache-3f9a.arrow", rows)
        for name in ("state.json", "dataset_info.json", "../dataset_dict.json"):
            (workspace / "saved" / split / name).write_text('{\n  "_split": null\n}')
    for name in ("README.md", ".gitattributes", "notes.md", "build.py", "logo.png"):
        (workspace / "hub" / name).write_text("no data")
    expected = tokens_of(workspace, "lines")
    assert len(expected) == 2
    assert tokens_of(workspace, "hub") == expected and tokens_of(workspace, "saved") == expected


@pytest.mark.parametrize(
    ("name", "columns", "harm", "told"),
    [
        ("a.parquet", {"text": ["a"] * 700 + [None]}, None, "a.parquet, row 701: "),
        ("a.arrow", {"text": [b"a"] * 8 + [b"\xff"]}, None, 'a.arrow, row 9: "text"'),
        ("a.parquet", {"sentence": ["a"]}, None, "sentence"),
        ("a.parquet", {"text": ["a"]}, lambda file: file[:-9], "cannot be read as Parquet"),
        ("a.arrow", {"text": ["a"] * 9}, lambda file: file[:-12], "a.arrow, from row 8 on"),
        ("a.parquet", {"text": ["word"]}, lambda file: file.replace(b"word", b"ward"), "checksum"),
    ],
    ids=["null", "binary", "shape", "cut parquet", "cut arrow", "changed"],
)
def test_a_fault_is_reported_by_file_and_row(workspace, name, columns, harm, told):
    path = workspace / name
    if path.suffix == ".arrow":
        write_ipc(path, pa.table(columns))
    else:
        pq.write_table(pa.table(columns), path, write_page_checksum=True, compression="none")
    if harm:
        path.write_bytes(harm(path.read_bytes()))
    message = refusal("data", "tokenize", name, "--tokenizer=bytes", "--out=t", cwd=workspace)
    assert name in message and told in message


@measures_memory
def test_memory_does_not_grow_with_a_row_group(workspace):
    """The texts are left out, so that little but the reading is done."""
    core = {min(os.sched_getaffinity(0))}
    long_texts, peaks = pa.array(["x" * 100_000] * 100), []
    for rows in (500, 4000):
        texts = pa.chunked_array([pa.array(["a text"]), *[long_texts] * (rows // 100)])
        table = pa.table({"text": texts, "train": [True] + [False] * rows})
        settings = {"use_dictionary": False, "write_batch_size": 8, "write_statistics": False}
        pq.write_table(table, workspace / "a.parquet", **settings)
        assert pq.read_metadata(workspace / "a.parquet").num_row_groups == 1
        command = [PROGRAM, "data", "tokenize", "a.parquet", "--tokenizer=bytes", f"--out={rows}"]
        usage = measure(*command, cwd=workspace, preexec_fn=lambda: os.sched_setaffinity(0, core))
        peaks.append(usage.peak_bytes)
    assert peaks[1] - peaks[0] < 100e6
