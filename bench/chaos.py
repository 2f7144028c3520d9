"""Harms an elastic run on purpose, and reports its goodput, recovery time and lost steps."""

import argparse
import os
import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from program import (
    PREEMPTED,
    PROGRAM,
    REPOSITORY,
    CommandError,
    Event,
    Options,
    Process,
    RunFolder,
    json_from,
    started,
    trainer,
    wait_until,
)
from run import add_overrides, describe_machine, positive, scratch

# A run that makes no step for this long has hung.
DEADLINE_SECONDS = 120
TIMEOUT_SECONDS = 2


class Job(RunFolder):
    """An elastic run without end, whose processes can be found."""

    def __init__(self, folder: Path, launcher: Process) -> None:
        super().__init__(folder / "run")
        self.folder = folder
        self.launcher = launcher
        self.seen: set[int] = set()

    def wait(self, condition: Callable[[], object]) -> None:
        try:
            wait_until(condition, self.launcher, DEADLINE_SECONDS)
        except CommandError as error:
            error.add_note((self.folder / "console").read_text()[-3000:])
            raise

    def await_next(self, name: str) -> None:
        earlier = len(self.events(name))
        self.wait(lambda: len(self.events(name)) > earlier)

    def workers(self) -> list[int]:
        pid = self.launcher.pid
        pids = [int(one) for one in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        self.seen.update(pids)
        return pids

    def end(self) -> Event:
        """Stops it, checks what it leaves behind, and returns its last event."""
        self.workers()
        self.launcher.terminate()
        code = self.launcher.wait(DEADLINE_SECONDS)
        last = self.events()[-1]
        steps = {event["step"]: event for event in self.events("step")}
        rows = steps[1]["rows"]
        faults = {
            f"it ended with {code}": code != PREEMPTED,
            "a worker is left": any(Path(f"/proc/{pid}").exists() for pid in self.seen),
            "a step has no line": not steps.keys() >= set(range(1, last["step"] + 1)),
            "a step took other rows": any(
                event["first_row"] != (step - 1) * rows for step, event in steps.items()
            ),
            "a checkpoint is damaged": any(
                trainer("ckpt", "verify", one["path"], expect=None).returncode
                for one in json_from("ckpt", "ls", self.dir)
            ),
        }
        if any(faults.values()):
            raise RuntimeError("; ".join(fault for fault, holds in faults.items() if holds))
        return last


@contextmanager
def running(folder: Path, options: Options) -> Iterator[Job]:
    endless = {
        "workers": 3,
        "backend": "cpu",
        "data.train": "synthetic",
        "run.dir": folder / "run",
        "run.steps": 10**9,
        "scheduler.name": "constant",
        "scheduler.warmup_steps": 0,
        "elastic.enabled": True,
        "log.level": "warning",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with (
        (folder / "console").open("w") as console,
        started(PROGRAM, endless | options, stderr=console) as launcher,
    ):
        job = Job(folder, launcher)
        job.await_next("step")
        yield job


def send(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


class Faults:
    """Each of KINDS harms the job once, and returns."""

    KINDS = (
        "kill",
        "kill_in_save",
        "kill_in_regroup",
        "kill_in_heal",
        "pause",
        "freeze",
        "wipe",
        "kill_all",
    )

    def __init__(self, job: Job, seed: int) -> None:
        self.job = job
        self.dice = random.Random(seed)

    def victim(self) -> int:
        self.job.wait(self.job.workers)
        return self.dice.choice(self.job.workers() or [self.victim()])

    def kill(self) -> None:
        send(self.victim(), signal.SIGKILL)

    def kill_in_save(self) -> None:
        self.job.await_next("save")
        self.kill()

    def kill_in_regroup(self) -> None:
        self.kill()
        time.sleep(self.dice.uniform(0, 0.06))
        self.kill()

    def kill_in_heal(self) -> None:
        """Once the steps pause for the replacement."""
        before = set(self.job.workers())
        self.kill()
        self.job.wait(lambda: set(self.job.workers()) - before)
        self.job.await_next("step")
        deadline = time.monotonic() + 3
        count = -1
        while count != len(self.job.events()) and time.monotonic() < deadline:
            count = len(self.job.events())
            time.sleep(self.dice.uniform(0.02, 0.05))
        self.kill()

    def pause(self, seconds: float = TIMEOUT_SECONDS / 4) -> None:
        pid = self.victim()
        send(pid, signal.SIGSTOP)
        time.sleep(self.dice.uniform(0.5, 1) * seconds)
        if pid in self.job.workers():
            send(pid, signal.SIGCONT)

    def freeze(self) -> None:
        self.pause(1.6 * TIMEOUT_SECONDS)

    def wipe(self) -> None:
        shutil.rmtree(self.job.folder / "ram", ignore_errors=True)
        self.kill()

    def kill_all(self) -> None:
        for pid in self.job.workers():
            send(pid, signal.SIGKILL)


def harm(folder: Path, count: int, seed: int, more: Options) -> Job:
    text = shutil.copy(REPOSITORY / "docs/concepts/runs.md", folder)
    options = {
        "data.train": text,
        "model.layers": 2,
        "ckpt": "emergency",
        "checkpoint.every": 20,
        # A wipe may leave half of a local checkpoint, and a run that has no other is refused.
        "checkpoint.initial": "true",
        "checkpoint.local_every": 3,
        "checkpoint.local_dir": folder / "ram",
        "eval.every": 25,
        "eval.batches": 1,
        "elastic.timeout_seconds": TIMEOUT_SECONDS,
        "elastic.max_failures": 10 * count,
        "elastic.max_retries": 10,
    }
    with running(folder, options | more) as job:
        faults = Faults(job, seed)
        kinds = [Faults.KINDS[index % len(Faults.KINDS)] for index in range(count)]
        faults.dice.shuffle(kinds)
        for kind in kinds:
            getattr(faults, kind)()
            job.await_next("step")
            time.sleep(faults.dice.uniform(0, 0.6))
        job.end()
    return job


def report(job: Job) -> None:
    done = job.events()[-1]
    losses = [event for event in job.events("membership") if event["reason"]]
    seconds = sorted(event["seconds"] for event in losses) or [0]
    sources = Counter(event["source"] for event in losses)
    lost = Counter[str]()
    for event in losses:
        lost[event["source"]] += event["lost_steps"]
    print(f"{done['step']} steps in {done['wall_seconds']:.0f} s, goodput {done['goodput']:.1%}")
    print(f"{len(losses)} recoveries: median {median(seconds):.3f} s, longest {seconds[-1]:.3f} s")
    for source, count in sources.items():
        print(f"  {count} from {source}, with {lost[source]} lost steps")


def kill_steadily(folder: Path, arguments: argparse.Namespace) -> None:
    """An undisturbed run comes before and after, since the speed of a machine drifts."""
    period = arguments.period
    options = {"model.preset": arguments.preset}
    steps = {}
    for name in ("undisturbed", "harmed", "undisturbed again"):
        with running(folder / name, options) as job:
            faults = Faults(job, arguments.seed)
            began = job.events("start")[0]["began"]
            for kill in range(int(arguments.seconds / period)):
                time.sleep(max(0, began + (kill + 0.5) * period - time.time()))
                if name == "harmed":
                    faults.kill()
            time.sleep(max(0, began + arguments.seconds - time.time()))
            steps[name] = job.end()["step"]
        print(f"\n{name}:")
        report(job)
    share = 2 * steps["harmed"] / (steps["undisturbed"] + steps["undisturbed again"])
    print(f"\nthe harmed run took {share:.1%} of the undisturbed runs' steps")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=positive, help="so many of all kinds, in quick succession")
    add_overrides(parser, "for those")
    parser.add_argument("--seconds", type=positive, default=300, help="otherwise, of each run")
    parser.add_argument("--period", type=positive, default=30, help="the seconds between kills")
    parser.add_argument("--preset", default="tiny")
    arguments = parser.parse_args()
    print(describe_machine())
    with scratch() as folder:
        if arguments.faults:
            report(harm(folder, arguments.faults, arguments.seed, dict(arguments.set)))
        else:
            kill_steadily(folder, arguments)


if __name__ == "__main__":
    main()
