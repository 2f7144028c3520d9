"""Small random models of each family, with a tokenizer, as `transformers` saves them."""

import copy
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
WINDOW = GROUPED | {"sliding_window": 7, "num_hidden_layers": 4}
GEMMA = WINDOW | {"head_dim": 12, "query_pre_attn_scalar": 20}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 50.0,
    "factor": 4.0,
    "original_max_position_embeddings": 24,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.3, 1.1],
    "long_factor": [1.5, 3.0, 6.0],
}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.5,
}
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
GATED_DELTA = (
    {"num_hidden_layers": 3, "layer_types": [LINEAR, FULL, LINEAR], "head_dim": 16}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 12}
)
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3}
MIXTURES = {
    "mixtral": ("mixtral", WINDOW | {"num_hidden_layers": 2, "num_local_experts": 5}),
    "qwen3-moe": (
        "qwen3_moe",
        WINDOW
        | EXPERTS
        | {"moe_intermediate_size": 24, "norm_topk_prob": True, "head_dim": 16}
        | {"mlp_only_layers": [0, 2], "use_sliding_window": True},
    ),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        GATED_DELTA
        | EXPERTS
        | {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 24},
    ),
    "gpt-oss": (
        "gpt_oss",
        WINDOW
        | {"num_hidden_layers": 2, "num_local_experts": 6, "num_experts_per_tok": 2, "head_dim": 16}
        | {"intermediate_size": 64, "rope_parameters": YARN | {"truncate": False}},
    ),
    "olmoe": ("olmoe", GROUPED | EXPERTS),
}
LATENT = (
    {"num_hidden_layers": 3, "num_key_value_heads": 4, "intermediate_size": 40, "kv_lora_rank": 12}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 12, "v_head_dim": 10, "rms_norm_eps": 0.01}
    | {"n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 16}
    | {"first_k_dense_replace": 1}
)
# `transformers` has no balancing loss for these.
DEEPSEEK = {
    "deepseek-v3": (
        "deepseek_v3",
        LATENT
        | {"q_lora_rank": 20, "n_group": 4, "topk_group": 2}
        | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    ),
    "moonlight": (
        "deepseek_v3",
        LATENT
        | {"q_lora_rank": None, "n_group": 1, "topk_group": 1, "n_shared_experts": 2}
        | {"rope_interleave": False, "norm_topk_prob": False, "routed_scaling_factor": 1.5},
    ),
}
# Their windows and original lengths are shorter than the tests' sequences.
LATER_FAMILIES = {
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 4.0}),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | {"sliding_window_pattern": 3, "rope_theta": 300.0, "rope_local_base_freq": 40.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    ),
    "phi3": ("phi3", WINDOW),
    "phi4-mini": (
        "phi3",
        GROUPED
        | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 24}
        | {"tie_word_embeddings": True},
    ),
    "olmo2": ("olmo2", GROUPED),
    "olmo3": ("olmo3", WINDOW | {"rope_parameters": YARN | {"attention_factor": 1.3}}),
    "smollm3": ("smollm3", WINDOW | {"no_rope_layers": [1, 0, 1, 1], "use_sliding_window": True}),
    "granite": ("granite", GROUPED | MULTIPLIERS),
    "granite4": (
        "granitemoehybrid",
        GROUPED
        | MULTIPLIERS
        | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "mamba_n_heads": 4}
        | {"shared_intermediate_size": 48, "position_embedding_type": "rope"},
    ),
    "mistral-windowed": ("mistral", WINDOW),
    "ministral": (
        "ministral",
        WINDOW | {"head_dim": 12, "layer_types": [FULL, SLIDING, SLIDING, SLIDING]},
    ),
    "ministral3": (
        "ministral3",
        GROUPED
        | {"head_dim": 16}
        | {
            "rope_parameters": YARN
            | {"mscale": 1.0, "mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.5}
        },
    ),
    "qwen2-windowed": ("qwen2", WINDOW | {"use_sliding_window": True, "max_window_layers": 2}),
    "qwen3-yarn": (
        "qwen3",
        GROUPED
        | {
            "head_dim": 16,
            "rope_parameters": YARN | {"beta_fast": 2.0, "beta_slow": 0.5, "truncate": False},
        },
    ),
    "qwen3.5": ("qwen3_5_text", GROUPED | GATED_DELTA),
    **MIXTURES,
    **DEEPSEEK,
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


def config_of(family, **changes):
    model_type, fields = (FAMILIES | LATER_FAMILIES)[family]
    # A padding token's embedding would get no gradient there.
    unpadded = {"pad_token_id": None} if family in LATER_FAMILIES else {}
    settings = copy.deepcopy(COMMON | unpadded | fields | changes)
    return transformers.AutoConfig.for_model(model_type, **settings)


def save_random(model, folder, dtype=torch.float32, shard_size="1GB"):
    """Norms and biases are random too, so that no mix-up of two goes unseen."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        # Some families add 1 to the weight of a norm, which then begins at 0.
        is_gain = parameter.dim() == 1 and name.endswith("weight") and parameter.any()
        # A slow decay lets a gated delta layer remember across its chunks.
        mean = -3.0 if name.endswith("A_log") else float(is_gain)
        parameter.data.normal_(mean, 0.25, generator=generator)
        if name.endswith("gate_up_proj_bias"):  # So that gpt-oss clamps some values.
            parameter.data.mul_(16)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.25, generator=generator)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    make_tokenizer().save_pretrained(folder)
    return folder


def save_model(folder, family, dtype=torch.float32, shard_size="1GB", **changes):
    model = transformers.AutoModelForCausalLM.from_config(config_of(family, **changes))
    return save_random(model, folder, dtype, shard_size)


def rewrite_as_version_4(folder):
    """Its config.json gets the names that the fields had in `transformers` 4."""
    config = json.loads((folder / "config.json").read_text())
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    if rotary := config.pop("rope_parameters", None):
        config["rope_theta"] = rotary.pop("rope_theta")
        config["rope_scaling"] = None if rotary["rope_type"] == "default" else rotary
    (folder / "config.json").write_text(json.dumps(config))
