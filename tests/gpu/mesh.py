"""Trains on several workers, and checks that they give the losses of one."""

import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from program import PREEMPTED, PROGRAM, Options, started, wait_until
from runs import NO_DEADLINE, Case, CheckError, Run, Setup, forbid_fallbacks, free_port

STEPS = 20
TOLERANCES = {"fp32": 1e-4, "bf16": 5e-3, "fp16": 5e-3}
MESH_JOB = {
    "model.layers": 3,
    "data.sequence_length": 128,
    "data.micro_batch_size": 2,
    "scheduler.steps": STEPS,
    "mesh.sharding_tolerance": 0.1,
    "mesh.timeout_seconds": 60,
}
MESHES = [
    "llama/fp32/data=2",
    "llama/fp32/fsdp=2",
    "llama/fp32/tensor=2",
    "llama/fp32/context=2",
    "llama/fp32/pipeline=2",
    "llama/bf16/expert=2",
    "gpt2/fp32/data=2,pipeline=2",
    "gpt2/fp32/pipeline=4",
    "llama/bf16/fsdp=2,tensor=2",
    "gpt2/bf16/fsdp=2,context=2",
    "gpt2/fp16/tensor=2,pipeline=2",
]


def as_its_own_host(rank: int) -> dict[str, str]:
    """NCCL lets workers share a GPU if it takes them to be on different hosts."""
    return {"NCCL_HOSTID": f"worker-{rank}"}


def train(setup: Setup, job: Options, workers: int, folder: Path) -> None:
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    meeting |= {"WORLD_SIZE": workers, "LOCAL_WORLD_SIZE": workers}

    def work(rank: int) -> str:
        variables = meeting | {"RANK": rank, "LOCAL_RANK": rank}
        env = {name: str(value) for name, value in variables.items()}
        try:
            Run(folder).start(job, env | (as_its_own_host(rank) if workers > setup.gpus else {}))
        except CheckError as error:
            return f"rank {rank} of {error}\n"
        return ""

    with ThreadPoolExecutor(workers) as pool:
        if problems := "".join(pool.map(work, range(workers))):
            raise CheckError(problems)


def check_mesh(case: str, setup: Setup, folder: Path) -> str:
    model, dtype, axes = case.split("/")
    sizes = {f"mesh.{axis}": int(size) for axis, size in (a.split("=") for a in axes.split(","))}
    job = setup.job(model, MESH_JOB | {"precision.dtype": dtype, "run.steps": STEPS})
    job |= setup.backend | ({"model.experts": 8} if "mesh.expert" in sizes else {})
    train(setup, job, 1, folder / "alone")
    # In two halves, so that the shards are saved and restored too.
    for steps in (STEPS // 2, STEPS):
        train(setup, job | sizes | {"run.steps": steps}, math.prod(sizes.values()), folder / "mesh")
    if (
        not sizes.keys() & {"mesh.pipeline", "mesh.expert"}
        and job.get("backend.collectives") != "gloo"
    ):
        Run(folder / "mesh").must_have_graphs()
    error = Run(folder / "mesh").compare_losses(Run(folder / "alone"), TOLERANCES[dtype])
    return f"the losses are within {error:.1e} of one worker's"


def check_lost_worker(setup: Setup, folder: Path) -> str:
    """Two of three workers must abort their group, go on in another, and take a new third in."""
    hosts, run = 3, Run(folder / "elastic")
    job = setup.job("llama", MESH_JOB | {"precision.dtype": "fp32", "data.batch_size": 6})
    job |= {"mesh.sharding_tolerance": None, "log.level": "warning"} | setup.backend
    elastic = {"elastic.enabled": True, "run.steps": 10**9, "run.dir": run.dir}
    elastic |= {"workers": 1, "nodes": hosts, "rendezvous": f"127.0.0.1:{free_port()}"}

    def last_step() -> int:
        return max(run.steps_of("step"), default=0)

    def is_whole_again() -> bool:
        regroups = [event for event in run.events("membership") if event["step"] >= killed_at]
        return any(one["workers"] == hosts and one["step"] + 5 < last_step() for one in regroups)

    with ExitStack() as stack:
        launchers = [
            stack.enter_context(
                started(PROGRAM, job, elastic, {"node-rank": rank}, env=as_its_own_host(rank))
            )
            for rank in range(hosts)
        ]
        wait_until(lambda: last_step() >= 5, launchers[0], NO_DEADLINE)
        killed_at = last_step()
        os.kill(run.last("start")["pids"][-1], signal.SIGKILL)
        wait_until(is_whole_again, launchers[0], NO_DEADLINE)
        launchers[0].terminate()
        if (statuses := [launcher.wait() for launcher in launchers]) != [PREEMPTED] * hosts:
            raise CheckError(f"after a stop signal the launchers ended with {statuses}")
    forbid_fallbacks("the elastic run", run.log())
    if any(lost := run.values("membership", "lost_steps")):
        raise CheckError(f"the regroups lost steps: {lost}")

    # Further on, rounding would have driven the runs apart.
    steps = min(killed_at + STEPS, last_step())
    alone = Run(folder / "alone")
    alone.start(job | {"run.steps": steps})
    error = run.must_be_close(run.series("loss")[:steps], alone.series("loss"), 1e-3)
    sizes = run.values("membership", "workers")
    return f"regrouped as {sizes} workers, with losses within {error:.1e} of one worker's"


CASES: dict[str, Case] = {"elastic": check_lost_worker}
CASES |= {mesh: partial(check_mesh, mesh) for mesh in MESHES}
