"""Trains a byte-level BPE in `tokenizers`, with the settings of `trainer data train-tokenizer`."""

from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers


def train_there(pre_tokenizer: Any, texts: list[str], vocab_size: int) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
