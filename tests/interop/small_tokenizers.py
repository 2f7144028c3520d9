"""Seeded text, small tokenizers of each family trained on it, and the way to ask ours."""

import functools
import io
import json
import random

from program import BUILD, execute
from sentencepiece import SentencePieceTrainer
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers.utils import sentencepiece_model_pb2_new as sentencepiece_model_pb2

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
NEMO_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_PATTERN = NEMO_PATTERN.replace(r"{M}]+|", r"{M}]+" + CONTRACTION + "|").replace(
    r"{M}]*|\p{N}", r"{M}]*" + CONTRACTION + r"|\p{N}{1,3}"
)
QWEN3_5_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK3_PATTERNS = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
CHATML_MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
LLAMA3_MARKERS = [
    f"<|{name}|>"
    for name in ("begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eot_id")
]
WORDS = (
    "thou art the a of and my lord king crown night sweet o'er 'tis we'll I'd shall not speak "
    "what love is death to thee good sir hath done in heaven's name"
)
FRAGMENTS = [
    *WORDS.split(),
    *("I'LL", "they'RE", "'ſ", "'", "''s", "12345", "7", "3.14", "²½", "٣٤٥", "Ⅷ", "CamelCase"),
    *("naïve", "e\u0301", "a\u0323\u0307", "q\u0307\u0323", "\u212b", "\u0958", "\u0338", "ǅ"),
    *("Привет", "κόσμε", "שָׁלוֹם", "مرحبا", "नमस्ते", "สวัสดี", "你好世界", "。", "，", "こんにちは"),
    *("か\u3099", "한국어", "\u1112", "\u1161", "\u11ab", "\uf900", "\u037e", "\u2000"),
    *("😀", "👩\u200d👩\u200d👧", "🇯🇵", "❤\ufe0f", "𝔘", "\U0010fffd", "\ufffd", "▁", "▁▁", "Ġ"),
    *("def f(x):", "return x**2", "{}", "();", "->", "//", "<", ">", "<|", "|>", "_", "#", "..."),
    *(" ", " ", " ", " ", " ", "  ", "    ", "\n", "\n", "\n\n", "\t", "\r\n", "\r", " \n ", ", "),
    *("\xa0", "\x85", "\x0b", "\x0c", "\x1c", "\u180e", "\u200b", "\u2028", "\u3000", "\ufeff"),
    *("\x00", "\x7f", "\xad", "\u088f", "\u07fd"),
]


def verse(seed, speeches):
    """In the shape of a play."""
    pick = random.Random(seed)

    def line():
        words = " ".join(pick.choices(WORDS.split(), k=pick.randint(3, 9)))
        return words.capitalize() + pick.choice([",", ".", ":", ";", "!", "?", "--", ""]) + "\n"

    return "\n".join(
        pick.choice(["ROMEO", "First Citizen", "KING HENRY VI"])
        + ":\n"
        + "".join(line() for _ in range(pick.randint(1, 4)))
        for _ in range(speeches)
    )


def mixed(seed, count, markers=()):
    pick = random.Random(seed)
    fragments = [*FRAGMENTS, *markers, *markers]
    return ["".join(pick.choices(fragments, k=pick.randint(0, 30))) for _ in range(count)]


def train(tokenizer, **settings):
    trainer = trainers.BpeTrainer(vocab_size=1200, show_progress=False, **settings)
    tokenizer.train_from_iterator([*verse(0, 60).split("\n\n"), *mixed(0, 400)], trainer)
    return tokenizer


def opening_with(tokenizer, token):
    return processors.TemplateProcessing(
        single=f"{token} $A", special_tokens=[(token, tokenizer.token_to_id(token))]
    )


def byte_level(markers, *stages, normalizer=None, add_prefix_space=False, **model):
    tokenizer = Tokenizer(models.BPE(**model))
    if normalizer:
        tokenizer.normalizer = normalizer
    use_regex = not any(isinstance(stage, pre.Split) for stage in stages)
    last = pre.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    tokenizer.pre_tokenizer = pre.Sequence([*stages, last]) if stages else last
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())
    tokenizer.add_special_tokens(markers)
    return tokenizer


def split(pattern):
    return pre.Split(Regex(pattern), "isolated")


def llama3():
    description = json.loads(byte_level([], split(LLAMA3_PATTERN), ignore_merges=True).to_str())
    # The last tokens are then reached only by looking up a whole piece.
    del description["model"]["merges"][-300:]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_special_tokens(LLAMA3_MARKERS)
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), opening_with(tokenizer, LLAMA3_MARKERS[0])]
    )
    return tokenizer


def by_characters(metaspace=None, fallback=range(256), unk_token="<unk>", fuse_unk=True):
    """Its alphabet is too small for the text, and some of its tokens span several words."""
    tokenizer = Tokenizer(models.BPE())
    if metaspace:
        tokenizer.pre_tokenizer = pre.Metaspace(**metaspace)
    else:
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    markers = ["<unk>", "<s>", "</s>"]
    train(tokenizer, limit_alphabet=90, max_token_length=10, special_tokens=markers)
    description = json.loads(tokenizer.to_str())
    model = description["model"]
    for byte in fallback:
        model["vocab"][f"<0x{byte:02X}>"] = len(model["vocab"])
    model.update(byte_fallback=bool(fallback), unk_token=unk_token, fuse_unk=fuse_unk)
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.post_processor = opening_with(tokenizer, "<s>")
    return tokenizer


def changed(tokenizer, **parts):
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


@functools.cache
def sentencepiece_model(model_type="unigram", byte_fallback=False):
    """The bytes of a tokenizer.model, with SentencePiece's usual normalization."""
    file = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([*verse(0, 60).split("\n"), *mixed(0, 150), *["00 0000 ...."] * 9]),
        model_writer=file,
        model_type=model_type,
        vocab_size=700 if byte_fallback else 450,
        hard_vocab_limit=False,
        byte_fallback=byte_fallback,
        character_coverage=0.98,
        control_symbols=["[INST]"],
        user_defined_symbols=["<sep>"],
        num_threads=1,
        minloglevel=2,
    )
    return file.getvalue()


def precompiled():
    model = sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_model())
    return normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)


def unigram(steps, stages, byte_fallback=False):
    model = sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_model("unigram", True))
    vocabulary = [(piece.piece, piece.score) for piece in model.pieces]
    tokenizer = Tokenizer(models.Unigram(vocabulary, 0, byte_fallback))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<mask>"])
    return changed(
        tokenizer, normalizer=normalizers.Sequence(steps), pre_tokenizer=pre.Sequence(stages)
    )


def falcon():
    stages = [
        pre.Punctuation("contiguous"),
        pre.ByteLevel(add_prefix_space=False),
        pre.Digits(),
        split("[0-9][0-9][0-9]"),
    ]
    return changed(byte_level(["</s>"]), pre_tokenizer=pre.Sequence(stages))


FAMILIES = {
    "gpt2": lambda: byte_level(CHATML_MARKERS[:1]),
    "smollm2": lambda: byte_level(CHATML_MARKERS, pre.Digits(individual_digits=True)),
    "llama3": llama3,
    "qwen2": lambda: byte_level(
        CHATML_MARKERS, split(LLAMA3_PATTERN.replace("{1,3}", "")), normalizer=normalizers.NFC()
    ),
    "llama2": by_characters,
    "mistral": lambda: by_characters({"prepend_scheme": "first", "split": False}),
    "nemo": lambda: byte_level(["</s>"], split(NEMO_PATTERN)),
    "prefixed": lambda: byte_level(["</s>"], add_prefix_space=True),
    "numbers": lambda: byte_level(["</s>"], pre.Digits(), add_prefix_space=True),
    "pieces prefixed": lambda: byte_level(["</s>"], split(LLAMA3_PATTERN), add_prefix_space=True),
    "own pattern": lambda: byte_level(["</s>"], split(r"\p{N}{2}|\s+$|x*"), split(r" ?\S+ ?")),
    "split at spaces": lambda: by_characters({"prepend_scheme": "always", "split": True}),
    "never prefixed": lambda: by_characters({"prepend_scheme": "never", "split": False}),
    "some bytes": lambda: by_characters(fallback=range(0xE0)),
    "unknown unfused": lambda: by_characters(fallback=(), fuse_unk=False),
    "unknown dropped": lambda: by_characters(fallback=(), unk_token=None),
    "o200k": lambda: byte_level(["</s>"], pre.Split(Regex(O200K_PATTERN), "removed", invert=True)),
    "qwen3.5": lambda: byte_level(["</s>"], split(QWEN3_5_PATTERN), normalizer=normalizers.NFC()),
    "deepseek3": lambda: byte_level(["</s>"], *map(split, DEEPSEEK3_PATTERNS)),
    "falcon": falcon,
    "gemma": lambda: changed(
        by_characters(),
        normalizer=normalizers.Replace(" ", "▁"),
        pre_tokenizer=pre.Split(" ", "merged_with_previous"),
    ),
    "t5": lambda: unigram([precompiled()], [pre.WhitespaceSplit(), pre.Metaspace()]),
    "converted unigram": lambda: unigram(
        [precompiled(), normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")],
        [pre.Metaspace()],
    ),
    "albert": lambda: unigram(
        [
            normalizers.Replace("''", '"'),
            normalizers.NFKD(),
            normalizers.Lowercase(),
            precompiled(),
            normalizers.Replace(Regex(" {2,}"), " "),
        ],
        [pre.Metaspace()],
    ),
    "unigram of whole texts": lambda: unigram(
        [normalizers.Replace(Regex(r"(?<!\n)^"), "▁"), normalizers.Replace(Regex(" "), "▁")],
        [],
        byte_fallback=True,
    ),
}


@functools.cache
def description_of(family):
    return FAMILIES[family]().to_str()


def small_tokenizer(family):
    return Tokenizer.from_str(description_of(family))


def save(tokenizer, folder, **settings):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def ask_all(jobs):
    """The results of tokenizer_driver.cpp. A refusal is a string."""
    done = execute(BUILD / "tests/bin/tokenizer_driver", input=json.dumps(jobs, default=str))
    return json.loads(done.stdout)


def ask(tokenizer, options=None, **job):
    (result,) = ask_all([{"options": {"tokenizer": tokenizer, **(options or {})}, **job}])
    assert not isinstance(result, str), result
    return result
