"""The page, in a browser."""

import json
import re
import signal

import pytest
from driver import Run, signal_at
from pages import BEGAN, curve_in, event, steps, write_run
from program import PREEMPTED
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select


def test_real_runs_of_which_one_was_killed_and_stopped(workspace, show):
    options = {"eval.every": 10, "checkpoint.every": 10, "checkpoint.async": False}
    options |= signal_at(99, signal.SIGTERM)  # Never reached: a transform cannot join on resume.
    straight = Run(workspace, "straight", options | {"optimizer.lr": 0.001})
    straight.train()
    troubled = Run(workspace, "troubled", options | {"optimizer.lr": 0.003})
    troubled.train(signal_at(15, signal.SIGKILL), expect=-signal.SIGKILL)
    troubled.train(signal_at(23, signal.SIGTERM), expect=PREEMPTED)
    troubled.train()

    page = show(straight.dir, troubled.dir)
    for chart in ["loss", "evaluation", "lr", "grad_norm", "tokens_per_second"]:
        assert len(page.all(f"#{chart} .line")) == 2
    assert len(page.heights("#loss .trace:last-child .line")) == 30
    for run, row in zip([straight, troubled], page.summary(), strict=True):
        assert (row["Run"], row["State"], row["Step"]) == (run.dir.name, "finished", "30")
        assert float(row["Last loss"]) == pytest.approx(run.last("step")["loss"], rel=1e-4)
        assert row["Goodput"] == f"{run.last('done')['goodput']:.1%}"
    assert page.rows("#options .body > table") == [
        ["Option", "straight", "troubled"],
        ["optimizer.lr", "0.001", "0.003"],
    ]
    stopped = troubled.steps_of("done")[0]
    assert [mark for mark in page.marks() if mark[0] != "save"] == [
        ("failure", troubled.steps_of("step")[troubled.steps_of("step").index(11, 11) - 1]),
        ("restart", 10),
        ("stop", stopped),
        ("restart", stopped),
    ]
    assert "lost progress" in page.one("#goodput").get_property("innerHTML")
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert not page.all("[src], [href]")


def test_regroups_rollbacks_and_failures(workspace, show):
    events = [
        event("start", 0),
        *steps(1, 8),
        event("membership", 5, workers=3, reason="rank 1 was lost"),
        *steps(6, 20),
        event("rollback", 10, reason="the loss spiked"),
        *steps(11, 15),
        event("save_failed", 12, reason="the disk is full"),
        event("failed", 15, reason="no room"),
    ]
    page = show(write_run(workspace / "run", events))
    assert page.marks() == [("regroup", 5), ("rollback", 10), ("failure", 12), ("failure", 15)]
    assert page.summary()[0]["State"] == "failed"
    assert "the loss spiked (10 step(s) lost)" in page.read_out("[data-kind=rollback]")
    assert page.rows("#timeline")[1][-1].startswith("Continued with 3 worker(s): rank 1 was lost")
    assert "lost progress 13.0 s" in page.texts("#goodput .key > span")


def test_runs_with_no_step_or_one(workspace, show):
    (workspace / "new").mkdir()
    (workspace / "new/run.json").write_text("{}")
    started = write_run(workspace / "started", [event("start", 0)])
    page = show("new", started)
    assert [row["State"] for row in page.summary()] == ["no step yet"] * 2
    assert page.texts("#loss text") == ["No step to show"]

    page = show(started, write_run(workspace / "one", steps(1, 1, lr=0.0)))
    assert page.summary()[1]["State"] == "unfinished"
    assert len(page.all("#loss .dot")) == 1


def test_numbers_that_are_not_finite_are_marks(workspace, show):
    events = steps(1, 50, grad_norm="nan", lr=0.0)
    for step, loss in [(10, "nan"), (20, "inf"), (30, "-inf")]:
        events[step - 1]["loss"] = loss
    events[0]["tokens_per_second"], events[1]["tokens_per_second"] = 1.7e308, -1.7e308
    page = show(write_run(workspace / "run", events))
    assert page.each("#loss .symbol", "element.dataset.value") == ["nan", "inf", "-inf"]
    assert len(page.heights("#loss .line")) == 47
    assert len(page.all("#grad_norm [data-value=nan]")) == 50
    assert "inf\nstep 20" in page.read_out("#loss [data-value=inf]")
    for button in page.all("h2 button"):
        button.click()
    page.check_numbers()


def test_hostile_text_shows_as_text(workspace, show):
    text = "</script><!--<img src=x onerror=\"document.title='hit'\">{{data}}\u2028&amp;\\"
    events = [
        *steps(1, 9),
        event("eval", 9, **{text: 1.0, "__proto__": 2.0}),
        event("checkpoint", 3, tier=text, path=text),
        event("failed", 9, reason=text),
    ]
    quoted = json.dumps(text)
    hostile = write_run(workspace / "<script>", events, f"[data]\n{quoted} = {quoted}\n")
    page = show(hostile, write_run(workspace / "\udcff", [], "[data]\n"))
    assert page.texts("#legend button") == ["<script>", "\ufffd"]
    assert page.browser.title.startswith("<script>, ")
    key, value, _ = page.rows("#options .body > table")[1]
    assert (key, json.loads(value)) == (f"data.{text}", text)
    assert page.rows("#timeline")[1][-1] == f"Failed: {text}"
    assert set(page.texts("#metric option")) == {text, "__proto__"}
    assert page.read_out("[data-kind=save]").count("</script><!--<img") == 2
    assert (len(page.all("script")), page.all("img")) == (2, [])


def test_the_controls(workspace, show):
    evaluation = event("eval", 100, loss=2.0, targets=5, seconds=0.5, **{"loss.code": 4.0})
    jagged = [step | {"loss": 1.0 + step["step"] % 2} for step in steps(1, 200)]
    page = show(
        write_run(workspace / "falling", [*steps(1, 200), evaluation]),
        write_run(workspace / "jagged", jagged),
    )
    loss, step = re.match(r"falling\s(\S+)\sstep (\d+)", page.read_out("#loss svg")).groups()
    assert float(loss) == pytest.approx(10 / int(step), rel=1e-4)

    def roughness():
        middle = page.heights("#loss .trace:last-child .line")[50:150]
        return max(middle) - min(middle)

    smooth = roughness()
    page.one("#smoothing").send_keys(Keys.HOME)
    assert roughness() > 5 * smooth

    page.one("#loss h2 button").click()
    heights = page.heights("#loss .line")
    assert heights[9] - heights[0] == pytest.approx(heights[99] - heights[9], abs=0.3)

    assert page.texts("#metric option") == ["loss", "loss.code"]
    Select(page.one("#metric")).select_by_value("loss.code")
    assert page.read_out("#evaluation .dot").split() == ["falling", "4", "step", "100"]

    page.pointer_at("#loss svg").click_and_hold().move_by_offset(100, 0).release().perform()
    assert len(page.heights("#lr .line")) < 60
    page.one("#whole").click()
    assert len(page.heights("#lr .line")) == 200

    for button, lines in zip(page.all("#legend button"), [1, 0], strict=True):
        button.click()
        assert len(page.all("#loss .line")) == lines
    page.check_numbers()

    background = page.one("body").value_of_css_property("background-color")
    page.one("#theme").click()
    assert page.one("body").value_of_css_property("background-color") != background


def test_many_steps_make_a_small_file_that_keeps_its_spikes(workspace, show):
    run = write_run(workspace / "run", [])
    odd = {123_457: 99.0, 54_321: 0.001, 177_777: '"nan"'}
    with (run / "metrics.jsonl").open("w") as file:
        for step in range(1, 200_001):
            place = f'"step":{step},"time":{BEGAN + step}'
            noise = f"2.{step * 7919 % 999_983}"
            file.write(
                f'{{"event":"step",{place},"loss":{odd.get(step, noise)},"lr":{noise}e-5,'
                f'"grad_norm":{noise},"tokens_per_second":{noise}}}\n'
            )
            if step % 20 == 0:
                file.write(f'{{"event":"eval",{place},"loss":{noise},"accuracy":{noise}}}\n')
                file.write(f'{{"event":"checkpoint",{place},"tier":"local"}}\n')
    page = show(run)
    assert page.file.stat().st_size < 2_000_000
    loss = curve_in(page.file)
    assert [123_457, 99] in (bucket[5:7] for bucket in loss["buckets"])
    assert [54_321, 0.001] in (bucket[3:5] for bucket in loss["buckets"])
    assert loss["nonFinite"] == [{"first": 177_777, "last": 177_777, "value": "nan", "count": 1}]
    assert min(page.heights("#loss .raw")) < 30
    assert len(page.marks()) == 100
