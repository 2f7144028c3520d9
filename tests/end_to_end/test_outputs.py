"""The run folder, metrics.jsonl, the console, and the demo."""

import math
import os
import pty
import re
import time
from contextlib import suppress

import pytest
from driver import Run, disk_fault
from program import DEADLINE_SECONDS, DONE, trainer

FIELDS = {
    "start": "backend dtype workers threads parameters pids",
    "restore": "tier path seconds",
    "step": "loss lr grad_norm first_row rows tokens targets seconds tokens_per_second skipped",
    "eval": "loss perplexity accuracy targets",
    "save": "tier path began synchronous preempted blocking_seconds wait_seconds",
    "checkpoint": "tier path bytes stall_seconds durable_seconds",
    "memory_plan": "planned_bytes weights_bytes activations_bytes staging_bytes",
    "memory": "planned_bytes peak_resident_bytes",
    "done": "reason goodput state_digest",
}


def test_every_event_has_the_fields_that_scripts_rely_on(run):
    began = time.time()
    run.train({"run.steps": 2})
    assert run.train({"run.steps": 3}).stdout == ""
    assert {event["event"] for event in run.events()} == set(FIELDS)
    for event in run.events():
        assert {"step", *FIELDS[event["event"]].split()} <= set(event)
        assert event["time"] == pytest.approx(began, abs=2 * DEADLINE_SECONDS)


def test_the_figures_mean_what_they_say(straight):
    assert straight.series("first_row") == list(range(0, 120, 4))
    first = straight.events("step")[0]
    assert (first["step"], first["rows"], first["tokens"], first["targets"]) == (1, 4, 64, 64)
    assert first["loss"] == pytest.approx(math.log(256), rel=0.02)
    assert first["tokens_per_second"] == pytest.approx(64 / first["seconds"])
    evaluation = straight.last("eval")
    assert evaluation["perplexity"] == pytest.approx(math.exp(evaluation["loss"]))
    files = [path for path in straight.checkpoint(30).rglob("*") if path.is_file()]
    assert straight.last("checkpoint")["bytes"] == sum(file.stat().st_size for file in files)
    done = straight.events()[-1]
    assert (done["event"], done["reason"]) == ("done", "finished")
    assert 0 < done["goodput"] <= 1


def test_a_number_that_is_not_finite_is_a_string(run):
    run.train({"transform.saboteur.spike_after": 1, "run.steps": 1, "model.init_std": 1})
    assert run.last("eval")["loss"] > 710 and run.last("eval")["perplexity"] == "inf"


def test_a_finished_run_leaves_only_its_own_files(straight):
    names = {path.name for path in straight.dir.iterdir()}
    assert names == {
        "checkpoints",
        "config.toml",
        "metrics.jsonl",
        "run.json",
        "tensorboard",
        "train.log",
    }


def test_the_log_begins_with_a_summary(straight):
    before_the_first_step = straight.log().partition("step 1/30")[0]
    for line in [
        "model: decoder, arch gpt2, layers 2, width 32",
        "training data: ",
        "checkpoints: orbax, every 10",
        "validation data: ",
        "each step has 4 sequences",
        "parameters on backend cpu in ",
    ]:
        assert line in before_the_first_step
    assert before_the_first_step.count("\n") == 6


def test_a_quiet_console_still_leaves_a_log(run):
    assert run.train({"log.level": "error", "log.every": 12}).stderr == ""
    assert re.findall(r"step (\d+)/30", run.log()) == ["1", "12", "24", "30"]


def test_a_terminal_gets_a_live_line_and_a_pipe_does_not(run):
    assert "\x1b" not in run.train({"run.steps": 3}).stderr
    screen, terminal = pty.openpty()
    shown = b""
    with run.in_background(env={"TERM": "xterm"}, stderr=terminal) as process:
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as output, suppress(OSError):
            while more := output.read(4096):
                shown += more
        assert process.wait(DEADLINE_SECONDS) == DONE
    assert re.search(
        rb"\r\[#* *\] step \d+/30  loss [\d.]+  \d+ tokens/s  [\w ]+ left\x1b\[K", shown
    )


def test_metrics_that_cannot_be_written_do_not_end_the_run(run):
    log = run.train(env=disk_fault("full", "metrics.jsonl", 2)).stderr
    assert log.count("metrics are being lost") == 1
    assert run.checkpoint_names() == {"30"}


def test_the_demo_trains_on_the_manual_and_prints_a_sample(workspace):
    result = trainer("--run.steps=10", "--run.threads=1", cwd=workspace)
    assert result.stdout.startswith("The ") and len(result.stdout) > 100
    losses = Run(workspace, "runs/demo-cpu-orbax").series("loss")
    assert losses[-1] < losses[0]
