"""Checks the cuda backend's results, several cases at once, and then times it."""

import argparse
import math
import os
import random
import signal
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import features
import mesh
import objectives
import resume
import speed
import units
from program import BUILD, Options, execute
from run import add_overrides, positive
from runs import Case, Setup
from scheduler import FAIL, NO_TIME, Report, run_cases

# All are in the order of their importance.
SIDE_BY_SIDE = {
    "headline": resume.HEADLINE_CASES,
    "test": units.CASES,
    "resume": resume.CASES,
    "features": features.CASES | objectives.CASES,
}
# Each has several workers, and NCCL's kernels spin while they wait, which slows all else on a GPU.
FEW_AT_ONCE = {"mesh": mesh.CASES}
ALONE = {"bench": speed.CASES, "memcheck": units.MEMCHECK_CASES}
PARTS = SIDE_BY_SIDE | FEW_AT_ONCE | ALONE
WHOLE_SECONDS = 540
# How the three groups of parts share what the build leaves, so that each gets its turn whatever
# hangs. Time that one does not use goes to those after it.
SHARES = [0.35, 0.15, 0.5]
SIMULATED: Options = {
    "plugin": BUILD / "tests/lib/cuda_on_host.so",
    "backend": "cuda-on-host",
    "backend.collectives": "store",
}


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="PART [CASE...]", help=", ".join(PARTS))
    add("--list", action="store_true", help="only name the cases")
    add("--seconds", type=positive, help=f"for it all; {WHOLE_SECONDS} if no part is named")
    add("--case-seconds", type=positive, default=180, help="a case that takes longer has hung")
    add("--at-once", type=positive, default=len(os.sched_getaffinity(0)), help="cases side by side")
    add("--report", type=Path, default=BUILD / "gpu-check.txt")
    add("--seed", type=int, default=random.randrange(10**6), help="of the kills")
    add("--peer", type=Path, help="a script with the arguments and output of pytorch_gpu_peer.py")
    add("--simulated", action="store_true", help="with the host in the GPU's place")
    add("--built-in", type=float, default=0, help=argparse.SUPPRESS)
    add_overrides(parser)
    arguments, unknown = parser.parse_known_intermixed_args()
    if unknown and not {"test", "memcheck"} & set(arguments.names):
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if arguments.peer and not arguments.peer.is_file():
        parser.error(f"{arguments.peer} is not a file")
    try:
        arguments.cases = choose_cases(arguments.names)
    except LookupError as error:
        parser.error(str(error))
    return arguments, unknown


def choose_cases(names: list[str]) -> dict[str, dict[str, Case]]:
    """Each part, with the cases that are named after it, or else with all."""
    chosen: dict[str, dict[str, Case]] = {}
    part = ""
    for name in names:
        if name in PARTS:
            chosen.setdefault(part := name, {})
        elif part == "mesh" and name.count("/") == 2:
            chosen[part][name] = partial(mesh.check_mesh, name)
        elif name in PARTS.get(part, {}):
            chosen[part][name] = PARTS[part][name]
        else:
            known = ", ".join(PARTS.get(part, PARTS))
            raise LookupError(
                f"no {'case' if part else 'part'} is called {name}; there are: {known}"
            )
    return {part: cases or PARTS[part] for part, cases in (chosen or PARTS).items()}


def cases_of(parts: dict[str, dict[str, Case]], among: Iterable[str]) -> dict[str, Case]:
    return {f"{part} {name}": case for part in among for name, case in parts.get(part, {}).items()}


def find_gpus() -> list[str]:
    query = "--query-gpu=name,driver_version,memory.total"
    return execute("nvidia-smi", query, "--format=csv,noheader").stdout.splitlines()


def main() -> None:
    arguments, doctest_arguments = parse_arguments()
    groups = [cases_of(arguments.cases, parts) for parts in (SIDE_BY_SIDE, FEW_AT_ONCE, ALONE)]
    if arguments.list:
        print(*(name for cases in groups for name in cases), sep="\n")
        return
    has_limit = not arguments.names and not arguments.simulated
    seconds = (arguments.seconds or (WHOLE_SECONDS if has_limit else math.inf)) - arguments.built_in
    began = time.monotonic()
    gpus = ["a simulated device"] if arguments.simulated else find_gpus()
    setup = Setup(
        backend=(SIMULATED if arguments.simulated else {"backend": "cuda"}) | dict(arguments.set),
        is_simulated=arguments.simulated,
        gpus=len(gpus),
        seed=arguments.seed,
        peer=arguments.peer,
        doctest_arguments=doctest_arguments,
    )
    # The runs leave nothing in the home folder, and ask nothing of the network.
    os.environ |= {"TRAINER_SECRET": os.urandom(32).hex(), "HF_HUB_OFFLINE": "1"}
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    # A call that runs the rest must keep the results of the call before.
    with arguments.report.open("a") as file:
        report = Report(file)
        report.write(f"gpu-check on {'; '.join(gpus)}, with --seed={setup.seed}")
        shares = [share if cases else 0 for share, cases in zip(SHARES, groups, strict=True)]
        widths = [arguments.at_once, max(1, arguments.at_once // 4), 1]
        for index, cases in enumerate(groups):
            if cases:
                deadline = began + seconds * sum(shares[: index + 1]) / sum(shares)
                run_cases(cases, setup, report, widths[index], arguments.case_seconds, deadline)
        late = [name for name, verdict in report.verdicts.items() if verdict == NO_TIME]
        if late:
            report.write(f"To run the rest: ./dev gpu-check {' '.join(late)}")
        # Benchmarks that fit no more are no failure. Results that are unchecked are.
        outcome = "is INCOMPLETE" if set(late) - set(groups[-1]) else "passed"
        outcome = "FAILED" if FAIL in report.verdicts.values() else outcome
        spent = arguments.built_in + time.monotonic() - began
        report.write(f"gpu-check {outcome} after {spent:.0f} s: {report.summary()}")
    print(f"The report is in {arguments.report}")
    sys.exit(outcome != "passed")


if __name__ == "__main__":
    main()
