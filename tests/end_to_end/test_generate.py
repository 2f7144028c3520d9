"""`generate` and `chat`: where they start and stop, long texts, meshes and wrong usage."""

import json
import os
import pty
import signal
import subprocess

import pytest
from driver import ON_HOST, PLAIN_MODEL, PROBES, Run, refusal
from meshes import FEATURES
from program import DEADLINE_SECONDS, DONE, PROGRAM, REFUSED, started, trainer

GREEDY = "--temperature=0"
LEARNS = {"run.steps": 250, "scheduler.steps": 250, "optimizer.lr": 0.01, "model.dropout": 0}
CHAT_FORMAT = {
    "data.chat.system_prefix": "[",
    "data.chat.system_suffix": "]",
    "data.chat.user_prefix": "<",
    "data.chat.user_suffix": ">",
    "data.chat.assistant_prefix": "=",
}


def generate(run, *arguments):
    flags = [f"--plugin={PROBES.parent}", "--run.threads=1"]
    return trainer("generate", run.dir, *flags, *arguments, cwd=run.workspace)


def generated(run, *arguments):
    return json.loads(generate(run, "--json", *arguments).stdout)


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    """It has learned three conversations by heart. Tests only read it."""
    folder = tmp_path_factory.mktemp("talker")
    conversations = [
        {"user": "a", "assistant": " né"},
        {"user": "b", "assistant": "yes"},
        {"system": "s", "user": "b", "assistant": "sir"},
    ]
    lines = [
        json.dumps({"messages": [{"role": role, "content": text} for role, text in each.items()]})
        for each in conversations * 20
    ]
    (folder / "chats.jsonl").write_text("\n".join(lines))
    options = {"data.train": "chats.jsonl", "model.arch": "llama", "data.batch_size": 8}
    run = Run(folder, options=LEARNS | CHAT_FORMAT | options)
    run.train()
    return run


def test_it_continues_what_was_learned_beyond_the_sequence_length(run):
    (run.workspace / "text.txt").write_text("abcdé" * 200)
    run.train(LEARNS)
    (run.workspace / "text.txt").unlink()
    result = generate(run, "--prompt=ab", "--tokens=34", GREEDY)
    assert (result.stdout, result.stderr) == ("abcdé" * 6 + "\n", "")

    # A longer prompt is seen whole, as far as the model has positions.
    whole = generate(run, f"--prompt={'abcdé' * 3}", "--tokens=6")
    assert "all 18 tokens, but was trained on at most 16" in whole.stderr
    message = refusal("generate", run.dir, f"--prompt={'a' * 65}", cwd=run.workspace)
    assert message.endswith("has 65 tokens, and the model sees at most 64; shorten it\n")
    longer = generate(run, f"--prompt={'abcdé' * 3}", "--tokens=6", "--data.sequence_length=64")
    assert (longer.stdout, longer.stderr) == (whole.stdout, "")
    assert "max_positions" in refusal(
        "generate", run.dir, "--data.sequence_length=65", cwd=run.workspace
    )


def test_accuracy_is_the_share_of_targets_that_it_would_write(talker, workspace):
    ask = {"role": "user", "content": "b"}
    chats = [[ask, {"role": "assistant", "content": answer}] for answer in ("yes", "ye")]
    lines = [json.dumps({"messages": chat}) for chat in chats]
    (workspace / "two.jsonl").write_text("\n".join(lines))
    printed = trainer("eval", talker.dir, "--data.eval=two.jsonl", "--json", cwd=workspace).stdout
    # Of five letters and two ends, it misses the end that comes early.
    assert json.loads(printed)["accuracy"] == pytest.approx(6 / 7)


def test_a_model_that_allows_no_cache_generates_too(run):
    (run.workspace / "text.txt").write_text("abcdé" * 200)
    run.train(LEARNS | PLAIN_MODEL)
    assert generate(run, "--prompt=ab", "--tokens=34", GREEDY).stdout == "abcdé" * 6 + "\n"


def test_it_samples_by_its_seed(straight):
    sample = generate(straight, "--prompt", "--the king", "--seed=1", "--ignore-end").stdout
    assert sample.startswith("--the king") and "\x1b" not in sample
    printed = generated(straight, "--prompt=--the king", "--seed=1", "--ignore-end")
    assert (printed["step"], printed["text"]) == (30, sample.removesuffix("\n"))
    assert (len(printed["ids"]), printed["stop"]) == (200, "length")
    assert printed != generated(straight, "--prompt=--the king", "--seed=2", "--ignore-end")


def test_a_chat_prints_the_answer_and_stops_at_its_end(talker):
    assert generate(talker, "--chat", "--prompt=a", GREEDY).stdout == " né\n"
    answer = generated(talker, "--chat", "--prompt=b", GREEDY)
    assert answer == {"step": 250, "text": "yes", "ids": [*b"yes", 0], "stop": "end"}
    assert generated(talker, "--chat", "--prompt=b", "--system", "s", GREEDY)["text"] == "sir"

    endless = generated(talker, "--chat", "--prompt=b", "--ignore-end", "--tokens=9", GREEDY)
    assert (endless["ids"][:4], len(endless["ids"]), endless["stop"]) == (
        answer["ids"],
        9,
        "length",
    )
    for tokens, warns in [(13, False), (14, True)]:
        result = generate(talker, "--chat", "--prompt=b", "--ignore-end", f"--tokens={tokens}")
        assert ("--data.sequence_length" in result.stderr) == warns
    # It ends within a character.
    assert generated(talker, "--chat", "--prompt=a", "--tokens=3", GREEDY)["text"] == " n\ufffd"


def test_overrides_change_the_chat_format_and_the_end(talker):
    as_system = "--data.chat.user_prefix='[s]<'"
    assert generated(talker, "--chat", "--prompt=b", as_system, GREEDY)["text"] == "sir"
    cut = generated(talker, "--prompt=<b>=", "--data.end_token=s", GREEDY)
    assert (cut["text"], cut["stop"]) == ("<b>=ye", "end")


def chat(run, lines, *flags, **settings):
    flags = (GREEDY, "--run.threads=1", *flags)
    return trainer("chat", run.dir, *flags, input=lines, cwd=run.workspace, **settings)


def test_a_piped_chat_prints_only_the_answers(talker):
    # As Windows saves a file, with blank lines and no last line end.
    result = chat(talker, "\ufeffa\r\n\r\n /clear\r\nb\r\n/clear\r\na")
    assert (result.stdout, result.stderr) == (" né\nyes\n né\n", "")
    assert chat(talker, "b\n/clear\nb\n/exit\nb\n", "--system=s").stdout == "sir\nsir\n"
    assert "standard input:1" in chat(talker, "a\0", expect=REFUSED).stderr


def test_a_chat_ends_when_its_context_is_full(talker):
    result = chat(talker, "b\nb\n", "--ignore-end", "--json", expect=REFUSED)
    answer = json.loads(result.stdout)
    assert (answer["prompt_tokens"], len(answer["ids"]), answer["stop"]) == (4, 12, "length")
    assert "full at 16 tokens, so the answer breaks off" in result.stderr
    assert "start afresh with /clear, or raise --data.sequence_length" in result.stderr


def test_a_chat_that_cannot_work_is_refused_before_any_message(straight):
    assert "no chat format" in refusal("chat", "run", input="", cwd=straight.workspace)
    assert "one worker" in refusal("chat", "run", "--workers=2", cwd=straight.workspace)


def read_until(stream, text):
    seen = b""
    while not seen.endswith(text):
        more = os.read(stream.fileno(), 1)
        assert more, seen
        seen += more
    return seen


def test_on_a_terminal_neither_ctrl_c_nor_a_refusal_ends_the_chat(talker):
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    flags = [GREEDY, "--run.threads=1", "--ignore-end", "--data.sequence_length=100000"]
    with (
        os.fdopen(terminal),
        os.fdopen(keyboard, "wb", buffering=0) as keys,
        started(PROGRAM, "chat", talker.dir, *flags, **streams) as process,
    ):
        read_until(process.stderr, b"> ")
        keys.write(b"b\n")
        assert read_until(process.stdout, b"yes") == b"yes"
        # No small default cuts the answer short.
        assert all(os.read(process.stdout.fileno(), 1) != b"\n" for _ in range(700))
        process.send_signal(signal.SIGINT)
        read_until(process.stderr, b"> ")
        os.read(process.stdout.fileno(), 1 << 20)

        keys.write(b"x" * 5000 + b"\n")
        assert b"the terminal has cut this line" in read_until(process.stderr, b"> ")
        keys.write(b"/clear\n")
        read_until(process.stderr, b"> ")
        keys.write(b"a\n")
        assert read_until(process.stdout, "é".encode()) == " né".encode()
        process.send_signal(signal.SIGINT)
        read_until(process.stderr, b"> ")
        keys.write(b"\x04")
        assert process.wait(DEADLINE_SECONDS) == DONE


def write_sentencepiece(folder):
    """Llama 2's kind of tokenizer, with no merges. Returns its size."""
    markers = ["<unk>", "<s>", "</s>"]
    pieces = [*markers, *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    opening = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    description = {
        "added_tokens": [
            {"id": vocabulary[text], "content": text, "special": True, "normalized": False}
            for text in markers
        ],
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": "first",
            "split": False,
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [opening, {"Sequence": {"id": "A", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
    }
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(description))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    return len(pieces)


def test_the_space_that_sentencepiece_puts_before_a_text_is_not_printed(run):
    size = write_sentencepiece(run.workspace / "pieces")
    options = {"data.train": "some.jsonl", "data.tokenizer": "pieces", "model.vocab_size": size}
    options |= {"data.chat.format": "llama2", "data.sequence_length": 32}
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "no sir"}]
    records = [{"text": "é là"}, {"messages": chat}] * 20
    (run.workspace / "some.jsonl").write_text("\n".join(map(json.dumps, records)))
    run.train(LEARNS | options)
    # Without a prompt it starts from the opening token.
    assert generate(run, GREEDY).stdout == "é là\n"
    assert generate(run, "--prompt=é", GREEDY).stdout == "é là\n"
    assert generate(run, "--chat", "--prompt=a", GREEDY).stdout.rstrip() == "no sir"


def test_r12_a_resume_with_another_tokenizer_is_refused(run):
    run.options |= {"model.vocab_size": write_sentencepiece(run.workspace / "pieces")}
    run.train({"run.steps": 1})
    message = run.refusal({"data.tokenizer": "pieces"})
    assert "run.dir" in message and "run.accept_changes" in message


def test_every_backend_and_mesh_writes_the_same_text(run):
    run.train({"model.arch": "llama", "model.qk_norm": True, "model.init_std": 0.3})
    flags = ["--prompt=the", "--tokens=40", "--ignore-end", "--top-p=0.9", "--precision.dtype=fp32"]
    expected = generated(run, *flags, "--backend=reference")
    assert len(set(expected["ids"])) > 5
    mesh = ["--workers=4", "--mesh.sharding_tolerance=1"]
    for other in [
        ["--backend=cpu"],
        [f"--backend={ON_HOST['backend.name']}"],
        [*mesh, "--mesh.tensor=2", "--mesh.pipeline=2"],
        [*mesh, "--mesh.fsdp=2", "--mesh.context=2"],
    ]:
        assert generated(run, *flags, *other) == expected, other


def generated_from(run, records, *flags):
    (run.workspace / "prompts.jsonl").write_text("\n".join(map(json.dumps, records)))
    printed = generate(run, "--json", "--prompts=prompts.jsonl", *flags).stdout
    return list(map(json.loads, printed.splitlines()))


@pytest.mark.parametrize("model", [{"model.arch": "gpt2"}, *FEATURES.values(), PLAIN_MODEL])
def test_prompts_in_a_batch_get_the_texts_that_each_gets_alone(run, model):
    plain = {} if model is PLAIN_MODEL else {"model.init_std": 0.3, "model.heads": 4}
    run.train(model | plain | {"run.steps": 1, "data.sequence_length": 32})
    prompts = ["the", "a", "the", "of love today", "queen"]
    flags = ["--tokens=9", "--precision.dtype=fp32", GREEDY]
    alone = {prompt: generated(run, f"--prompt={prompt}", *flags) for prompt in set(prompts)}
    records = [{"prompt": prompt} for prompt in prompts]
    assert generated_from(run, records, "--batch-size=3", *flags) == list(map(alone.get, prompts))


def test_the_samples_of_many_prompts_depend_on_neither_the_batch_nor_the_mesh(talker, workspace):
    run = Run(workspace)
    run.dir = talker.dir
    records = [{"prompt": "b"}, {"messages": [{"role": "user", "content": "a"}]}] * 6
    flags = ["--chat", "--temperature=2", "--tokens=4", "--precision.dtype=fp32"]
    expected = generated_from(run, records, *flags, "--batch-size=1")
    assert {one["stop"] for one in expected} == {"end", "length"}
    for other in [["--batch-size=5"], ["--workers=2"], ["--workers=2", "--mesh.pipeline=2"]]:
        assert generated_from(run, records, *flags, *other) == expected, other
    for line, message in [("{", "must be JSON"), ('{"text": "a"}', 'needs "prompt"')]:
        (workspace / "prompts.jsonl").write_text('{"prompt": "a"}\n' + line)
        said = refusal("generate", talker.dir, "--prompts=prompts.jsonl", cwd=workspace)
        assert "prompts.jsonl:2" in said and message in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--top-k=-1", "--top-k"),
        ("--top-k=0.5", "--top-k"),
        ("--top-p=1.5", "from 0 to 1"),
        ("--top-p=nan", "from 0 to 1"),
        ("--system=s --prompt=a", "--chat"),
        ("--chat", "--prompt"),
        ("--data.chat.user_prefix=a", "--chat"),
        ("--chat --prompt=a", "data.chat"),
    ],
)
def test_wrong_flags_are_refused(straight, flags, message):
    assert message in refusal("generate", straight.dir, *flags.split(), cwd=straight.workspace)
