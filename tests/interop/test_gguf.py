"""Exports to GGUF, judged by llama.cpp's own programs."""

import json
import math
import re
import unicodedata
from pathlib import Path

import gguf
import pytest
import small_tokenizers
import tiny_models
from hf_runs import refusal, train
from program import REPOSITORY, execute, json_from, trainer
from published import download
from tiny_models import LONGROPE, TEXT, YARN, save_model

pytestmark = pytest.mark.usefixtures("text_workspace")
CHUNK = 64
# So many, since in fp16 a few tokens go to other experts, which in a random model differ widely.
CHUNKS = 48
LONG_TEXT = TEXT * 5


def llama(tool, *arguments, **settings):
    return execute(REPOSITORY / f".env/cpu/bin/llama-{tool}", *arguments, **settings)


def export(source, *flags, to="out.gguf"):
    trainer("ckpt", "convert", source, to, "--to=gguf", *flags)
    return to


def field(file, key):
    return gguf.GGUFReader(file).fields[key].contents()


def their_ids(file, text):
    Path("awkward.txt").write_bytes(text.encode())
    flags = ["--ids", "--no-escape", "--log-disable"]
    return json.loads(llama("tokenize", "-m", file, "-f", "awkward.txt", *flags).stdout)


def their_perplexity(file, *flags):
    sizes = ["-c", CHUNK, "-b", CHUNK, "-t", 1, "--chunks", CHUNKS, "--no-warmup", "-fit", "off"]
    Path("long.txt").write_text(LONG_TEXT)
    # On a busy machine it may exit before its logging thread has printed the last lines.
    for _ in range(20):
        done = llama("perplexity", "-m", file, "-f", "long.txt", *sizes, *flags)
        if found := re.search(r"Final estimate: PPL = ([\d.]+) ", done.stdout + done.stderr):
            return float(found[1])
    pytest.fail(done.stderr)


def our_perplexity(checkpoint, file):
    """As llama-perplexity takes it: of the second half of each chunk."""
    ids = their_ids(file, LONG_TEXT)
    with Path("chunks.jsonl").open("w") as records:
        for chunk in (ids[first : first + CHUNK] for first in range(0, CHUNKS * CHUNK, CHUNK)):
            labels = [-100] * (CHUNK // 2 + 1) + chunk[CHUNK // 2 + 1 :]
            print(json.dumps({"input_ids": chunk, "labels": labels}), file=records)
    flags = ["--data.eval=chunks.jsonl", f"--data.sequence_length={CHUNK}", "--run.threads=1"]
    return math.exp(json_from("eval", checkpoint, *flags, "--precision.dtype=fp32")["loss"])


DELTA = {"linear_value_head_dim": 8}
DEEPSEEK = {"rms_norm_eps": 1e-6}
# Each family's architecture there, and what differs from the tiny model of the other tests.
FAMILIES = {
    "gpt2": ("gpt2", {}),
    "gpt2-untied": ("gpt2", {}),
    "llama2": ("llama", {}),
    "llama3": ("llama", {}),
    "llama-biased": ("llama", {"hidden_act": "silu"}),
    "mistral": ("llama", {}),
    "ministral": ("llama", {"sliding_window": CHUNK}),
    "ministral3": ("mistral3", {}),
    "mixtral": ("llama", {"sliding_window": None}),
    "qwen2": ("qwen2", {}),
    "qwen3-yarn": ("qwen3", {"rope_parameters": YARN | {"attention_factor": 1.3}}),
    "qwen3-moe": ("qwen3moe", {"mlp_only_layers": [], "use_sliding_window": False}),
    "qwen3.5": ("qwen35", DELTA),
    "qwen3.5-moe": ("qwen35moe", DELTA),
    "gemma2": ("gemma2", {}),
    "gemma3": ("gemma3", {}),
    "phi3": ("phi3", {"sliding_window": None}),
    "phi4-mini": ("phi3", {"rope_parameters": LONGROPE}),
    "olmo2": ("olmo2", {"tie_word_embeddings": True}),
    "olmo3": ("olmo2", {}),
    "olmoe": ("olmoe", {"num_key_value_heads": 4}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 1, 1, 0], "use_sliding_window": False}),
    "granite": ("granite", {}),
    "granite4": ("granite", {}),
    "deepseek-v3": ("deepseek2", DEEPSEEK),
    "moonlight": ("deepseek2", DEEPSEEK),
    "gpt-oss": ("gpt-oss", {"rope_parameters": YARN}),
}


def tiny(family, **changes):
    folder = save_model(Path("model"), family, **FAMILIES[family][1] | changes)
    if family == "olmo3":  # As published, where only the layers with full attention are scaled.
        tiny_models.rewrite_as_version_4(folder)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"transformers_version": "4.57.0"}))
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_our_perplexity(family):
    file = export(tiny(family), "--dtype=f16")
    assert field(file, "general.architecture") == FAMILIES[family][0]
    assert their_perplexity(file) == pytest.approx(our_perplexity("model", file), rel=0.005)


def test_a_run_on_bytes_has_its_multipliers_folded_in():
    scales = {"embedding_scale": 3, "logit_scale": 2, "residual_scale": 0.5, "score_scale": 1}
    sizes = {"layers": 2, "width": 32, "heads": 2, "bias": False}
    model = {f"model.{key}": value for key, value in (scales | sizes).items()}
    train(model, f"--data.sequence_length={CHUNK}", steps=30)
    file = export("run")
    assert their_ids(file, "Naïve Ā\n") == list("Naïve Ā\n".encode())
    assert their_perplexity(file) == pytest.approx(our_perplexity("run", file), rel=0.005)


@pytest.mark.parametrize("family", ["llama3", "phi3", "qwen3.5", "mixtral"])
def test_an_adapter_gives_the_same_alone_and_merged(family):
    base = export(tiny(family), to="base.gguf")
    lora = {"transform.lora.rank": 2, "transform.lora.alpha": 6, "data.sequence_length": CHUNK}
    lora |= {"transform.lora.experts": True} if family == "mixtral" else {}
    train("--run.init_from=model", lora, steps=10)
    ours = our_perplexity("run", base)
    assert ours < 0.9 * their_perplexity(base)
    adapter = export("run", "--layout=lora", to="adapter.gguf")
    assert their_perplexity(base, "--lora", adapter) == pytest.approx(ours, rel=0.005)
    assert their_perplexity(export("run", "--merge-lora")) == pytest.approx(ours, rel=0.005)


def test_the_quantized_types_have_the_bytes_of_llama_quantize():
    # The blocks of the K types divide only the rows that are as long as the model is wide.
    wide = {"hidden_size": 256, "intermediate_size": 96, "num_hidden_layers": 8}
    whole = export(tiny("llama2", **wide), "--dtype=fp32", to="whole.gguf")
    for kind in ("q8_0", "q6_k", "q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "q4_0"):
        llama("quantize", whole, "theirs.gguf", kind, 1)
        files = (export("model", f"--dtype={kind}", to=f"{kind}.gguf"), "theirs.gguf")
        ours, theirs = (
            {
                one.name: (one.tensor_type, one.data.tobytes())
                for one in gguf.GGUFReader(file).tensors
            }
            for file in files
        )
        assert [name for name in theirs if ours[name] != theirs[name]] == [], kind
        assert len({field(file, "general.file_type") for file in files}) == 1


# llama.cpp has no normalizer, older tables of Unicode, and no case folding in its patterns.
NOT_THERE = ("'ſ", "\x00", "\x1c", "\u180e", "\u088f", "\u07fd", "\U0010fffd")


def awkward_text(tokenizer):
    lines = small_tokenizers.mixed(1, 150) + small_tokenizers.verse(1, 3).split("\n")
    text = "Text: " + "\n".join(lines)
    for fragment in NOT_THERE:
        text = text.replace(fragment, "")
    normalizer = json.loads(tokenizer.to_str())["normalizer"] or {}
    return tokenizer.normalizer.normalize_str(text) if normalizer.get("type") == "NFC" else text


def assert_same_ids(folder, text):
    size = ["--model.layers=1", "--model.width=8", "--model.heads=1", "--data.sequence_length=8"]
    train(f"--data.tokenizer={folder}", *size, "--eval.batches=1", steps=1)
    found = small_tokenizers.ask(folder, texts=[text])
    assert their_ids(export("run"), text) == found["texts"][0]["ids"]


@pytest.mark.parametrize(
    "family", ["gpt2", "smollm2", "llama3", "qwen2", "qwen3.5", "nemo", "o200k", "deepseek3"]
)
def test_each_way_of_splitting_gives_our_ids(family):
    tokenizer = small_tokenizers.small_tokenizer(family)
    markers = " ".join(token.content for token in tokenizer.get_added_tokens_decoder().values())
    text = awkward_text(tokenizer) + markers
    if family in ("nemo", "o200k"):  # Its forms of these take no combining mark for a letter.
        text = "".join(one for one in text if not unicodedata.category(one).startswith("M"))
    assert_same_ids(small_tokenizers.save(tokenizer, Path("words")), text)


@pytest.mark.parametrize("kind", ["LlamaTokenizer", "GemmaTokenizer"])
def test_sentencepiece_gives_our_ids(kind):
    Path("words").mkdir()
    Path("words/tokenizer.model").write_bytes(small_tokenizers.sentencepiece_model("bpe", True))
    settings = {"tokenizer_class": kind, "add_bos_token": True, "bos_token": "<s>"}
    settings |= {"eos_token": "</s>", "unk_token": "<unk>"}
    Path("words/tokenizer_config.json").write_text(json.dumps(settings))
    assert_same_ids(Path("words"), awkward_text(small_tokenizers.small_tokenizer("gpt2")))


def test_a_tuned_smollm2_answers_in_q4_k_m_and_stops():
    model = download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    question, answer = "Who keeps the lighthouse?", "Old Marisol keeps it, with her two geese."
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    Path("chat.jsonl").write_text(json.dumps({"messages": turns}))
    job = {"run.dir": "run", "run.init_from": model, "data.train": "chat.jsonl", "run.steps": 16}
    job |= {"transform.lora.rank": 8, "optimizer.lr": 2e-3, "data.batch_size": 1}
    trainer(job)
    file = export("run", "--merge-lora", "--dtype=q4_k_m")
    flags = ["--jinja", "--single-turn", "--temp", 0, "-n", 60, "--no-display-prompt", "-c", 256]
    said = llama("completion", "-m", file, "-p", question, *flags, input="").stdout
    assert said.strip() == f"{answer} [end of text]"


def test_what_llama_cpp_would_get_wrong_is_refused_or_bounded():
    def message(source, *flags):
        text = refusal("ckpt", "convert", source, "out.gguf", "--to=gguf", *flags)
        assert not Path("out.gguf").exists()
        return text

    assert "model.activation = relu" in message(save_model(Path("relu"), "llama-biased"))
    assert "no place for model.expert_layers" in message(save_model(Path("moe"), "qwen3-moe"))
    windowed = save_model(Path("windowed"), "mistral-windowed")
    assert "q4_k_m" in message(windowed, "--dtype=q4")
    small_tokenizers.save(small_tokenizers.small_tokenizer("own pattern"), Path("words"))
    train("--data.tokenizer=words", "--model.layers=1", "--data.sequence_length=8", steps=1)
    assert "would give other ids" in message("run")
    in_full = {"transform.lora.rank": 2, "transform.lora.modules_to_save": ["norm"]}
    train("--run.init_from=windowed", in_full, run="lora", steps=1)
    assert "--layout=lora" in message("lora")
    assert "norm, which was trained in full" in message("lora", "--layout=lora")

    assert field(export(windowed), "llama.context_length") == 7
    assert "trainer writes and cannot read" in refusal("generate", "out.gguf")
