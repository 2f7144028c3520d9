"""A tokenizer that `trainer` has learned works in `tokenizers`, and is as good as theirs."""

import gzip
import json
from pathlib import Path

import pytest
import tokenizers
import transformers
from hf_runs import refusal
from program import REPOSITORY, json_from, trainer
from small_tokenizers import mixed
from their_bpe import train_there

pytestmark = pytest.mark.usefixtures("text_workspace")
MANUAL = "".join(page.read_text() for page in sorted(REPOSITORY.glob("docs/*/*.md")))


def learned(source, *flags, size=2000, out="learned"):
    trainer("data", "train-tokenizer", source, f"--vocab-size={size}", f"--out={out}", *flags)
    return Path(out)


def test_it_gives_equal_ids_there_and_compresses_as_well():
    seen, unseen = MANUAL[:-30_000], MANUAL[-30_000:]
    Path("manual.txt").write_text(seen)
    ours = tokenizers.Tokenizer.from_file(str(learned("manual.txt") / "tokenizer.json"))
    theirs = train_there(ours.pre_tokenizer, [seen], 2000)
    assert ours.get_vocab_size() == 2000
    assert len(ours.encode(unseen)) == pytest.approx(len(theirs.encode(unseen)), rel=0.01)

    text = "".join(mixed(0, 30, ["<|im_end|>"])).replace("\r", "") + "."
    Path("awkward.jsonl").write_text(json.dumps({"prompt": "a", "completion": text}))
    job = {"data.train": "awkward.jsonl", "data.tokenizer": "learned", "data.eval_fraction": 0}
    (row,) = json_from("data", "show", job, "--data.batch_size=1", "--model.arch=llama")
    ids = ours.encode("a" + text).ids
    assert row["tokens"][: len(ids)] == ids
    assert ours.decode(ids, skip_special_tokens=False) == "a" + text


def test_the_same_text_gives_the_same_tokenizer_however_it_is_stored():
    text = MANUAL * 3  # Several blocks, so several threads count.
    Path("plain.txt").write_text(text)
    Path("windows.txt.gz").write_bytes(
        gzip.compress(text.replace("\n", "\r\n").encode("utf-16"), 1)
    )
    Path("records.jsonl").write_text(json.dumps({"body": text}))
    folders = [
        learned("plain.txt", out="a"),
        learned("windows.txt.gz", out="b"),
        learned("records.jsonl", "--data.columns.text=body", out="c"),
    ]
    assert len({(folder / "tokenizer.json").read_bytes() for folder in folders}) == 1


@pytest.mark.parametrize(
    "template", [None, "{% for m in messages %}{{ m.content }}<turn>{% endfor %}"]
)
def test_chats_train_with_its_template_and_its_special_tokens(template):
    chats = REPOSITORY / "examples/chats.jsonl"
    Path("mine.jinja").write_text(template or "")
    flags = ["--chat-template=mine.jinja"] if template else []
    folder = learned(chats, "--special-token=<turn>", *flags, size=400)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert len(theirs) == 400 and len(theirs("<turn>").input_ids) == 1
    job = {"data.train": chats, "data.tokenizer": folder, "data.shuffle": False}
    row = json_from("data", "show", job, "--model.arch=llama")[0]
    messages = json.loads(chats.read_text().splitlines()[0])["messages"]
    ids = theirs.apply_chat_template(messages)["input_ids"]
    assert row["tokens"][: len(ids) - 2] == ids[:-2]
    last_target = [
        one for one, weight in zip(row["targets"], row["weights"], strict=True) if weight
    ][-1]
    assert theirs.decode(last_target) == ("<turn>" if template else "<|im_end|>")


def test_too_little_text_gives_fewer_tokens_and_says_so():
    result = trainer(
        "data", "train-tokenizer", "text.txt", "--vocab-size=9000", "--out=out", "--json"
    )
    assert 259 < json.loads(result.stdout)["vocab_size"] < 1000
    assert "gives only" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("text.txt --vocab-size=258", "259 or more"),
        ("text.txt --vocab-size=300 --special-token=a", "two characters"),
        ("text.txt --vocab-size=300 --chat-template=bad.jinja", "no chat template"),
        ("text.txt --vocab-size=300 --data.tokenizer=bytes", "a tokenizer that exists"),
        ("empty.txt --vocab-size=300", "no text"),
    ],
)
def test_wrong_input_is_refused_and_leaves_nothing(flags, message):
    Path("bad.jinja").write_text("{% for %}")
    Path("empty.txt").touch()
    before = set(Path().iterdir())
    assert message in refusal("data", "train-tokenizer", *flags.split(), "--out=out")
    assert set(Path().iterdir()) == before
