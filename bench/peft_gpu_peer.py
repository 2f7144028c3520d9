"""Times LoRA with transformers and peft on a GPU, with all weights in bf16, which is fastest."""

import peft
import torch
import transformers
from presets import LORA_SHAPES, Qwen3, miniature
from pytorch_gpu_peer import parse_arguments, print_speed


def make_model(shape: Qwen3, mode: str) -> torch.nn.Module:
    config = transformers.Qwen3Config(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_dim,
        intermediate_size=shape.mlp_width,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.is_tied,
    )
    base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    lora = peft.LoraConfig(r=shape.rank, lora_alpha=2 * shape.rank, target_modules="all-linear")
    model = peft.get_peft_model(base, lora, autocast_adapter_dtype=False)
    if mode != "eager":
        # The layers share one compilation. The whole model's would take minutes.
        for layer in base.model.layers:
            layer.compile(mode=mode)
        base.loss_function = torch.compile(base.loss_function, mode=mode)
    return model.train()


def main() -> None:
    arguments = parse_arguments(__doc__, LORA_SHAPES)
    device, shape = arguments.device, LORA_SHAPES[arguments.shape]
    shape = miniature(shape) if device == "cpu" else shape
    with torch.device(device):
        model = make_model(shape, arguments.mode)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    tokens = shape.micro_batches * shape.rows * shape.tokens

    def step() -> None:
        batch = torch.randint(shape.vocabulary, (tokens,), device=device)
        for ids in batch.view(shape.micro_batches, -1, shape.document_tokens):
            (model(ids, labels=ids, use_cache=False).loss / shape.micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    print_speed(step, tokens, 1, device)


if __name__ == "__main__":
    main()
