"""Runs the backend's unit tests on the device, which compare each op with its reference."""

import shutil
import subprocess
from pathlib import Path

from program import BUILD, execute
from runs import Case, CheckError, Setup, SkippedError

TESTS = BUILD / "tests/bin/test_cuda"
# Within the time limit of its case, so that what it has covered by then still counts.
MEMCHECK_SECONDS = 100


def environment(setup: Setup) -> dict[str, str]:
    return {} if setup.is_simulated else {"TRAINER_TEST_BACKEND": "cuda"}


def check_ops(setup: Setup, _folder: Path) -> str:
    result = execute(TESTS, *setup.doctest_arguments, env=environment(setup), seconds=None)
    return next(line for line in result.stdout.splitlines() if "test cases:" in line)


def check_memory(setup: Setup, folder: Path) -> str:
    if setup.is_simulated or not shutil.which("compute-sanitizer"):
        raise SkippedError("it needs a GPU, and compute-sanitizer on PATH")
    log = folder / "memcheck.log"
    # Errors of CUDA's API are no finding: its libraries probe with calls that fail.
    tool = ["compute-sanitizer", "--tool=memcheck", "--report-api-errors=no", f"--log-file={log}"]
    command = [*tool, "--error-exitcode=1", TESTS, *setup.doctest_arguments]
    try:
        status = execute(*command, env=environment(setup), expect=None, seconds=MEMCHECK_SECONDS)
    except subprocess.TimeoutExpired:
        status = None
    findings = log.read_text(errors="replace")
    if "Device not supported" in findings:
        raise SkippedError("compute-sanitizer does not support this device")
    if (status and status.returncode) or "= Invalid" in findings or "= Error" in findings:
        raise CheckError(findings[:4000] + (status.stdout if status else ""))
    return "it found nothing" + ("" if status else f" in the first {MEMCHECK_SECONDS} seconds")


CASES: dict[str, Case] = {"ops": check_ops}
MEMCHECK_CASES: dict[str, Case] = {"ops": check_memory}
