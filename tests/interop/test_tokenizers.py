"""Text gets the ids that `tokenizers` gives it, whole or in pieces."""

import json
import random
import unicodedata

import pytest
from published import download
from small_tokenizers import FAMILIES, ask, mixed, save, small_tokenizer, verse
from tokenizers import AddedToken, Tokenizer, normalizers

MAIN_FAMILIES = ["gpt2", "smollm2", "llama3", "qwen2", "llama2", "mistral"]


def check_ids(theirs, folder, texts):
    ours = ask(folder, texts=texts)
    assert ours["vocab_size"] == theirs.get_vocab_size()
    for text, result, expected in zip(
        texts, ours["texts"], theirs.encode_batch_fast(texts), strict=True
    ):
        assert result["ids"] == expected.ids, ascii(text[:300])
        assert result["pieces"]["ids"] == expected.ids, ascii(text[:300])
    return ours["texts"]


def sample_for(theirs, seed):
    markers = [token.content for token in theirs.get_added_tokens_decoder().values()]
    return [verse(seed, 100), *mixed(seed, 600, markers[:20])]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family, tmp_path):
    theirs = small_tokenizer(family)
    texts = sample_for(theirs, 1)
    results = check_ids(theirs, save(theirs, tmp_path), texts)
    if family != "own pattern":
        assert results[0]["pieces"]["count"] > len(texts[0]) / 30


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_tokenizers(name):
    folder = download(name)
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
    check_ids(theirs, folder, sample_for(theirs, 2))


@pytest.mark.parametrize("family", MAIN_FAMILIES)
def test_added_tokens_with_each_flag(family, tmp_path):
    pick = random.Random(family)
    contents = ["<a>", "<a>b", "lord", "my lord", "king,", "é.", "你好", "[X]", "<b c>", "12"]
    for trial in range(4):
        theirs = small_tokenizer(family)
        for content in pick.sample(contents, 5):
            flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
            theirs.add_tokens(
                [AddedToken(content, **{flag: pick.random() < 0.4 for flag in flags})]
            )
        check_ids(theirs, save(theirs, tmp_path), mixed(trial, 200, [*contents, " ", " "]))


@pytest.mark.parametrize("family", MAIN_FAMILIES)
def test_decoding_gives_the_text_back(family, tmp_path):
    texts = [text for text in mixed(3, 300) if text and text[0] != " " and "▁" not in text]
    results = ask(save(small_tokenizer(family), tmp_path), texts=texts)["texts"]
    opening = {"llama3": "<|begin_of_text|>", "llama2": "<s> ", "mistral": "<s> "}.get(family, "")
    for text, result in zip(texts, results, strict=True):
        expected = normalizers.NFC().normalize_str(text) if family == "qwen2" else text
        assert result["decoded"] == opening + expected


def test_each_mark_and_each_character_that_decomposes(tmp_path):
    special = [
        character
        for character in map(chr, range(0x30000))
        if unicodedata.combining(character) or unicodedata.decomposition(character)[:1].isalnum()
    ]
    texts = [f"a{c}\u0334\u0301 {c}, {unicodedata.normalize('NFD', c)}" for c in special]
    theirs = small_tokenizer("qwen2")
    check_ids(theirs, save(theirs, tmp_path), texts)


def test_the_older_forms_of_the_file(tmp_path):
    description = json.loads(small_tokenizer("split at spaces").to_str())
    model = description["model"]
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    del model["type"], model["ignore_merges"]
    description["pre_tokenizer"] = {
        "type": "Metaspace",
        "replacement": "▁",
        "add_prefix_space": True,
    }
    file = tmp_path / "tokenizer.json"
    file.write_text(json.dumps(description))
    check_ids(Tokenizer.from_file(str(file)), file, mixed(4, 200))


@pytest.mark.parametrize("family", MAIN_FAMILIES)
def test_a_completion_is_trained_from_the_first_token_that_its_prompt_lacks(family, tmp_path):
    theirs = small_tokenizer(family)
    pairs = [("my lo", "rd"), *zip(mixed(5, 200), mixed(6, 200), strict=True)]
    ours = ask(save(theirs, tmp_path), completions=pairs)
    for (prompt, completion), result in zip(pairs, ours["completions"], strict=True):
        whole, alone = theirs.encode(prompt + completion).ids, theirs.encode(prompt).ids
        shared = max(n for n in range(len(alone) + 1) if whole[:n] == alone[:n])
        assert result["ids"] == [*whole, ours["end_tokens"][0]]
        assert result["trained"] == [n >= shared for n in range(len(whole) + 1)]
