"""A chat gets the ids of `apply_chat_template`, and is trained on its answers."""

import json
import random

import chat_templates as written
import jinja2
import pytest
from published import download
from small_tokenizers import ask, ask_all, mixed, save, small_tokenizer
from transformers import AutoTokenizer

PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
# For each kind of model: its tokenizer's family, its model_type and its settings.
MODELS = {
    "gpt2": ("gpt2", "gpt2", {}),
    "smollm2": ("smollm2", "llama", {"tokenizer_class": "GPT2Tokenizer"}),
    "qwen2": ("qwen2", "qwen2", {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None}),
    "qwen3": (
        "qwen2",
        "qwen3",
        {"eos_token": "<|im_end|>", "additional_special_tokens": ["<think>", "</think>"]},
    ),
    "llama3": (
        "llama3",
        "llama",
        {**PLAIN, "bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"},
    ),
    "llama2": ("llama2", "llama", LLAMA),
    "legacy": ("llama2", "llama", {**LLAMA, "legacy": True}),
    "unprefixed": ("llama2", "llama", {**LLAMA, "add_prefix_space": False}),
    "mistral": ("mistral", "mistral", LLAMA),
    "early mistral": ("llama2", "mistral", LLAMA),
}
TALK = [
    {"role": role, "content": content}
    for role, content in [
        ("system", "Be good."),
        ("user", "What art thou?"),
        ("assistant", "<think>\nhm\n</think>\n\nA king"),
        ("user", "A king"),
        ("assistant", "7 "),
    ]
]
FIRST = TALK[2]["content"]


def model_folder(kind, folder, **settings):
    family, model_type, usual = MODELS[kind]
    save(small_tokenizer(family), folder, **usual, **settings)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


def random_chats(count):
    pick = random.Random(0)
    markers = ["<think>", "</think>", "</s>", "<|im_end|>", "\n\n1", "[/INST]"]
    contents = [*mixed(7, 200, markers), "", " ", "\n", FIRST, "<tool_response>"]
    # An answer that has its end token already would not get it twice.
    contents = [text for text in contents if not text.rstrip().endswith(("</s>", "<|im_end|>"))]
    chats = [TALK]
    for _ in range(count):
        roles = ["system"] * pick.randint(0, 1) + (["user", "assistant"] * 3)[: pick.randint(1, 6)]
        if pick.random() < 0.15:
            pick.shuffle(roles)
        chats.append([{"role": role, "content": pick.choice(contents)} for role in roles])
    return chats


def check_chats(folder, options=None, **variables):
    """Returns our results, and the text of each run of trained tokens in TALK."""
    chats = random_chats(60)
    ours = ask(folder, options, chats=chats)
    theirs = AutoTokenizer.from_pretrained(folder)
    for chat, result in zip(chats, ours["chats"], strict=True):
        for form, opens_answer in [("whole", False), ("prompt", True)]:
            try:
                expected = theirs.apply_chat_template(
                    chat, add_generation_prompt=opens_answer, **variables
                )["input_ids"]
            except jinja2.TemplateError:
                assert "take turns" in result[form]
            else:
                if "drops a part of the answer" in result[form]:
                    answers = [turn["content"] for turn in chat if turn["role"] == "assistant"]
                    assert "</think>" in answers[-1]
                    continue
                assert (result[form] if opens_answer else result[form]["ids"]) == expected, chat
    runs = [[]]
    for token, trained in zip(*ours["chats"][0]["whole"].values(), strict=True):
        if trained:
            runs[-1].append(token)
        else:
            runs.append([])
    decode = small_decoder(theirs)
    return ours, [decode(run) for run in runs if run]


def small_decoder(theirs):
    """Keeps the space that leads a text, which Llama's class removes."""
    lead = theirs.convert_tokens_to_ids("a")
    return lambda ids: theirs.decode([lead, *ids], clean_up_tokenization_spaces=False)[1:]


CHATML_ANSWERS = [f"{FIRST}<|im_end|>", "7 <|im_end|>"]
LLAMA3_ANSWERS = [f"{FIRST}<|eot_id|>", "7<|eot_id|>"]
LLAMA2_ANSWERS = [f" {FIRST} </s>", " 7 </s>"]
MISTRAL_ANSWERS = [f" {FIRST}</s>", " 7 </s>"]
TEMPLATES = [
    ("smollm2", "CHATML", CHATML_ANSWERS),
    ("qwen2", "DEFAULT_SYSTEM", CHATML_ANSWERS),
    ("qwen3", "THINKING", ["A king<|im_end|>", "<think>\n\n</think>\n\n7 <|im_end|>"]),
    ("llama3", "LLAMA3", LLAMA3_ANSWERS),
    ("llama3", "LLAMA3_DATED", LLAMA3_ANSWERS),
    ("llama2", "LLAMA2", LLAMA2_ANSWERS),
    ("legacy", "LLAMA2", LLAMA2_ANSWERS),
    ("unprefixed", "LLAMA2", LLAMA2_ANSWERS),
    ("mistral", "MISTRAL", MISTRAL_ANSWERS),
    ("early mistral", "MISTRAL_EARLY", [f"{FIRST}</s>", "7 </s>"]),
    ("mistral", "MISTRAL_LATE", [f" {FIRST}</s>", " 7</s>"]),
]


@pytest.mark.parametrize(("kind", "name", "answers"), TEMPLATES)
def test_a_models_own_template(kind, name, answers, tmp_path):
    folder = model_folder(kind, tmp_path, chat_template=getattr(written, name))
    ours, trained = check_chats(folder, {"chat.date": "2025-03-04"}, date_string="04 Mar 2025")
    assert trained == answers
    whole = ours["chats"][0]["whole"]
    last = max(place for place, trained in enumerate(whole["trained"]) if trained)
    assert whole["ids"][last] in ours["end_tokens"]


def test_smollm2_as_published():
    ours, trained = check_chats(download("HuggingFaceTB/SmolLM2-135M-Instruct"))
    assert trained == CHATML_ANSWERS
    assert ours["end_tokens"] == [2]


@pytest.mark.parametrize(
    ("kind", "name", "template", "answers"),
    [
        ("qwen2", "chatml", written.CHATML, CHATML_ANSWERS),
        ("llama3", "llama3", written.LLAMA3, LLAMA3_ANSWERS),
        ("llama2", "llama2", written.LLAMA2, LLAMA2_ANSWERS),
        ("mistral", "mistral", written.MISTRAL, MISTRAL_ANSWERS),
    ],
    ids=["chatml", "llama3", "llama2", "mistral"],
)
def test_a_named_format_and_the_template_for_its_export(kind, name, template, answers, tmp_path):
    folder = model_folder(kind, tmp_path, chat_template="{{ not this one }}")
    ours, trained = check_chats(folder, {"chat.format": name}, chat_template=template)
    assert trained == answers
    check_chats(folder, {"chat.format": name}, chat_template=ours["template"])


def test_stated_prefixes_and_suffixes(tmp_path):
    parts = {"begin": "{{ '\\", "system_suffix": "\r\n", "user_prefix": "é%}:", "user_suffix": "\n"}
    options = {f"chat.{key}": text for key, text in {**parts, "assistant_prefix": "A:\t"}.items()}
    folder = model_folder("gpt2", tmp_path)
    template = ask(folder, options)["template"]
    _, trained = check_chats(folder, options, chat_template=template)
    assert trained == [f"{FIRST}<|endoftext|>", "7 <|endoftext|>"]
    text = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        TALK[:2], chat_template=template, add_generation_prompt=True, tokenize=False
    )
    assert text == "{{ '\\Be good.\r\né%}:What art thou?\nA:\t"


def test_added_tokens_that_only_the_settings_have(tmp_path):
    flags = {"normalized": False, "special": True, "lstrip": True, "rstrip": True}
    first = small_tokenizer("llama2").get_vocab_size()
    added = {first: {"content": "[INST]", **flags}, first + 1: {"content": "[/INST]", **flags}}
    folder = model_folder(
        "early mistral", tmp_path, chat_template=written.MISTRAL, added_tokens_decoder=added
    )
    ours, _ = check_chats(folder)
    assert ours["vocab_size"] == first + 2


def test_each_construct_of_jinja(tmp_path):
    templates = [construct + "|" + written.CHATML for construct in written.CONSTRUCTS]
    folders = [
        model_folder("qwen2", tmp_path / str(number), chat_template=template)
        for number, template in enumerate(templates)
    ]
    results = ask_all([{"options": {"tokenizer": folder}, "chats": [TALK]} for folder in folders])
    theirs = AutoTokenizer.from_pretrained(folders[0])
    for template, result in zip(templates, results, strict=True):
        ours = result["chats"][0]["prompt"]
        assert isinstance(ours, list), ours
        assert theirs.decode(ours) == theirs.apply_chat_template(
            TALK, chat_template=template, add_generation_prompt=True, tokenize=False
        )
