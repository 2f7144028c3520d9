"""Text gets the ids that `tokenizers` gives it, whole or in pieces."""

import json
import random
import unicodedata

import pytest
from published import download
from small_tokenizers import (
    FAMILIES,
    ask,
    ask_all,
    changed,
    mixed,
    precompiled,
    save,
    small_tokenizer,
    verse,
)
from tokenizers import AddedToken, Regex, Tokenizer, normalizers
from tokenizers import pre_tokenizers as pre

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


def random_steps(pick):
    patterns = [" ", "e", "or", "▁", *map(Regex, [" {2,}", r"\s+", r"\p{N}{1,3}", "[aeiou]", "t*"])]
    behaviors = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
    steps = [
        *(normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD(), normalizers.Lowercase()),
        *(normalizers.Nmt(), normalizers.StripAccents(), normalizers.Replace(" ", "▁")),
        normalizers.Strip(left=pick.random() < 0.5, right=pick.random() < 0.5),
        *(normalizers.Replace(one, pick.choice(["", " ", "a,"])) for one in patterns[:-1:2]),
    ]
    stages = [
        *(pre.Whitespace(), pre.WhitespaceSplit(), pre.BertPreTokenizer(), pre.Digits()),
        *(pre.Punctuation(pick.choice(behaviors)), pre.CharDelimiterSplit("o")),
        *(pre.Split(one, pick.choice(behaviors), invert=pick.random() < 0.5) for one in patterns),
    ]
    last = pre.Metaspace(prepend_scheme=pick.choice(["always", "first"]), split=pick.random() < 0.5)
    return {
        "normalizer": normalizers.Sequence(pick.sample(steps, pick.randint(0, 2))),
        "pre_tokenizer": pre.Sequence([*pick.sample(stages, pick.randint(0, 2)), last]),
    }


def test_random_normalizers_and_pre_tokenizers(tmp_path):
    pick = random.Random(0)
    jobs, expected = [], []
    for trial in range(80):
        steps = random_steps(pick)
        theirs = changed(small_tokenizer("never prefixed"), **steps)
        # `tokenizers` is older than this character, and does not take it for a mark.
        texts = [t.replace("\u07fd", "") for t in [verse(trial, 2), *mixed(trial, 25, ["</s>"])]]
        jobs.append({"options": {"tokenizer": save(theirs, tmp_path / str(trial))}, "texts": texts})
        expected.append((steps, theirs.encode_batch_fast(texts)))
    for job, ours, (steps, encodings) in zip(jobs, ask_all(jobs), expected, strict=True):
        for text, result, one in zip(job["texts"], ours["texts"], encodings, strict=True):
            assert result["ids"] == result["pieces"]["ids"] == one.ids, (steps, ascii(text))


@pytest.mark.parametrize("form", ["NFD", "NFKC", "Precompiled"])
def test_each_character_that_has_a_compatible_form(form, tmp_path):
    special = [c for c in map(chr, range(0x20000)) if unicodedata.decomposition(c)]
    texts = [" ".join(special[first : first + 50]) for first in range(0, len(special), 50)]
    step = precompiled() if form == "Precompiled" else getattr(normalizers, form)()
    theirs = changed(small_tokenizer("gpt2"), normalizer=step)
    check_ids(theirs, save(theirs, tmp_path), texts)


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
