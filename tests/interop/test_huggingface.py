"""Hugging Face models, read or exported, compute the same here and in `transformers`."""

import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from hf_runs import export, load, loss_of, put_in_cache, recorded, refusal, train
from mdl_files import WITNESS, show, shown
from program import events, json_from, trainer
from published import download
from safetensors.torch import load_file
from tiny_models import FAMILIES, TEXT, VOCABULARY, rewrite_as_version_4, save_model

pytestmark = pytest.mark.usefixtures("text_workspace")
ROW = 48
PROMPT = "The ferry left the"
CHATS = [
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": question},
        {"role": "assistant", "content": answer},
    ]
    for question, answer in [("Who?", "The bakers."), ("Où ça?", "On deck")]
]


def witnessed_logits(*options):
    """The rows of a run's first step, and their logits."""
    train(
        WITNESS,
        "--transform.witness.dir=steps",
        "--transform.witness.parameters=false",
        f"--data.sequence_length={ROW}",
        *options,
        steps=1,
    )
    tokens, logits = (
        torch.frombuffer(bytearray(Path("steps/1", name).read_bytes()), dtype=dtype)
        for name, dtype in [("tokens", torch.int64), ("logits", torch.float32)]
    )
    return tokens.view(2, ROW), logits.view(2, ROW, -1)


def generate(checkpoint, *options):
    flags = [f"--prompt={PROMPT}", "--tokens=16", "--temperature=0", "--precision.dtype=fp32"]
    return json_from("generate", checkpoint, *flags, *options)


def check_same_as_transformers(name, folder):
    """Returns both greedy texts. Those of a random model are not UTF-8."""
    model = load(folder)
    tokens, logits = witnessed_logits(
        f"--run.init_from={name}", "--ckpt=none", "--data.eval_fraction=0"
    )
    with torch.no_grad():
        theirs, exact = model(tokens).logits, model.double()(tokens).logits
    model.float()
    # At a few tokens GPT-2's logits reach 300, and their own fp32 is further than 1e-3 from fp64.
    their_error = (theirs - exact).abs().amax(-1)
    assert ((logits - theirs).abs().amax(-1) < (4 * their_error).clamp(min=1e-3)).all()

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
    no_tokens = list(range(len(tokenizer), model.config.vocab_size)) or None
    theirs = model.generate(prompt, max_new_tokens=16, do_sample=False, suppress_tokens=no_tokens)
    ours = generate(name)
    assert ours["ids"] == theirs[0, prompt.shape[1] :].tolist()
    return ours["text"], tokenizer.decode(theirs[0], skip_special_tokens=True)


@pytest.mark.parametrize(("family", "backend"), [("qwen3", "cpu"), ("gpt2", "reference")])
def test_a_chat_answers_as_transformers_does_over_several_turns(family, backend):
    source = save_model(Path("source"), family, max_position_embeddings=256)
    model, tokenizer = load(source), transformers.AutoTokenizer.from_pretrained(source)
    questions = ["Who counted?", "Où ça?", "/clear", "Who counted?", "And the boy?", "Why?"]
    flags = ["--system=Be brief.", "--tokens=12", "--temperature=0", "--precision.dtype=fp32"]
    lines = trainer(
        "chat", source, *flags, f"--backend={backend}", "--json", input="\n".join(questions)
    ).stdout
    answers = map(json.loads, lines.removesuffix("\n").split("\n"))
    messages, computed = [{"role": "system", "content": "Be brief."}], []
    for question in questions:
        if question == "/clear":
            del messages[1:]
            continue
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
        theirs = model.generate(
            torch.tensor([prompt]),
            max_new_tokens=12,
            do_sample=False,
            eos_token_id=[0, 2],
            suppress_tokens=list(range(len(tokenizer), VOCABULARY)),
        )[0].tolist()
        ours = next(answers)
        assert (ours["prompt_tokens"], ours["ids"]) == (len(prompt), theirs[len(prompt) :])
        assert ours["cached_tokens"] == len(os.path.commonprefix([prompt[:-1], computed]))
        computed = theirs[:-1]
        said = ours["ids"][: -1 if ours["stop"] == "end" else None]
        messages.append({"role": "assistant", "content": tokenizer.decode(said)})
    assert next(answers, None) is None


def test_t5_a_long_prompt_is_seen_whole_up_to_the_models_context():
    source = save_model(Path("source"), "llama2", max_position_embeddings=1500)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    prompt = tokenizer(TEXT + TEXT[:600], return_tensors="pt").input_ids
    assert 1024 < prompt.shape[1] < 1400
    no_tokens = list(range(len(tokenizer), VOCABULARY))
    theirs = load(source).generate(
        prompt, max_new_tokens=16, do_sample=False, suppress_tokens=no_tokens
    )
    ours = generate(source, f"--prompt={TEXT + TEXT[:600]}")
    assert ours["ids"] == theirs[0, prompt.shape[1] :].tolist()
    assert "sees at most 1500; shorten it" in refusal("generate", source, f"--prompt={TEXT * 3}")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_their_logits_and_text_and_goes_back_as_it_came(family):
    dtype = {"llama2": torch.float16, "qwen3": torch.bfloat16}.get(family, torch.float32)
    is_sharded = family in ("gpt2-untied", "llama3")
    source = save_model(Path("source"), family, dtype, "20KB" if is_sharded else "1GB")
    assert (source / "model.safetensors.index.json").exists() == is_sharded
    if family in ("llama-biased", "qwen2", "mistral"):
        rewrite_as_version_4(source)
    check_same_as_transformers(source, source)

    before, after = load(source), load(export(source, "--checkpoint.shard_megabytes=0.03"))
    assert type(after) is type(before)
    torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert after.config.to_dict() == before.config.to_dict() | {"_name_or_path": "out"} | {
        key: getattr(after.config, key) for key in ("n_inner", "head_dim") if key in after.config
    }


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_published_model_is_found_by_name_and_gives_their_logits_and_text(name):
    ours, theirs = check_same_as_transformers(name, download(name, "model.safetensors"))
    assert ours == theirs


def test_show_gives_each_stored_tensor_and_the_other_commands_take_the_folder():
    source = save_model(Path("source"), "gpt2", torch.bfloat16)
    stored = load_file(source / "model.safetensors")
    assert show(source)["tensors"] == {name: shown(tensor) for name, tensor in stored.items()}
    assert "readable" in trainer("ckpt", "verify", source / "model.safetensors").stdout
    assert len(json_from("ckpt", "ls", source)) == 1
    for name in ("orbax", "mdl"):
        copy = trainer("ckpt", "convert", source, name, f"--to={name}").stdout.strip()
        back = export(copy, to=f"from-{name}")
        assert "identical" in trainer("ckpt", "diff", source, back).stdout
        assert (back / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()


def test_a_model_comes_back_from_maxtext_with_the_tokenizer_that_the_user_names():
    source = save_model(Path("source"), "llama2")
    theirs = trainer(
        "ckpt", "convert", source, "maxtext", "--to=orbax", "--layout=maxtext"
    ).stdout.strip()
    tokens = torch.arange(ROW)[None]
    back = export(theirs, "--model.norm_eps=0.01", "--data.tokenizer=bytes")
    torch.testing.assert_close(load(back)(tokens).logits, load(source)(tokens).logits)
    assert len(transformers.AutoTokenizer.from_pretrained(back)) == 256


def text_loss(folder, text):
    """Of one document that fits a row."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = [*tokenizer(text).input_ids, tokenizer.eos_token_id]
    return loss_of(load(folder), [(tokens, [True] * len(tokens))])


def held_out(text):
    Path("held.jsonl").write_text(json.dumps({"text": text}))
    return "--data.eval=held.jsonl"


@pytest.mark.parametrize("family", ["gpt2", "mistral-unwindowed"])
def test_after_fine_tuning_they_compute_our_loss_though_the_source_is_gone(family):
    source = save_model(Path("source"), family)
    family_class, before = type(load(source)), text_loss(source, TEXT[:90])
    train("--run.init_from=source", "--data.tokenizer=auto", held_out(TEXT[:90]), steps=10)
    shutil.rmtree(source)
    ours = events("run", "eval")[-1]["loss"]
    assert text_loss(export("run"), TEXT[:90]) == pytest.approx(ours, abs=1e-4)
    assert ours < before - 0.5
    model = load("out")
    assert type(model) is family_class
    assert (model.config.bos_token_id, model.config.eos_token_id) == (1, 0)

    half = export("run", "--dtype=bf16", to="half")
    assert {one.dtype for one in load_file(half / "model.safetensors").values()} == {torch.bfloat16}
    assert text_loss(half, TEXT[:90]) == pytest.approx(ours, abs=0.05)


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ([], "\n"),
        (['--data.chat.user_prefix="Q\'s: "', '--data.chat.assistant_prefix="\\nA:\\n"'], ""),
    ],
)
def test_after_training_on_chats_their_template_gives_our_loss(options, ending):
    save_model(Path("source"), "llama3")
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": one}) + "\n" for one in CHATS))
    chats = ["--data.train=chats.jsonl", "--data.eval=chats.jsonl"]
    train("--run.init_from=source", *chats, *options, run="first")
    train("--run.init_from=first", *chats)
    assert recorded()["data"].get("chat") == recorded("first")["data"].get("chat")

    tokenizer = transformers.AutoTokenizer.from_pretrained(export("run"))
    rows = []
    for chat in CHATS:
        asked = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True).input_ids
        tokens = tokenizer.apply_chat_template(chat).input_ids
        end = len(tokens) - len(ending)
        rows.append((tokens, [len(asked) <= place < end for place in range(len(tokens))]))
    model = load("out")
    assert loss_of(model, rows) == pytest.approx(events("run", "eval")[-1]["loss"], abs=1e-4)
    assert tokens[end - 1] in torch.tensor(model.generation_config.eos_token_id)


@pytest.mark.parametrize(
    "options",
    [
        ["--model.arch=gpt2"],
        ["--model.arch=gpt2", "--model.bias=false", "--model.tie_embeddings=false"],
        ["--model.arch=llama", "--model.bias=true"],
        ["--model.arch=llama", "--model.qk_norm=true"],
    ],
)
def test_mup_is_folded_into_the_weights_and_bytes_get_a_tokenizer(options):
    text = "Ā\tñ ‘x’\x7f\u00ad 😀\n"
    mup = {"base_width": 8, "base_mlp_width": 32, "embeddings_scale": 3}
    mup |= {"output_logits_alpha": 2, "attention_logits_alpha": 5}
    train(
        *["--model.layers=2", "--model.width=32", "--model.init_std=0.5", held_out(text)],
        {f"model.mup.{name}": value for name, value in mup.items()},
        *options,
        steps=5,
    )
    assert text_loss(export("run"), text) == pytest.approx(
        events("run", "eval")[-1]["loss"], abs=1e-4
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    assert tokenizer(text + "\0").input_ids == list(text.encode() + b"\0")
    assert tokenizer.decode(list(text.encode())) == text
    assert generate("out")["ids"] == generate("run")["ids"]


@pytest.mark.parametrize("tokenizer", ["source", "alone.json"])
def test_a_new_model_is_exported_with_a_borrowed_tokenizer_and_its_own_end_token(tokenizer):
    shutil.copy(save_model(Path("source"), "gpt2") / "tokenizer.json", "alone.json")
    train(
        *["--model.arch=llama", "--model.layers=1", f"--model.vocab_size={VOCABULARY}"],
        *[f"--data.tokenizer={tokenizer}", "--data.end_token=<|im_end|>", held_out(TEXT[:90])],
    )
    Path("alone.json").unlink()
    ours = events("run", "eval")[-1]["loss"]
    assert text_loss(export("run"), TEXT[:90]) == pytest.approx(ours, abs=1e-4)
    assert load("out").config.eos_token_id == 2


def test_a_run_keeps_its_model_and_tokenizer_whatever_becomes_of_the_source():
    source = save_model(Path("source"), "llama3")
    trained_with = (source / "tokenizer.json").read_bytes()
    train("--run.init_from=source")
    shutil.rmtree(source)
    save_model(source, "llama2", hidden_size=64)
    other = json.loads(trained_with)
    other["model"]["merges"] = []
    (source / "tokenizer.json").write_text(json.dumps(other))
    assert (export("run") / "tokenizer.json").read_bytes() == trained_with
    train("--run.init_from=source", steps=3)
    assert events("run", "restore")[-1]["step"] == 2
    assert Path("run/tokenizer/tokenizer.json").read_bytes() == trained_with


def test_a_tokenizer_that_does_not_serve_is_refused():
    source = save_model(Path("source"), "gpt2")
    Path("taken/tokenizer").mkdir(parents=True)
    start = ["--run.init_from=source", "--optimizer.lr=0.1", "--data.train=text.txt"]
    assert "would overwrite" in refusal(*start, "--run.dir=taken")
    train("--model.layers=1", "--model.vocab_size=256")
    convert = ["ckpt", "convert", "run", "out", "--to=hf"]
    larger = ["--data.tokenizer=source", f"--data.end_token={last_token_of(source)}"]
    assert "the model only 256" in refusal(*convert, *larger)
    (source / "tokenizer.json").rename(source / "vocab.json")
    assert "save_pretrained" in refusal(*start, "--run.dir=other")


def last_token_of(folder):
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    return json.dumps(max(vocabulary, key=vocabulary.get).replace("Ġ", " "))


def test_an_export_checks_its_overrides_as_the_model_would():
    convert = ["ckpt", "convert", save_model(Path("source"), "gpt2"), "out", "--to=hf"]
    for flag in ("rope_theta=3", "dropout=7", "init_std=3"):
        assert f"model.{flag.split('=')[0]}" in refusal(*convert, f"--model.{flag}")


def test_two_sharded_workers_read_half_each():
    source = save_model(Path("source"), "gpt2", hidden_size=128, n_inner=512)
    size = (source / "model.safetensors").stat().st_size
    saving = ["--run.init_from=source", "--checkpoint.initial=true"]
    train(*saving, "--workers=2", "--mesh.fsdp=2", steps=1)
    assert 0.45 * size < events("run", "init_from")[0]["read_bytes"] < 0.55 * size
    assert "identical" in trainer("ckpt", "diff", source, export("run@0")).stdout


def test_each_variable_that_moves_the_hub_cache_wins_over_those_after_it(monkeypatch):
    source = save_model(Path("source"), "llama2")
    places = {
        "HOME": ".cache/huggingface/hub",
        "XDG_CACHE_HOME": "huggingface/hub",
        "HF_HOME": "hub",
        "HUGGINGFACE_HUB_CACHE": "",
        "HF_HUB_CACHE": "",
    }
    for variable in places:
        monkeypatch.delenv(variable, raising=False)
    for variable, below in places.items():
        monkeypatch.setenv(variable, str(Path.cwd() / variable))
        snapshot = put_in_cache(Path.cwd() / variable / below, "me/tiny", source)
        assert huggingface_hub.try_to_load_from_cache(
            "me/tiny", "config.json", snapshot.parents[2]
        ) == str(snapshot / "config.json")
        assert show("me/tiny")["path"] == str(snapshot)


def test_hub_names_have_revisions_yield_to_paths_and_stay_pinned_in_a_run(monkeypatch):
    cache = Path.cwd() / "cache"
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    source = save_model(Path("source"), "llama2")
    first = put_in_cache(cache, "me/tiny", source)
    tagged = put_in_cache(cache, "me/tiny", source, "a" * 40, "v2")
    assert show("me/tiny@v2")["path"] == show(f"me/tiny@{'a' * 40}")["path"] == str(tagged)
    assert "hf download me/tiny --revision v3" in refusal("ckpt", "show", "me/tiny@v3")
    assert "hf download me/other" in refusal("--run.init_from=me/other")
    assert "hf download me/other" in refusal("--data.tokenizer=me/other")
    assert len(json_from("eval", "me/tiny", "--all", "--data.eval=text.txt")) == 1
    assert "hf download" not in refusal("ckpt", "show", "source/typo")
    trainer("data", "tokenize", "text.txt", "--tokenizer=me/tiny", "--out=tokens")

    Path("jobs").mkdir()
    Path("jobs/tune.toml").write_text('run.init_from = "me/tiny"\n')
    train("jobs/tune.toml")
    assert recorded()["run"]["init_from"] == recorded()["data"]["tokenizer"] == str(first)
    put_in_cache(cache, "me/tiny", source, "b" * 40)
    train("jobs/tune.toml", steps=3)
    shutil.rmtree(cache)
    train("jobs/tune.toml", steps=4)
    assert [event["step"] for event in events("run", "restore")] == [2, 3]

    put_in_cache(cache, "me/tiny", source)
    local = shutil.copytree(source, Path.cwd() / "jobs/me/tiny")
    train("jobs/tune.toml", run="local")
    assert recorded("local")["run"]["init_from"] == str(local)


def test_a_run_that_has_moved_away_from_its_source_uses_its_own_tokenizer():
    source = save_model(Path("source"), "mistral")
    train("--run.init_from=source")
    assert recorded()["data"]["sequence_length"] == 96
    text, loss = generate("run")["text"], events("run", "eval")[-1]["loss"]
    shutil.rmtree(source)
    Path("run").rename("moved")
    assert generate("moved/checkpoints/2")["text"] == text
    evaluation = json_from("eval", "moved", "--precision.dtype=fp32")
    assert evaluation["loss"] == pytest.approx(loss)
    train("--run.init_from=moved", run="next")
    assert recorded("next")["data"]["tokenizer"] == str(Path.cwd() / "moved/tokenizer")
    trainer("moved/config.toml", "--run.steps=3")
    assert events("moved", "restore")[0]["step"] == 2


def test_what_cannot_work_is_refused_or_warned_of():
    source = save_model(Path("source"), "llama3")
    convert = ["ckpt", "convert", source, "out"]
    assert "--to=hf" in refusal("--ckpt=hf")
    assert "--layout" in refusal(*convert, "--to=hf", "--layout=trainer")
    for name in ("hf", "orbax"):
        assert "model.heads" in refusal(*convert, f"--to={name}", "--model.heads=2")
    assert "no effect" in refusal(*convert, "--to=orbax", "--data.tokenizer=bytes")
    scaled = [*convert[:3], "scaled", "--to=orbax", "--layout=maxtext"]
    assert "original_max_positions is 64, where MaxText always takes 8192" in refusal(*scaled)
    trainer(*scaled, "--checkpoint.maxtext.check_scaling=false")
    for family, option in [("qwen3", "qk_norm"), ("mistral", "sliding")]:
        convert[2] = save_model(Path(family), family)
        assert f"model.{option}" in refusal(*convert, "--to=orbax", "--layout=maxtext")
        assert f"model.{option}" in refusal(*convert, "--to=mdl", "--layout=modelzoo")
    assert not Path("out").exists()

    (source / "tokenizer.json").unlink()
    message = refusal("check", "--run.init_from=source", "--optimizer.lr=1e-4")
    assert f"has {VOCABULARY} tokens and comes with no tokenizer" in message
