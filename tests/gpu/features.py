"""Trains with each feature on the GPU, and checks it against the reference backend on the host."""

import json
import re
from functools import partial
from pathlib import Path

from program import BUILD, Options, trainer
from runs import Case, CheckError, Run, Setup, forbid_fallbacks

STEPS = 12
TOLERANCES = {"fp32": 1e-4, "bf16": 1e-3}
REFERENCE: Options = {"backend": "reference", "precision.dtype": "fp32"}
FEATURE_JOB: Options = {"data.sequence_length": 128, "run.steps": STEPS, "scheduler.steps": STEPS}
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
# The last two have no dropout, which would keep their windows off FlashAttention.
FAMILY_FEATURES: dict[str, Options] = {
    "soft_caps": {"model.score_softcap": 2, "model.logit_softcap": 5, "model.sliding_window": 24}
    | {"model.norm_placement": "both", "model.norm_plus_one": "true", "model.qk_norm": "true"},
    "gated_delta": {"model.layer_types": "[linear_attention,full_attention]"}
    | {"model.attention_gate": "true", "model.rope_dim": 8, "data.packing": "true"},
    "windows": {"model.sliding_window": 24, "model.dropout": 0, "data.packing": "true"}
    | {"model.norm_placement": "after", "model.qk_norm": "all_heads", "model.residual_scale": 0.5}
    | {"model.rope_layers": "[true,false]", "model.rope_scaling.type": "yarn"}
    | {"model.rope_scaling.factor": 4, "model.rope_scaling.original_max_positions": 32},
    "sinks": {"model.attention_sinks": "true", "model.sliding_window": 24, "model.dropout": 0}
    | {"model.layer_types": "[sliding_attention,full_attention]", "model.head_dim": 256}
    | {"model.rope_sliding_theta": 100, "model.embedding_scale": 3},
}
FEATURES: dict[str, Options] = {
    **FAMILY_FEATURES,
    "experts": {"model.experts": 8, "model.expert_width": 32, "model.shared_experts": 1},
    "latent_attention": {"model.latent.kv_rank": 32, "model.latent.query_rank": 48}
    | {"model.heads": 4, "model.kv_heads": 4, "model.mtp_loss_weight": 0.3},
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
    "shared_adapters": {"transform.lora.rank": 16, "model.qk_norm": "true", "optimizer.lr": 0.01},
    "frozen_bf16": {"transform.lora.alpha": 32, "precision.frozen_dtype": "bf16"},
    "qlora": {"transform.lora.alpha": 32, "precision.frozen_dtype": "nf4"},
    "int8_experts": {"transform.lora.alpha": 32, "precision.frozen_dtype": "int8"}
    | {"model.experts": 8, "model.expert_width": 32},
    "int8_state": {"optimizer.state_dtype": "int8", "model.mlp_width": 128},
    "muon_bf16_state": {
        "optimizer.state_dtype": "bf16",
        "optimizer.name": "muon",
        "optimizer.lr": 3e-4,
    },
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
MATMUL_KINDS = {
    "by itself": r"BFloat16.*\d",
    "with a bias": ".*bias",
    "with GELU": ".*GELU",
    "into fp32": "Float.*",
}


def output_of(*arguments: object) -> str:
    result = trainer(*arguments, errors="replace", seconds=None)
    forbid_fallbacks(f"trainer {arguments[0]}", result.stderr)
    return result.stdout


def check_training(feature: Options, setup: Setup, folder: Path) -> str:
    job = setup.job("llama", FEATURE_JOB | feature)
    if "checkpoint.local_every" in job:
        job["checkpoint.local_dir"] = folder
    reference = Run(folder / "reference")
    reference.start(job | REFERENCE)
    findings = []
    for dtype, tolerance in TOLERANCES.items():
        # In two halves, so that the feature's state leaves the GPU and comes back.
        for steps in (STEPS // 2, STEPS):
            Run(folder / dtype).start(
                job | setup.backend | {"precision.dtype": dtype, "run.steps": steps}
            )
        error = Run(folder / dtype).compare_losses(reference, tolerance)
        findings.append(f"{error:.1e} in {dtype}")
    return f"the losses are within {' and '.join(findings)}"


def check_tuning(setup: Setup, folder: Path) -> str:
    """Only a model this wide has matmuls that are worth tuning."""
    large = {"model.width": 1024, "model.dropout": 0, "data.batch_size": 32}
    job = setup.job("gpt2", FEATURE_JOB | large | {"data.micro_batch_size": 32})
    job |= (
        {"data.sequence_length": 512} if not setup.is_simulated else {"backend.fast_algorithm": 0}
    )
    job |= setup.backend | {"precision.dtype": "bf16", "optimizer.lr": 1e-4}
    plain, tuned = Run(folder / "plain"), Run(folder / "tuned")
    plain.start(job | {"backend.tune": False})
    for steps in (STEPS // 2, STEPS):
        tuned.start(job | {"run.steps": steps})
    log = tuned.log()
    # The simulation has wrong algorithms on purpose.
    if not setup.is_simulated:
        print(*re.findall(r"algorithm \d+ is .*|cuBLASLt says.*", log), sep="\n")
        if " is wrong for " in log:
            raise CheckError("an algorithm gave a wrong result, so it was probably called wrongly")
    for kind, key in MATMUL_KINDS.items():
        if not re.search(rf" [1-9]\d* algorithms are right for {key}$", log, re.MULTILINE):
            raise CheckError(f"no algorithm ran a matmul {kind}")
    return f"the losses are within {tuned.compare_losses(plain, 5e-3):.1e} of the plain call's"


def check_fp8(passes: str, setup: Setup, folder: Path) -> str:
    """With gradient accumulation, evaluations between the graphs, and an end in bf16."""
    job = setup.job("llama", FEATURE_JOB | {"model.mlp_width": 256, "model.bias": "qkv"})
    job |= {"data.micro_batch_size": 2, "eval.every": 4, "precision.full_last_steps": 2}
    job |= {"precision.matmul": "fp8", "precision.matmul_passes": passes}
    reference, ours = Run(folder / "reference"), Run(folder / "fp8")
    reference.start(job | REFERENCE)
    ours.start(job | setup.backend | {"precision.dtype": "bf16", "backend.fp8_min_width": 0})
    if "do not use fp8" in ours.log():
        raise CheckError("some layers went without fp8")
    return f"the losses are within {ours.compare_losses(reference, 3e-3):.1e} of the emulation's"


def check_bf16_masters(setup: Setup, folder: Path) -> str:
    job = setup.job("llama", FEATURE_JOB | {"model.mlp_width": 128, "model.tie_embeddings": True})
    job |= {"precision.master_dtype": "bf16", "optimizer.state_dtype": "int8"}
    reference, ours = Run(folder / "reference"), Run(folder / "bf16")
    reference.start(job | REFERENCE)
    for steps in (STEPS // 2, STEPS):
        ours.start(job | setup.backend | {"precision.dtype": "bf16", "run.steps": steps})
    return f"the losses are within {ours.compare_losses(reference, 3e-3):.1e}"


def check_offload(setup: Setup, folder: Path) -> str:
    job = setup.job("llama", FEATURE_JOB | {"run.deterministic": True, "precision.dtype": "bf16"})
    plain, offloaded = Run(folder / "plain"), Run(folder / "offloaded")
    plain.start(job | setup.backend)
    for steps in (STEPS // 2, STEPS):
        offloaded.start(job | setup.backend | {"optimizer.offload": True, "run.steps": steps})
    if offloaded.digest() != plain.digest():
        raise CheckError("it ended with other bits than without offload")
    return "it ends with the same bits as without offload"


def check_generation(setup: Setup, folder: Path) -> str:
    text = folder / "squares.txt"
    text.write_text("".join(f"The square of {n} is {n * n}.\n" for n in range(2000)))
    longer = {"run.steps": 300, "scheduler.steps": 300, "data.train": text}
    Run(folder / "run").start(setup.job("llama", FEATURE_JOB | longer) | setup.backend)
    backend = {
        key: value for key, value in setup.backend.items() if key.startswith(("backend", "plugin"))
    }

    def generate(options: Options) -> list[int]:
        # More tokens than a sequence has, so that the KV cache is filled anew too.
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


def check_kit(setup: Setup, _folder: Path) -> str:
    plugin = setup.backend.get("plugin", BUILD / "lib/trainer/plugins/cuda.so")
    return output_of("plugins", "test", plugin).splitlines()[-1]


CASES: dict[str, Case] = {
    "kit": check_kit,
    "generate": check_generation,
    "tuning": check_tuning,
    "bf16_masters": check_bf16_masters,
    "offload": check_offload,
    "fp8": partial(check_fp8, "all"),
    "fp8_backward": partial(check_fp8, "backward"),
    **{name: partial(check_training, feature) for name, feature in FEATURES.items()},
}
