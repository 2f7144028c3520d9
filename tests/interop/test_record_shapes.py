"""Each shape of record gets the ids and masks of `apply_chat_template`, under TRL's templates."""

import copy
import importlib.util
import itertools
import json
import re
from datetime import UTC, datetime
from pathlib import Path

from small_tokenizers import ask_all, save, small_tokenizer
from transformers import AutoTokenizer

TEMPLATES = {
    path.stem: path.read_text()
    for path in sorted(
        Path(importlib.util.find_spec("trl").origin).with_name("chat_templates").glob("*.jinja")
    )
}
DAY = datetime(2025, 3, 4, tzinfo=UTC)
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "forecast",
            "description": "Tells the weather.",
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Its name."},
                    "days": {"type": "integer", "description": "How far ahead."},
                },
                "required": ["city"],
            },
        },
    }
]
ARGUMENTS = {"city": "Tromsø", "days": 2}
# Each of these words stands in one message only.
GIVEN = ["Rulebook", "Firstquery", "Nextquery", "Snowfall"]
LEARNED = ["Firstreply", "Nextreply", "Tromsø", "Mulling"]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(arguments, content=""):
    function = {"name": "forecast", "arguments": arguments}
    call = {"id": "abcd12345", "type": "function", "function": function}
    return said("assistant", content, tool_calls=[call])


def in_parts(message):
    content = message["content"]
    is_text = isinstance(content, str)
    return {**message, "content": [{"type": "text", "text": content}]} if is_text else message


def sharegpt(message):
    role = {"user": "human", "assistant": "gpt"}.get(message["role"], message["role"])
    return {"from": role, "value": message["content"]}


def with_nulls(message):
    """As a table stores it."""
    message = {
        "tool_calls": None,
        "name": None,
        "reasoning_content": None,
        **copy.deepcopy(message),
    }
    for call in message["tool_calls"] or []:
        message["content"] = call["function"]["arguments"]["unit"] = None
    return message


RULES = said("system", "Rulebook.")
ASK, REPLY = said("user", "Firstquery?"), said("assistant", "Firstreply.")
TALK = [ASK, REPLY, said("user", "Nextquery?"), said("assistant", "Nextreply.")]
RESULT = said("tool", "Snowfall", name="forecast", tool_call_id="abcd12345")
AGENT = [ASK, calling(ARGUMENTS), RESULT, REPLY]
THOUGHT = [ASK, {**REPLY, "reasoning_content": "Mulling."}]
TAGGED = [ASK, said("assistant", "<think>\nMulling.\n</think>\n\nFirstreply.")]
# Beside white space. One template opens another answer whether it is asked to or not.
AFTER_ANSWERS = ["", "</s>", "<|start_header_id|>assistant<|end_header_id|>"]
QUIET = {"enable_thinking": False}

# The messages and variables of a chat, and the records that hold it.
CASES = {
    "one turn": (
        [ASK, REPLY],
        {},
        [
            {"prompt": [ASK], "completion": [REPLY]},
            {"instruction": ASK["content"], "input": "", "output": REPLY["content"]},
        ],
    ),
    "two turns": (
        [RULES, *TALK],
        {},
        [
            {"messages": [RULES, *TALK]},
            {"system": RULES["content"], "messages": TALK},
            {"conversations": [sharegpt(message) for message in [RULES, *TALK]]},
        ],
    ),
    "parts": ([in_parts(ASK), in_parts(REPLY)], {}, None),
    "reasoning": (THOUGHT, {}, None),
    "reasoning in tags": (TAGGED, {}, None),
    "variables": ([ASK, REPLY], QUIET, [{"messages": [ASK, REPLY], "chat_template_kwargs": QUIET}]),
    "tools": (
        AGENT,
        {"tools": TOOLS},
        [
            {"messages": AGENT, "tools": TOOLS},
            {"messages": [with_nulls(message) for message in AGENT], "tools": TOOLS},
            {
                "messages": [
                    ASK,
                    calling(json.dumps(ARGUMENTS, ensure_ascii=False)),
                    RESULT,
                    REPLY,
                ],
                "tools": json.dumps(TOOLS),
            },
        ],
    ),
    "a last call": (AGENT[:2], {}, None),
}


def spellings(messages):
    """The messages as they are, and then in the other forms that some templates ask for."""

    def respelled(message, as_text, nothing, key, parts):
        message = dict(message)
        if "tool_calls" in message:
            arguments = json.dumps(ARGUMENTS, ensure_ascii=False) if as_text else ARGUMENTS
            message = calling(arguments, nothing)
        if "reasoning_content" in message:
            message[key] = message.pop("reasoning_content")
        if isinstance(message["content"], list):
            return {**message, "content": message["content"][0]["text"]} if parts else message
        return in_parts(message) if parts else message

    seen = []
    keys = ["reasoning_content", "reasoning", "thinking"]
    for parts, nothing, as_text, key in itertools.product([0, 1], ["", None], [0, 1], keys):
        form = [respelled(message, as_text, nothing, key, parts) for message in messages]
        if form not in seen:
            seen.append(form)
            yield form


class Reference:
    def __init__(self, tokenizer, template, variables):
        self.tokenizer = tokenizer
        self.settings = {"chat_template": template, "strftime_now": DAY.strftime, **variables}
        self.has_tags = "endgeneration" in template

    def text(self, messages, **more):
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, **self.settings, **more
            )
        except Exception:  # Templates fail in all of Python's ways.
            return None

    def ids(self, text):
        return self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids

    def best_form(self, messages):
        """The first form of which the template shows the most, and whether it shows all answers."""
        words = [word for word in GIVEN + LEARNED if word in str(messages)]
        best = (-1, None, None)
        for form in spellings(messages):
            text = self.text(form)
            if text is not None and not re.search(r"\{'(city|type)'|\"type\": \"text\"", text):
                shown = sum(word in text for word in words)
                best = max(best, (shown, form, text), key=lambda entry: entry[0])
                if shown == len(words):
                    break
        return best[1:]

    def mask(self, messages):
        return self.tokenizer.apply_chat_template(
            messages, return_assistant_tokens_mask=True, **self.settings
        )["assistant_masks"]

    def completions(self, messages, ids):
        """Where TRL puts each answer that completes all before it, if `ids` begin with that."""
        for turn, message in enumerate(messages):
            if message["role"] == "assistant":
                whole = self.ids(self.text(messages[: turn + 1]) or "")
                prompt = self.ids(self.text(messages[:turn], add_generation_prompt=True))
                start = len(list(itertools.takewhile(bool, map(int.__eq__, prompt, whole))))
                # Mistral's templates write the prompt's system message in another place.
                rest = self.tokenizer.decode(whole[start:])
                if whole and ids[: len(whole)] == whole and not any(w in rest for w in GIVEN):
                    yield start, len(whole)


def fault_in(result, reference, messages, end_tokens):
    form, text = reference.best_form(messages)
    # Reasoning under a key that the template has no use for is not part of the answer.
    answers = str([{**message, "reasoning_content": ""} for message in messages])
    if text is None or any(word in answers and word not in text for word in LEARNED):
        return None if isinstance(result, str) else "is not refused"
    if isinstance(result, str):
        return result
    ids, trained = result["ids"], result["trained"]
    decode = reference.tokenizer.decode
    if ids != reference.ids(text):
        return f"gives {decode(ids)!r}, not {text!r}"
    learned = decode(list(itertools.compress(ids, trained)))
    if reference.has_tags:
        return None if trained == reference.mask(form) else f"trains {learned!r} despite its tags"
    if any(word in learned for word in GIVEN) or any((w in text) > (w in learned) for w in LEARNED):
        return f"trains {learned!r}"
    for start, end in reference.completions(form, ids):
        # TRL also trains on what follows the token at which generation stops.
        stop = next((at + 1 for at in range(start, end) if ids[at] in end_tokens), end)
        expected = [False] + [True] * (stop - start) + [False] * (end - stop)
        if (
            trained[start - 1 : end] != expected
            or decode(ids[stop:end]).strip() not in AFTER_ANSWERS
        ):
            return f"trains {learned!r}, where TRL has {decode(ids[start:end])!r}"
    return None


def test_each_shape_under_each_of_trls_templates(tmp_path):
    tokenizer = small_tokenizer("qwen2")
    marker = r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|</assistant>"
    markers = {found for text in TEMPLATES.values() for found in re.findall(marker, text)}
    tokenizer.add_special_tokens(["<s>", "</s>", *sorted(markers)])
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>"}
    shared = save(tokenizer, tmp_path / "shared", eos_token="</s>", **settings)
    cases = [
        (name, messages, variables, records or [{"messages": messages}])
        for name, (messages, variables, records) in CASES.items()
    ]
    lines = [json.dumps(record) for *_, records in cases for record in records]
    jobs = []
    for name, template in TEMPLATES.items():
        (folder := tmp_path / name).mkdir()
        (folder / "chat_template.jinja").write_text(template)
        for file in shared.iterdir():
            (folder / file.name).hardlink_to(file)
        options = {"tokenizer": folder, "chat.date": DAY.date()}
        jobs.append({"options": options, "records": lines})

    theirs = AutoTokenizer.from_pretrained(shared)
    faults, trained = [], dict.fromkeys(CASES, 0)
    for (name, template), ours in zip(TEMPLATES.items(), ask_all(jobs), strict=True):
        results = iter(ours["records"])
        for case, messages, variables, records in cases:
            first, *others = itertools.islice(results, len(records))
            reference = Reference(theirs, template, variables)
            if fault := fault_in(first, reference, messages, ours["end_tokens"]):
                faults.append(f"{name}, {case}: {fault}")
            if any(other != first for other in others):
                faults.append(f"{name}, {case}: its records differ")
            trained[case] += not isinstance(first, str)
    assert not faults, "\n".join(faults)
    assert min(trained.values()) > len(TEMPLATES) / 2
