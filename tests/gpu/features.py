"""Trains with each feature on the GPU, and checks it against the reference backend on the host."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from program import BUILD, DEADLINE_SECONDS, Options, trainer
from runs import JOB, MODELS, CheckError, Run, backend_options, forbid_fallbacks, judge, parser_for

STEPS = 12
TOLERANCES = {"fp32": 1e-4, "bf16": 1e-3}
REFERENCE: Options = {"backend": "reference", "precision.dtype": "fp32"}
FEATURE_JOB: Options = (
    JOB
    | MODELS["llama"]
    | {"data.sequence_length": 128, "run.steps": STEPS, "scheduler.steps": STEPS, "run.threads": 1}
)
OPTIMIZERS = [
    "adadelta",
    "adafactor",
    "adagrad",
    "adam",
    "adam_pax",
    "adamax",
    "asgd",
    "lamb",
    "lion",
    "muon",
    "nadam",
    "radam",
    "rmsprop",
    "rprop",
    "sgd",
]
CHANGING_MASKS = {"transform.sparsity.sparsity": 0.5, "transform.sparsity.update.freq": 4}
FEATURES: dict[str, Options] = {
    "qk_norm": {"model.qk_norm": "true", "model.bias": "qkv"},
    "mup": {"model.mup.base_width": 64, "model.mup.base_mlp_width": 256},
    "packing": {"data.packing": "true", "model.dropout": 0},
    "recompute_cheap": {"model.recompute": "cheap"},
    "recompute_layer": {"model.recompute": "layer"},
    "rampup": {"data.rampup.start": 4, "data.rampup.increment": 2, "data.rampup.rows": 30},
    "clip_value": {"optimizer.clip_value": 0.001, "optimizer.skip_unused": "true"},
    "bf16_moment": {"optimizer.first_moment_dtype": "bf16", "optimizer.amsgrad": "true"},
    "rollback": {"run.on_divergence": "rollback", "checkpoint.every": 3},
    "emergency": {"checkpoint.name": "emergency", "checkpoint.local_every": 2},
    "lora": {
        "transform.lora.alpha": 32,
        "transform.lora.dropout": 0.1,
        "transform.lora.targets": "*",
    },
    "frozen_bf16": {"transform.lora.alpha": 32, "precision.frozen_dtype": "bf16"},
    "static": {"transform.sparsity.sparsity": 0.5},
    "gmp": CHANGING_MASKS
    | {"transform.sparsity.algorithm": "gmp", "transform.sparsity.sparsity": "[0.2,0.4,0.6]"},
    "set": CHANGING_MASKS | {"transform.sparsity.algorithm": "set"},
    "rigl": CHANGING_MASKS | {"transform.sparsity.algorithm": "rigl"},
    "compression": {
        "transform.compression.format": "mx8-e4m3",
        "transform.compression.filter": "*_proj.weight",
    },
    "selective_grad": {"transform.selective_grad.init_method": "outlier"},
    "norms": {"log.norms": "true", "log.every": 2},
    "profile": {"profile.first": 3, "profile.steps": 1},
    "debug": {"debug.first": 3, "debug.activations": "true", "debug.statistics": "true"},
    **{name: {"optimizer.name": name, "optimizer.lr": 3e-4} for name in OPTIMIZERS},
}


def output_of(*arguments: object, seconds: int = DEADLINE_SECONDS) -> str:
    result = trainer(*arguments, errors="replace", seconds=seconds)
    forbid_fallbacks(f"trainer {arguments[0]}", result.stderr)
    return result.stdout


def check_training(feature: Options, backend: Options, folder: Path) -> str:
    job = FEATURE_JOB | feature
    reference = Run(folder / "reference")
    reference.start(job | REFERENCE)
    findings = []
    for dtype, tolerance in TOLERANCES.items():
        # In two halves, so that the feature's state leaves the GPU and comes back.
        for steps in (STEPS // 2, STEPS):
            Run(folder / dtype).start(
                job | backend | {"precision.dtype": dtype, "run.steps": steps}
            )
        error = Run(folder / dtype).compare_losses(reference, tolerance)
        findings.append(f"{error:.1e} in {dtype}")
    return f"the losses are within {' and '.join(findings)}"


def check_generation(backend: Options, folder: Path) -> str:
    text = folder / "squares.txt"
    text.write_text("".join(f"The square of {n} is {n * n}.\n" for n in range(2000)))
    job = FEATURE_JOB | backend | {"run.steps": 300, "scheduler.steps": 300, "data.train": text}
    Run(folder / "run").start(job)
    backend = {key: value for key, value in backend.items() if key.startswith("backend")}

    def generate(options: Options) -> list[int]:
        # More tokens than a row has, so that the cache is filled anew too.
        printed = output_of(
            "generate", folder / "run", "--json", "--tokens=150", "--prompt=The squ", options
        )
        return list(json.loads(printed)["ids"])

    expected = generate(REFERENCE)
    if (ids := generate(backend | {"precision.dtype": "fp32"})) != expected:
        raise CheckError(f"it sampled {ids}, and the reference {expected}")
    if (ids := generate(backend | {"precision.dtype": "bf16"}))[:3] != expected[:3]:
        raise CheckError(f"in bf16 it began with {ids[:3]}, and the reference {expected[:3]}")
    return f"the {len(expected)} sampled tokens are the reference's"


def check_kit(_backend: Options, _folder: Path) -> str:
    plugin = BUILD / "lib/trainer/plugins/cuda.so"
    return output_of("plugins", "test", plugin, seconds=4 * DEADLINE_SECONDS).splitlines()[-1]


CASES: dict[str, Callable[[Options, Path], str]] = {
    "kit": check_kit,
    "generate": check_generation,
    **{name: partial(check_training, feature) for name, feature in FEATURES.items()},
}


def main() -> None:
    parser = parser_for("features", __doc__, at_once=8)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_intermixed_args()
    if unknown := [case for case in arguments.cases if case not in CASES]:
        parser.error(f"no case is called {unknown[0]}; there are: {', '.join(CASES)}")
    backend = backend_options(arguments)

    def check(case: str, folder: Path) -> str:
        return CASES[case](backend, folder)

    judge("features", arguments.cases or CASES, check, arguments.at_once)


if __name__ == "__main__":
    main()
