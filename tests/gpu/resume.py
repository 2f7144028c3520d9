"""Kills runs at random moments, and checks that they end with the bits of a straight run."""

import argparse
import random
from pathlib import Path

from program import Options
from runs import JOB, MODELS, CheckError, Run, judge, parser_for

KILLS = 3
SAVES = 20


def check(job: Options, folder: Path, kill_steps: list[int], graphs: bool) -> str:
    straight = Run(folder / "straight")
    straight.start(job)
    first, *_, last = straight.losses().values()
    if not last < 0.9 * first:  # Equal bits prove little of a model that does not learn.
        raise CheckError(f"the loss only went from {first:.3f} to {last:.3f}")

    killed = Run(folder / "killed")
    for step in kill_steps:
        killed.kill_at(job, step)
    killed.start(job)
    restored = killed.steps_of("restore")
    if not any(0 < step < max(straight.losses()) for step in restored):
        raise CheckError("no start resumed from the middle of the run")
    killed.must_equal(straight)

    if graphs:
        ungraphed = Run(folder / "ungraphed")
        ungraphed.start(job | {"backend.graphs": False})
        ungraphed.must_equal(straight)
    return f"loss {first:.3f} to {last:.3f}, resumed from steps {restored}"


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("resume", __doc__, at_once=4)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", default=["bf16", "fp16"])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the kills")
    arguments = parser.parse_args()
    if arguments.steps < SAVES:
        parser.error(f"--steps must be {SAVES} or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    steps, on_gpu = arguments.steps, arguments.backend == "cuda"
    common = JOB | {
        "backend": arguments.backend,
        "run.steps": steps,
        "checkpoint.every": steps // SAVES,
        "eval.every": steps // 3,
    }
    if on_gpu:
        common["run.deterministic"] = "true"
    print(f"resume: killing with --seed={arguments.seed}")

    def check_case(case: str, folder: Path) -> str:
        model, dtype = case.split()
        job = common | MODELS[model] | {"precision.dtype": dtype} | dict(arguments.set)
        generator = random.Random(f"{arguments.seed} {case}")
        # After a save has been committed, and early enough to land before the end.
        kill_steps = sorted(generator.sample(range(steps // 5, steps * 3 // 4), KILLS))
        return check(job, folder, kill_steps, graphs=on_gpu)

    cases = [f"{model} {dtype}" for model in arguments.models for dtype in arguments.dtypes]
    judge("resume", cases, check_case, arguments.at_once)


if __name__ == "__main__":
    main()
