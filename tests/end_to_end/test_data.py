"""Each kind of data through a whole run, and the commands `data show` and `data tokenize`."""

import gzip
import json
import random
import signal
import struct
from array import array

import pytest
from driver import Run, make_text, refusal, signal_at
from program import PREEMPTED, REFUSED, json_from, trainer

CHAT_FORMAT = {
    "data.chat.user_prefix": "Q:",
    "data.chat.assistant_prefix": "A:",
    "data.chat.assistant_suffix": "$",
}


def sentences(count, seed=0):
    dice = random.Random(seed)
    return [make_text(dice.randint(2, 6), dice.random()) for _ in range(count)]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def pairs(count):
    return zip(sentences(count), sentences(count, seed=1), strict=True)


def completions(count=60):
    return json_lines({"prompt": prompt, "completion": answer} for prompt, answer in pairs(count))


def chats(count=60):
    return json_lines(
        {"messages": [{"role": "user", "content": ask}, {"role": "assistant", "content": answer}]}
        for ask, answer in pairs(count)
    )


def ids(code):
    return array(code, list(make_text().encode())).tobytes()


def megatron_index(sequences=72, length=10):
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, sequences, sequences + 1)
    starts = range(0, 2 * length * sequences, 2 * length)
    tables = array("i", [length] * sequences), array("q", starts), array("q", range(sequences + 1))
    return header + b"".join(table.tobytes() for table in tables)


TEXTS = json_lines({"text": text} for text in sentences(200))
MIXTURE = {"data.train": None, "data.mix.0.train": "d/a.jsonl", "data.mix.1.train": "text.txt"}
SOURCES = {
    "texts": ({"a.jsonl": TEXTS}, {"data.packing": True}),
    "gzip": ({"a.json.gz": gzip.compress(TEXTS)}, {}),
    "completions": ({"a.jsonl": completions()}, {}),
    "chats": ({"a.jsonl": chats(120)}, CHAT_FORMAT | {"data.packing": True}),
    "nanogpt": ({"train.bin": ids("H")}, {"data.format": "u16"}),
    "llmc": ({"a.bin": struct.pack("<3i1012x", 20240801, 7, 720) + ids("I")}, {}),
    "megatron": ({"a.bin": ids("H"), "a.idx": megatron_index()}, {"data.packing": True}),
    "mixture": ({"a.jsonl": completions()}, MIXTURE | {"data.mix.0.weight": 3}),
}


def job_on(workspace, source):
    files, options = SOURCES[source]
    (workspace / "d").mkdir(exist_ok=True)
    for name, content in files.items():
        (workspace / "d" / name).write_bytes(content)
    return {"data.train": "d", "data.cache_dir": "cache"} | options


def shown(*arguments, cwd):
    return json_from("data", "show", *arguments, cwd=cwd)


@pytest.mark.parametrize("source", SOURCES)
def test_r6_each_source_resumes_bit_for_bit(workspace, source):
    job = job_on(workspace, source)
    straight, stopped = Run(workspace, "straight", job), Run(workspace, "stopped", job)
    straight.train()
    stopped.train(signal_at(17, signal.SIGTERM), expect=PREEMPTED)
    stopped.train(signal_at(17, signal.SIGTERM))
    assert stopped.outcome() == straight.outcome()
    assert straight.last("eval")["loss"] < straight.series("loss")[0]


def test_compressed_records_are_those_of_the_plain_file(workspace):
    half = len(TEXTS) // 2
    (workspace / "a.jsonl").write_bytes(TEXTS)
    packed = gzip.compress(TEXTS[:half]) + gzip.compress(TEXTS[half:])
    (workspace / "a.jsonl.gz").write_bytes(packed)
    flags = ["--data.cache_dir=cache", "--step=3"]
    plain = shown("--data.train=a.jsonl", *flags, cwd=workspace)
    assert shown("--data.train=a.jsonl.gz", *flags, cwd=workspace) == plain
    (workspace / "a.jsonl.gz").write_bytes(packed[:-3])
    command = ["data", "show", "--data.train=a.jsonl.gz", *flags]
    errors = trainer(*command, cwd=workspace, expect=REFUSED).stderr
    assert "a.jsonl.gz" in errors and "cut short" in errors


def test_the_format_says_what_a_files_name_does_not(workspace):
    for name in ("a.jsonl", "a.log"):
        (workspace / name).write_bytes(TEXTS)
    records = shown("--data.train=a.jsonl", cwd=workspace)
    assert shown("--data.train=a.log", "--data.format=jsonl", cwd=workspace) == records
    assert shown("--data.train=a.jsonl", "--data.format=text", cwd=workspace) != records


def test_the_order_of_the_rows_follows_the_datas_seed_and_by_default_the_runs(straight):
    def rows(*seeds):
        return shown("run/config.toml", *seeds, cwd=straight.workspace)

    job = ["--data.train=text.txt", "--data.sequence_length=16", "--data.batch_size=4"]
    by_default = shown(*job, "--run.seed=1", cwd=straight.workspace)
    assert by_default == rows("--data.seed=1") != rows("--run.seed=1", "--data.seed=0")


def test_workers_share_one_cache(workspace):
    job = job_on(workspace, "gzip") | {"run.steps": 3, "ckpt": "none"}
    two, one = Run(workspace, "two", job | {"workers": 2}), Run(workspace, "one", job)
    two.train()
    one.train()
    assert two.series("loss") == pytest.approx(one.series("loss"), rel=1e-2)
    assert sum(path.is_dir() for path in (workspace / "cache").iterdir()) == 1


def test_each_evaluation_set_has_the_loss_that_it_has_alone(workspace):
    (workspace / "b.jsonl").write_bytes(completions())
    sets = {"data.eval_set.0.eval": "text.txt", "data.eval_set.1.eval": "b.jsonl"}
    run = Run(workspace, options=sets | {"data.eval_set.1.name": "pairs", "workers": 2})
    assert "loss.pairs" in run.train({"eval.batches": 5}).stderr
    both = run.last("eval")
    for name, file in [("text", "text.txt"), ("pairs", "b.jsonl")]:
        output = trainer("eval", "run", f"--data.eval={file}", "--json", cwd=workspace).stdout
        alone = json.loads(output)
        assert both[f"targets.{name}"] == alone["targets"]
        assert both[f"loss.{name}"] == pytest.approx(alone["loss"], rel=1e-3)
    summed = sum(both[f"loss.{name}"] * both[f"targets.{name}"] for name in ("text", "pairs"))
    assert both["loss"] == pytest.approx(summed / both["targets"])


def test_show_gives_the_rows_of_steps_taken_and_to_come(workspace):
    ramp = {"data.rampup.start": 2, "data.rampup.increment": 1, "data.rampup.rows": 10}
    run = Run(workspace, options=job_on(workspace, "chats") | ramp | {"data.skip_steps": [7]})
    run.train({"run.steps": 5})
    early = {step: shown("run", f"--step={step}", cwd=workspace) for step in (2, 9)}
    run.train()
    for step, rows in early.items():
        event = run.events("step")[step - 1]
        assert [row["row"] - event["first_row"] for row in rows] == list(range(event["rows"]))
        assert sum(sum(row["weights"]) for row in rows) == event["targets"]
        unpadded = sum(segment != 0 for row in rows for segment in row["segments"])
        assert event["targets"] < event["tokens"] == unpadded < 16 * len(rows)
    (workspace / "d/a.jsonl").write_bytes(chats(50))
    assert "trained on other data" in trainer("data", "show", "run", cwd=workspace).stderr
    assert "holds no run" in refusal("data", "show", "d", cwd=workspace)
    assert "--step" in refusal("data", "show", "run", "--step=0", cwd=workspace)


def test_show_and_check_mark_the_targets(workspace):
    record = {"prompt": "2+2=\x1b", "completion": "4 é"}
    (workspace / "a.jsonl").write_bytes(json_lines([record] * 40))
    flags = ["--data.train=a.jsonl", "--data.packing=true", "--data.sequence_length=20"]
    row = "18 tokens in 2 documents, 10 ⟦targets⟧\n2+2=�⟦4 é␀⟧\n┄┄\n2+2=�⟦4 é␀⟧\n"
    assert trainer("data", "show", *flags, cwd=workspace).stdout.count(row) == 12
    assert trainer("check", *flags, cwd=workspace).stdout.count(row) == 1


def test_shards_train_as_their_source_does(workspace):
    job = job_on(workspace, "chats")
    command = ["data", "tokenize", "d", "--tokenizer=bytes", "--out=shards/", CHAT_FORMAT]
    assert json_from(*command, cwd=workspace)["documents"] == 120
    assert "exists already" in refusal(*command, cwd=workspace)
    raw, stored = Run(workspace, "raw", job), Run(workspace, "b", job | {"data.train": "shards"})
    raw.train()
    stored.train()
    assert stored.outcome() == raw.outcome()
    assert "another format" in stored.refusal({"data.chat.user_prefix": "U:"})
    assert "--out is required" in refusal(*command[:4], cwd=workspace)
