"""Trains on meshes of GPU workers, and checks that they give the losses of one worker."""

import math
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from program import DEADLINE_SECONDS, Options
from runs import JOB, MODELS, CheckError, Run, backend_options, judge, parser_for

STEPS = 20
TOLERANCES = {"fp32": 1e-4, "bf16": 5e-3, "fp16": 5e-3}
MESH_JOB = JOB | {
    "model.layers": 3,
    "data.sequence_length": 128,
    "data.micro_batch_size": 2,
    "scheduler.steps": STEPS,
    "mesh.sharding_tolerance": 0.1,
    "mesh.timeout_seconds": DEADLINE_SECONDS / 2,
    "run.threads": 1,
}
CASES = [
    "llama/fp32/data=2",
    "llama/fp32/fsdp=2",
    "llama/fp32/tensor=2",
    "llama/fp32/context=2",
    "llama/fp32/pipeline=2",
    "gpt2/fp32/data=2,pipeline=2",
    "gpt2/fp32/pipeline=4",
    "llama/bf16/fsdp=2,tensor=2",
    "gpt2/bf16/fsdp=2,context=2",
    "gpt2/fp16/tensor=2,pipeline=2",
]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@dataclass(frozen=True)
class Machine:
    settings: Options
    gpus: int

    def train(self, options: Options, workers: int, folder: Path) -> None:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        meeting |= {"WORLD_SIZE": workers, "LOCAL_WORLD_SIZE": workers}

        def work(rank: int) -> str:
            variables = meeting | {"RANK": rank, "LOCAL_RANK": rank}
            if workers > self.gpus:
                # NCCL lets workers share a GPU if it takes them to be on different hosts.
                variables["NCCL_HOSTID"] = f"worker-{rank}"
            try:
                env = {name: str(value) for name, value in variables.items()}
                Run(folder).start(self.settings | options, env)
            except CheckError as error:
                return f"rank {rank} of {error}\n"
            return ""

        with ThreadPoolExecutor(workers) as pool:
            if problems := "".join(pool.map(work, range(workers))):
                raise CheckError(problems)


def check(machine: Machine, case: str, folder: Path) -> str:
    model, dtype, axes = case.split("/")
    sizes = {f"mesh.{axis}": int(size) for axis, size in (a.split("=") for a in axes.split(","))}
    job = MODELS[model] | MESH_JOB | {"precision.dtype": dtype, "run.steps": STEPS}
    machine.train(job, 1, folder / "alone")
    # In two halves, so that the shards are saved and restored too.
    for steps in (STEPS // 2, STEPS):
        machine.train(
            job | sizes | {"run.steps": steps}, math.prod(sizes.values()), folder / "mesh"
        )
    error = Run(folder / "mesh").compare_losses(Run(folder / "alone"), TOLERANCES[dtype])
    return f"the losses are within {error:.1e} of one worker's"


def main() -> None:
    parser = parser_for("mesh", __doc__, at_once=1)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL/DTYPE/AXIS=N,...")
    parser.add_argument("--gpus", type=int, required=True)
    arguments = parser.parse_args()
    machine = Machine(backend_options(arguments), arguments.gpus)
    judge("mesh", arguments.cases, partial(check, machine), arguments.at_once)


if __name__ == "__main__":
    main()
