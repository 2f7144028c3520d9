"""Times a training step of a `transformers` model, with fused AdamW."""

import argparse
import statistics
import time
from pathlib import Path

import torch
import transformers
from presets import WARM_UP_STEPS
from pytorch_peer import make_optimizer, train_step


class Loss(torch.nn.Module):
    def __init__(self, folder: Path, experts: str | None) -> None:
        super().__init__()
        config = transformers.AutoConfig.from_pretrained(folder)
        # PyTorch's fused attention would leave the soft cap out, and so train another model.
        is_capped = getattr(config, "attn_logit_softcapping", None) is not None
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager" if is_capped else "sdpa",
            experts_implementation=experts,
        ).train()
        # Qwen3.5's loops over chunks unroll into a graph that takes many minutes to compile.
        for module in self.model.modules():
            if hasattr(module, "chunk_gated_delta_rule"):
                rule = module.chunk_gated_delta_rule
                module.chunk_gated_delta_rule = torch.compiler.disable(rule)

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self.model(tokens, labels=targets, use_cache=False).loss
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--batch", type=int, nargs=2, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--experts", help="their implementation in transformers")
    arguments = parser.parse_args()
    model = Loss(arguments.model, arguments.experts)
    if arguments.compile:
        model.compile()
    optimizer = make_optimizer(model)
    seconds = []
    for _ in range(WARM_UP_STEPS + arguments.steps):
        batch = torch.randint(model.model.config.vocab_size, (2, *arguments.batch))
        start = time.perf_counter()
        train_step(model, [optimizer], batch, arguments.bf16)
        seconds.append(time.perf_counter() - start)
    print(f"median {batch[0].numel() / statistics.median(seconds[WARM_UP_STEPS:]):.1f} tok/s")


if __name__ == "__main__":
    main()
