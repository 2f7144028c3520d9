"""Kills runs at random moments, and checks that they end with the bits of a straight run."""

import random
import shutil
from functools import partial
from pathlib import Path

from program import Options
from runs import MODELS, Case, CheckError, Run, Setup

KILLS = 3
SAVES = 20


def job_of(setup: Setup, model: str, options: Options) -> tuple[Options, int]:
    steps = 60 if setup.is_simulated else 400
    saving = {"run.steps": steps, "checkpoint.every": steps // SAVES, "eval.every": steps // 3}
    job = setup.job(model, saving | options) | setup.backend
    return job, int(job["run.steps"])


def kill_steps(setup: Setup, case: str, steps: int, count: int) -> list[int]:
    """After a save has been committed, and early enough to land before the end."""
    dice = random.Random(f"{setup.seed} {case}")
    return sorted(dice.sample(range(steps // 3, steps * 3 // 4), count))


def check_bits(model: str, dtype: str, setup: Setup, folder: Path) -> str:
    job, steps = job_of(setup, model, {"precision.dtype": dtype, "run.deterministic": True})
    straight = Run(folder / "straight")
    straight.start(job)
    learning = straight.must_learn()

    killed = Run(folder / "killed")
    for step in kill_steps(setup, model + dtype, steps, KILLS):
        killed.kill_at(job, step)
    killed.start(job)
    restored = killed.steps_of("restore")
    if not any(0 < step < steps for step in restored):
        raise CheckError("no start resumed from the middle of the run")
    killed.must_equal(straight)

    straight.must_have_graphs()
    ungraphed = Run(folder / "ungraphed")
    ungraphed.start(job | {"backend.graphs": False})
    ungraphed.must_equal(straight)
    return f"{learning}, resumed from steps {restored}"


def check_tiers(checkpointer: str, is_exact: bool, setup: Setup, folder: Path) -> str:
    """The headline command. After its second kill the host is lost, and with it the RAM disk."""
    ram_disk = folder / "ram"
    ram_disk.mkdir()
    tiers = {"ckpt": checkpointer, "checkpoint.local_dir": ram_disk, "checkpoint.local_every": 2}
    job, steps = job_of(setup, "gpt2", tiers | {"run.deterministic": is_exact})
    job["checkpoint.every"] = steps // 4
    straight = Run(folder / "straight")
    straight.start(job)
    learning = straight.must_learn()

    killed = Run(folder / "killed")
    killed.kill_at(job, steps // 5)
    earlier = len(killed.events("checkpoint"))
    killed.start(
        job, kill_when=lambda: "persistent" in killed.values("checkpoint", "tier")[earlier:]
    )
    shutil.rmtree(ram_disk)
    ram_disk.mkdir()
    killed.start(job)
    sources = [(event["tier"], event["step"]) for event in killed.events("restore")]
    if [tier for tier, _ in sources] != ["local", "persistent"] or sources[-1][1] == steps:
        raise CheckError(f"it should resume from each tier in turn, and did from {sources}")
    if is_exact:
        killed.must_equal(straight)
    else:
        killed.compare_losses(straight, 0.05)
    return f"{learning}, resumed from {sources}"


HEADLINE_CASES: dict[str, Case] = {
    "emergency": partial(check_tiers, "emergency", False),
    "emergency/deterministic": partial(check_tiers, "emergency", True),
    "multitier/deterministic": partial(check_tiers, "multitier", True),
}
CASES: dict[str, Case] = {
    f"{model}/{dtype}": partial(check_bits, model, dtype)
    for model in MODELS
    for dtype in ("bf16", "fp16")
}
