"""Saves through a proxy that fails, drops and delays requests."""

import itertools
import threading

from driver import Run
from faulty_proxy import faulty_proxy
from program import FAILED, json_from, wait_until
from seaweed import environment_for


def assert_only_whole_checkpoints(server, url):
    keys = server.keys(url)
    committed = {key.removeprefix(".commits/") for key in keys if key.startswith(".commits/")}
    assert {key.split("/")[0] for key in keys} == {".commits", *committed}
    assert server.open_uploads("s3://bucket") == []


class Outage:
    """The `count`th change from the one with `start` is the last that reaches the server."""

    def __init__(self, start, count):
        self.start, self.left = start, count
        self.is_counting = False
        self.has_begun = threading.Event()

    def __call__(self, method, path):
        self.is_counting |= method == "PUT" and self.start in path
        if self.has_begun.is_set():
            return "drop"
        self.left -= self.is_counting and method not in ("GET", "HEAD") and ".lease" not in path
        if self.left == 0:
            self.has_begun.set()
            return "lose"
        return None


def kill_in(outage, server, run, options):
    with (
        faulty_proxy(server.port, outage) as port,
        run.in_background(options, env=environment_for(port)) as process,
    ):
        wait_until(lambda: outage.has_begun.is_set() or process.poll() is not None)
    return outage.has_begun.is_set()


def test_a_run_that_is_cut_off_at_any_request_of_a_save_leaves_the_old_or_the_new(
    server, url, workspace, straight
):
    run = Run(workspace, options={"checkpoint.dir": url, "checkpoint.keep": 1})
    run.train({"run.steps": 1})
    newest, outcomes = 1, set()
    for step in range(2, 30):
        was_cut = kill_in(Outage(f".unfinished/{step}", step - 1), server, run, {"run.steps": step})
        found = json_from("ckpt", "show", url)["step"]  # It reads and checks every array.
        assert found in (newest, step)
        outcomes.add(found == step)
        newest = found
        if not was_cut:
            break
    assert outcomes == {False, True} and not was_cut
    run.train()
    assert run.digest() == straight.digest()
    assert_only_whole_checkpoints(server, url)


LARGE = {"model.width": 256, "model.layers": 4, "run.steps": 2, "checkpoint.every": 1}


def test_a_run_outlasts_a_fault_in_every_request(server, url, workspace):
    faults, seen = itertools.cycle(["fail", "delay", "drop", "lose"]), set()

    def at_the_first_try(method, path):
        is_first = (method, path) not in seen
        seen.add((method, path))
        return next(faults) if is_first else None

    run = Run(workspace, options=LARGE | {"checkpoint.dir": url, "checkpoint.keep": 1})
    with faulty_proxy(server.port, at_the_first_try) as port:
        run.train({"run.steps": 1}, env=environment_for(port))
        run.train(env=environment_for(port))
    assert any("partNumber=2" in path for _, path in seen)
    assert run.last("restore")["step"] == 1
    assert json_from("ckpt", "verify", f"{url}@2")["sound"]
    assert_only_whole_checkpoints(server, url)


def test_the_parts_of_a_large_file_are_freed_after_a_failure_and_after_a_kill(
    server, url, workspace
):
    run = Run(workspace, options=LARGE | {"checkpoint.dir": url})
    run.train({"run.steps": 1})
    with faulty_proxy(server.port, lambda _, path: "partNumber=2" in path and "fail") as port:
        env = environment_for(port) | {"AWS_MAX_ATTEMPTS": "1"}
        assert "HTTP 500" in run.train(env=env, expect=FAILED).stderr
    assert run.steps_of("save_failed") == [2]
    assert_only_whole_checkpoints(server, url)

    assert kill_in(Outage("partNumber=", 1), server, run, {})
    assert server.open_uploads("s3://bucket")
    run.train()
    assert_only_whole_checkpoints(server, url)
