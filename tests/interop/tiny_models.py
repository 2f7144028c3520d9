"""Small random models of each family, with a tokenizer, as `transformers` saves them."""

import json

import tokenizers
import torch
import transformers

TEXT = 4 * (
    "The ferry left the harbour at 6:45, before the bakers had opened their shutters. On deck, a "
    "woman counted crates of lemons and wrote each number in a small green book.\n\n"
    '"Will it rain?" asked the boy beside her. She looked at the sky, then at the water, and said '
    "that it wouldn't matter to the lemons. By noon they could see the lighthouse, the white "
    "houses of the island, and the long road that climbed between the olive trees.\n"
)
VOCABULARY = 330
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 96,
    "bos_token_id": 1,
    "eos_token_id": 0,
}
GROUPED = {"intermediate_size": 40, "num_key_value_heads": 2}
LLAMA3_ROTARY = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "gpt2": ("gpt2", {"n_inner": 40}),
    "gpt2-untied": ("gpt2", {"tie_word_embeddings": False, "activation_function": "gelu"}),
    "llama2": ("llama", {"intermediate_size": 40, "rms_norm_eps": 0.01}),
    "llama3": ("llama", GROUPED | {"rope_parameters": LLAMA3_ROTARY, "tie_word_embeddings": True}),
    "llama-biased": (
        "llama",
        GROUPED
        | {"attention_bias": True, "mlp_bias": True, "hidden_act": "relu"}
        | {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}},
    ),
    "mistral": ("mistral", GROUPED | {"sliding_window": 64, "head_dim": 12}),
    "mistral-unwindowed": ("mistral", GROUPED | {"sliding_window": None}),
    "qwen2": (
        "qwen2",
        GROUPED | {"use_sliding_window": True, "sliding_window": 64, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", GROUPED | {"head_dim": 16, "tie_word_embeddings": True}),
}


def make_tokenizer():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer.train_from_iterator([TEXT], VOCABULARY - 6, 1, False, special)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tokenizer.to_str()),
        eos_token=special[0],
        chat_template=TEMPLATE,
    )


def save_model(folder, family, dtype=torch.float32, shard_size="1GB", **changes):
    """Norms and biases are random too, so that no mix-up of two goes unseen."""
    model_type, fields = FAMILIES[family]
    config = transformers.AutoConfig.for_model(model_type, **(COMMON | fields | changes))
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        parameter.data.normal_(float(is_gain), 0.25, generator=generator)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    make_tokenizer().save_pretrained(folder)
    return folder


def rewrite_as_version_4(folder):
    """Its config.json gets the names that the fields had in `transformers` 4."""
    config = json.loads((folder / "config.json").read_text())
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    if rotary := config.pop("rope_parameters", None):
        config["rope_theta"] = rotary.pop("rope_theta")
        config["rope_scaling"] = None if rotary["rope_type"] == "default" else rotary
    (folder / "config.json").write_text(json.dumps(config))
