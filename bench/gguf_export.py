"""Times `trainer ckpt convert --to=gguf` beside llama-quantize, which is given a GGUF to start."""

import argparse

from huggingface_hub import snapshot_download
from program import PROGRAM, REPOSITORY
from run import describe_machine, positive, print_heading, print_row, run, scratch

QUANTIZE = REPOSITORY / ".env/cpu/bin/llama-quantize"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench gguf_export", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=positive, default=3)
    arguments = parser.parse_args()
    model = snapshot_download(arguments.model, allow_patterns=["*.json", "model*.safetensors"])
    print(describe_machine())
    print_heading("Type", "Seconds", "`llama-quantize`", "Times as fast")
    with scratch() as folder:
        export = (PROGRAM, "ckpt", "convert", model)
        whole, out = folder / "whole.gguf", folder / "out.gguf"
        run(*export, whole, "--to=gguf", "--dtype=bf16")
        for kind in ("f16", "q8_0", "q4_k_m"):
            ours, theirs = [], []
            for _ in range(arguments.rounds):
                ours.append(run(*export, out, "--to=gguf", f"--dtype={kind}").seconds)
                out.unlink()
                theirs.append(run(QUANTIZE, whole, out, kind).seconds)
                out.unlink()
            mine, its = min(ours), min(theirs)
            print_row(f"`{kind}`", f"{mine:.2f}", f"{its:.2f}", f"{its / mine:.2f}")


if __name__ == "__main__":
    main()
