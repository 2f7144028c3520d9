"""What the command reads, writes and refuses."""

import json
import os

import pytest
from driver import ENDLESS, Run, refusal, snapshot
from pages import curve_in, data_in, event, steps, write_run
from program import trainer, wait_until


@pytest.fixture
def run(workspace):
    return write_run(workspace / "run", [event("start", 0), *steps(1, 4)])


def report_of(*runs):
    trainer("report", *runs, cwd=runs[0].parent)
    return runs[0].parent / "report.html"


def test_it_writes_one_file_and_prints_its_path(workspace, run):
    before = snapshot(workspace)
    file = workspace / "report.html"
    assert trainer("report", "run", cwd=workspace).stdout == f"{file}\n"
    assert snapshot(workspace) == before | {file: file.read_bytes()}

    file = workspace / "new/page.html"
    said = trainer("report", "run/", run, "--out", "new/page.html", "--json", cwd=workspace).stdout
    assert json.loads(said) == {"path": str(file), "bytes": file.stat().st_size, "runs": ["run"]}


def test_a_report_may_lie_in_its_run(run):
    trainer("report", ".", cwd=run)
    assert data_in(run / "report.html")["runs"][0]["name"] == "run"


def test_a_run_that_is_training_goes_on(workspace):
    run = Run(workspace, options=ENDLESS)
    with run.in_background() as process:
        wait_until(lambda: run.events("step"), process)
        assert curve_in(report_of(run.dir))["buckets"][0][0] == 1
        assert process.poll() is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "RUN is required"),
        (["run", "missing"], "'missing' does not exist; name the folder"),
        (["."], "'.' holds no run"),
        (["run/metrics.jsonl"], "holds no run"),
        (["run", "--out=run"], "a folder; name another file"),
        (["run", "--out=new/"], "a folder"),
        (["run", "--out="], "no name"),
        (["run", "--out=pipe"], "a device or a pipe"),
        (["run", "--out=run/config.toml/report.html"], "is a file"),
        (["run", "--out=run/metrics.jsonl"], "belongs to the run"),
        (["run", "--out=run/../run/train.log"], "belongs to the run"),
        (["run", "--out=run/checkpoints/5/report.html"], "belongs to the run"),
        (["run", "--out=link"], "belongs to the run"),
        (["run", "--out=other/config.toml"], "belongs to the run"),
        (["run", "--optimizer.lr=1"], "--optimizer.lr has no effect"),
        (["run", "--ckpt=none"], "has no effect"),
    ],
)
def test_refusals(workspace, run, arguments, words):
    write_run(workspace / "other", [])
    (workspace / "link").symlink_to(run / "config.toml")
    os.mkfifo(workspace / "pipe")
    assert words in refusal("report", *arguments, cwd=workspace)


@pytest.mark.parametrize(
    "text", ["my corpus", '<!doctype html>\n<html lang="en">\n<title>Training report</title>' * 9]
)
def test_a_file_that_is_no_report_is_not_replaced(workspace, run, text):
    (workspace / "report.html").write_text(text)
    (workspace / "link").symlink_to("report.html")
    for flags in [[], ["--out=link"]]:
        assert "is no report of trainer's" in refusal("report", "run", *flags, cwd=workspace)


FIRST_RELEASES_OPENING = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Training report</title>
<style>
"""


@pytest.mark.parametrize("text", [FIRST_RELEASES_OPENING, ""], ids=["report", "empty"])
def test_an_earlier_report_or_an_empty_file_is_replaced(workspace, run, text):
    (workspace / "report.html").write_text(text)
    assert data_in(report_of(run))["runs"][0]["name"] == "run"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(run, encoding):
    clean = report_of(run).read_bytes()
    for file in run.iterdir():
        file.write_bytes(file.read_text().strip().replace("\n", "\r\n\r\n").encode(encoding))
    assert report_of(run).read_bytes() == clean


def test_what_is_torn_or_unknown_is_passed_over(workspace, run):
    clean = report_of(run).read_bytes()
    whole = json.dumps(event("step", 5, loss=1.25, path='a"}', more={"b": [1, "]"]}))
    with (run / "metrics.jsonl").open("ab") as file:
        file.write(b'{"event":"checkpoint","step":5,"path":"caf\xc3\n')
    with (run / "metrics.jsonl").open("a") as file:
        print("\0" * 100, "[1]", "{}", '{"event":"step","step":"5"}', sep="\n", file=file)
        print(json.dumps(event("norms", 9, time=2e9, loss=7.0)), file=file)
        file.write("\n".join(whole[:length] for length in range(len(whole))))
    assert report_of(run).read_bytes() == clean

    with (run / "metrics.jsonl").open("a") as file:
        file.write("}")
    assert curve_in(report_of(run))["buckets"][-1] == [5, 1.25]


@pytest.mark.parametrize("going_back", ["start", "rollback", "membership"])
def test_steps_that_a_run_went_back_past_leave_its_curves(workspace, going_back):
    before = [*steps(1, 6, loss=9.0), event("eval", 2, loss=8.0), event("eval", 6, loss=7.0)]
    after = [*steps(3, 4, loss=1.0), *steps(3, 3, loss=2), event("eval", 2, loss=3.0)]
    file = report_of(write_run(workspace / "run", [*before, event(going_back, 2), *after]))
    assert curve_in(file)["buckets"] == [[1, 9], [2, 9], [3, 2], [4, 1]]
    assert curve_in(file, kind="evaluation")["buckets"] == [[2, 3]]


def test_the_later_save_of_a_step_and_tier_wins(workspace):
    saves = [("local", "first"), ("persistent", "second"), ("local", "third")]
    events = [event("checkpoint", 5, tier=tier, path=path) for tier, path in saves]
    marks = data_in(report_of(write_run(workspace / "run", events)))["runs"][0]["marks"]
    assert [mark["path"] for mark in marks] == ["second", "third"]


def test_runs_of_one_name_are_told_apart(workspace):
    runs = [write_run(workspace / name, []) for name in ["old/a", "new/a", "new/b"]]
    assert [run["name"] for run in data_in(report_of(*runs))["runs"]] == ["old/a", "new/a", "b"]


def test_a_broken_configuration_costs_only_the_options(workspace, run):
    (run / "config.toml").write_text("[run")
    assert "not valid TOML" in trainer("report", run, cwd=workspace).stderr
    assert len(curve_in(workspace / "report.html")["buckets"]) == 4
