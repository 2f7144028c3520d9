"""Times the training step of pytorch_peer.py on a GPU, in bf16."""

import argparse
import dataclasses
import statistics
import time

import torch
from presets import GPU_SHAPES, Preset
from pytorch_peer import Decoder, make_optimizer, train_step

STEPS_IN_A_SAMPLE = 5
WARM_UP_SAMPLES = 2


def padded(preset: Preset) -> Preset:
    """Products with an unaligned vocabulary are several times slower."""
    return dataclasses.replace(preset, vocabulary=-(-preset.vocabulary // 64) * 64)


def median_step_seconds(preset: Preset, mode: str, samples: int, device: str) -> float:
    with torch.device(device):
        model = Decoder(preset)
    optimizer = make_optimizer(model)
    forward = model if mode == "eager" else torch.compile(model, mode=mode)
    module = torch.get_device_module(device)
    seconds = []
    for sample in range(WARM_UP_SAMPLES + samples):
        if sample == WARM_UP_SAMPLES and device == "cuda":
            torch.cuda.reset_peak_memory_stats()  # What compiling took does not count.
        start = time.perf_counter()
        for _ in range(STEPS_IN_A_SAMPLE):
            batch = torch.randint(preset.vocabulary, (2, preset.rows, preset.tokens), device=device)
            train_step(forward, optimizer, batch, bf16=True)
        module.synchronize()
        seconds.append((time.perf_counter() - start) / STEPS_IN_A_SAMPLE)
    return statistics.median(seconds[WARM_UP_SAMPLES:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=GPU_SHAPES)
    parser.add_argument("mode", nargs="?", default="eager", help="or a mode of torch.compile")
    parser.add_argument("--samples", type=int, default=9)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is to test")
    arguments = parser.parse_args()
    preset = padded(GPU_SHAPES[arguments.shape])
    seconds = median_step_seconds(preset, arguments.mode, arguments.samples, arguments.device)
    reserved = torch.cuda.max_memory_reserved() if arguments.device == "cuda" else 0
    print(f"{preset.rows * preset.tokens / seconds:.0f} tok/s reserved {reserved / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
