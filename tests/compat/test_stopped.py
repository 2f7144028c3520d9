"""A run that a release has stopped ends as it would have there, whatever the defaults are now."""

import json

import pytest
from program import events, trainer


@pytest.mark.parametrize("repeats_the_command", [True, False])
def test_each_ends_at_its_planned_step_with_the_same_losses(stopped, repeats_the_command):
    for name, expected in json.loads((stopped / "expected.json").read_text()).items():
        flags = expected["flags"] if repeats_the_command else []
        trainer(*flags, f"--run.dir={name}", cwd=stopped)
        assert events(stopped / name, "restore")[-1]["step"] == 3, name
        # Not to the bit, since the processor may be another.
        losses = [event["loss"] for event in events(stopped / name, "step")]
        assert losses == pytest.approx(expected["losses"], rel=1e-5), name
        evaluations = {event["step"]: event["loss"] for event in events(stopped / name, "eval")}
        assert evaluations == pytest.approx(dict(expected["evaluations"]), rel=1e-5), name


def test_a_second_resume_keeps_their_behaviour_and_a_longer_run_its_derived_schedule(stopped):
    for name in ("epochs-orbax", "splits-mdl"):
        trainer(f"--run.dir={name}", cwd=stopped)
    trainer("--run.dir=epochs-orbax", "--run.epochs=4", cwd=stopped)
    trainer("--run.dir=splits-mdl", "--run.steps=12", cwd=stopped)
    trainer("--run.dir=lora-mdl", "--scheduler.warmup_steps=2", "--scheduler.end=0", cwd=stopped)
    assert {event["rows"] for event in events(stopped / "epochs-orbax", "step")} == {4}
    for name in ("epochs-orbax", "splits-mdl"):
        assert events(stopped / name, "done")[-1]["step"] == 12
        scheduler = (stopped / name / "config.toml").read_text().partition("[scheduler]")[2]
        assert "\nsteps = 12" in scheduler
