"""Compares the memory plan with the peak of large models' steps and a save, on random weights."""

import argparse

from program import Options
from run import describe_machine, print_heading, print_row, train


def llama(layers: int, width: int, mlp_width: int, is_tied: bool) -> Options:
    sizes = {"layers": layers, "width": width, "mlp_width": mlp_width, "tie_embeddings": is_tied}
    sizes |= {"heads": 32, "kv_heads": 8, "vocab_size": 128256}
    return {"model.arch": "llama"} | {f"model.{key}": value for key, value in sizes.items()}


JOBS: dict[str, Options] = {
    "8b-qlora": llama(32, 4096, 14336, is_tied=False)
    | {"transform.lora.rank": 16, "precision.frozen_dtype": "nf4"}
    | {"model.recompute": "layer", "data.sequence_length": 2048},
    "1b-full": llama(16, 2048, 8192, is_tied=True)
    | {"optimizer.state_dtype": "int8", "precision.master_dtype": "bf16"}
    | {"data.sequence_length": 256},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench peaks", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    print(describe_machine())
    print_heading(
        "Job",
        "Planned GB",
        "Peak GB",
        "Error",
        "Bytes a parameter",
        "Without activations",
        "Tokens/s",
    )
    for name in arguments.jobs:
        # The second step runs while the first one's checkpoint is written.
        common = {"backend": "cpu", "data.train": "synthetic", "data.batch_size": 1}
        found, usage = train(JOBS[name] | common | {"run.steps": 2, "checkpoint.every": 1})
        plan, peak = found["memory_plan"][-1], usage.peak_bytes
        parameters = found["start"][0]["parameters"]
        print_row(
            name,
            f"{plan['planned_bytes'] / 1e9:.2f}",
            f"{peak / 1e9:.2f}",
            f"{plan['planned_bytes'] / peak - 1:+.1%}",
            f"{peak / parameters:.2f}",
            f"{(peak - plan['activations_bytes']) / parameters:.2f}",
            f"{found['step'][-1]['tokens_per_second']:.0f}",
        )


if __name__ == "__main__":
    main()
