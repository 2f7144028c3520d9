"""DPO, KTO, distillation and GRPO learn, resume, and do not depend on how the work is divided."""

import json
import shutil
import signal

import pytest
from driver import ON_HOST, Run, is_alive, refusal, signal_at
from meshes import mesh, name_of
from objective_jobs import SOURCE, jobs_in, reward_program, write_records
from program import FAILED, PREEMPTED, json_from, wait_until

NAMES = ["dpo", "kto", "distill", "grpo", "grpo-repeated"]
LORA = {"transform.lora.rank": 2, "optimizer.lr": 0.01}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The folder of the records, and of the runs `source` and `teacher`. Tests only read it."""
    folder = tmp_path_factory.mktemp("models")
    write_records(folder)
    Run(folder, "source", SOURCE).train()
    Run(folder, "teacher", SOURCE | {"data.train": "answers.jsonl", "model.width": 48}).train()
    return folder


@pytest.fixture(scope="module")
def jobs(models):
    return jobs_in(models)


@pytest.fixture(scope="module")
def alone(tmp_path_factory, jobs):
    """Gives each job as one worker runs it straight through."""
    runs = {}

    def run_of(name, adapters=False):
        if (name, adapters) not in runs:
            options = jobs[name] | (LORA if adapters else {})
            runs[name, adapters] = Run(tmp_path_factory.mktemp(name), options=options)
            runs[name, adapters].train()
        return runs[name, adapters]

    return run_of


SAYINGS = [" 7 ", "7.0", "1 or 7.00", "3-7", "-7", "7,000", "no", "<1><7>", "<7><1>", "7"]


@pytest.fixture(scope="module")
def parrot(tmp_path_factory):
    """It answers "a" with the first of SAYINGS, "b" with the second, and so on."""
    folder = tmp_path_factory.mktemp("parrot")
    records = [{"prompt": chr(ord("a") + n), "completion": text} for n, text in enumerate(SAYINGS)]
    (folder / "sayings.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = {"data.train": "sayings.jsonl", "data.eval_fraction": 0}
    run = Run(folder, options=SOURCE | long(200, 0.01) | options)
    run.train()
    return run


def long(steps, rate):
    return {
        "run.steps": steps,
        "scheduler.steps": steps,
        "optimizer.lr": rate,
        "data.batch_size": 16,
    }


@pytest.mark.parametrize("name", ["dpo", "kto"])
def test_preferences_are_learned(workspace, models, jobs, name):
    run = Run(workspace, options=jobs[name] | long(150, 3e-3) | {"objective.beta": 0.5})
    run.train()
    pairs = {"objective.name": "dpo", "data.eval": models / "pairs.jsonl"}
    assert json_from("eval", run.dir, pairs)["reward_accuracy"] > 0.9


def test_a_student_ends_nearer_its_teacher_than_one_trained_on_the_labels(workspace, models, jobs):
    job = jobs["distill"] | long(60, 3e-3) | {"data.train": models / "answers.jsonl"}
    job |= {"objective.teacher": models / "source", "run.init_from": models / "teacher"}
    student = Run(workspace, "student", job)
    plain = Run(workspace, "plain", job | {"objective.name": None, "objective.teacher": None})
    student.train()
    plain.train()
    measure = {"objective.name": "distill", "objective.teacher": models / "source"}
    distances = [json_from("eval", run.dir, measure)["loss"] for run in (student, plain)]
    assert distances[0] == pytest.approx(student.last("eval")["loss"], rel=1e-4)
    assert distances[0] < distances[1] / 4


def test_grpo_learns_a_task_from_its_rewards(workspace, jobs):
    run = Run(workspace, options=jobs["grpo"] | long(400, 1e-3) | {"objective.group_size": 8})
    run.train()
    assert sum(run.series("reward")[:3]) / 3 < 0.3
    assert run.last("eval")["reward"] > 0.8


def own_figures(run):
    names = {
        "loss",
        "grad_norm",
        "kl",
        "reward",
        "reward_margin",
        "completion_length",
        "clip_ratio",
    }
    steps = {event["step"]: event for event in run.events("step")}
    return {
        (place, name): event[name]
        for place, event in (steps | {"eval": run.last("eval")}).items()
        for name in names & event.keys()
    }


@pytest.mark.parametrize(("name", "adapters"), [*((name, False) for name in NAMES), ("kto", True)])
def test_a_killed_run_resumes_to_the_same_bits(workspace, alone, name, adapters):
    straight = alone(name, adapters)
    run = Run(workspace, options=straight.options | {"run.dir": workspace / "run"})
    saving = {"checkpoint.every": 2, "checkpoint.async": False}
    run.train(saving | signal_at(4, signal.SIGKILL), expect=-signal.SIGKILL)
    run.train(signal_at(0, 0))
    assert run.steps_of("restore") == [2]
    assert run.outcome() == straight.outcome()
    assert own_figures(run) == own_figures(straight)


@pytest.mark.parametrize(
    ("name", "adapters", "other"),
    [
        *((name, False, mesh(data=2)) for name in NAMES),
        *((name, name == "dpo", mesh(fsdp=2)) for name in NAMES),
        *((name, name != "dpo", {"data.micro_batch_size": 1}) for name in NAMES),
        *((name, False, ON_HOST) for name in ["dpo", "distill", "grpo-repeated"]),
        ("dpo", False, mesh(tensor=2)),
        ("kto", True, mesh(pipeline=2)),
        ("distill", False, mesh(tensor=2, pipeline=2)),
        ("dpo", False, mesh(context=2)),
        ("grpo-repeated", True, mesh(tensor=2)),
        ("grpo", False, mesh(pipeline=2)),
        ("grpo", False, {"objective.sampling_batch_size": 5, "backend.name": "reference"}),
    ],
    ids=lambda value: name_of(value) if isinstance(value, dict) else None,
)
def test_the_division_of_the_work_changes_no_figure(workspace, alone, name, adapters, other):
    straight = alone(name, adapters)
    run = Run(workspace, options=straight.options | {"run.dir": workspace / "run"} | other)
    run.train()
    assert own_figures(run) == pytest.approx(own_figures(straight), rel=1e-3, abs=1e-5)


def test_lost_scores_of_the_reference_are_computed_again_but_only_from_the_same_weights(
    workspace, models, alone
):
    shutil.copytree(models / "source", workspace / "source")
    straight = alone("dpo")
    options = {"run.dir": workspace / "run", "run.init_from": workspace / "source"}
    run = Run(workspace, options=straight.options | options)
    run.train({"run.steps": 2} | signal_at(0, 0))
    (run.dir / "reference.scores").unlink()
    run.train(signal_at(5, signal.SIGTERM), expect=PREEMPTED)
    shutil.rmtree(workspace / "source")
    Run(workspace, "source", SOURCE | {"data.train": models / "answers.jsonl"}).train()
    run.train(signal_at(0, 0))
    assert run.outcome() == straight.outcome()
    (run.dir / "reference.scores").unlink()
    assert "has other weights" in run.train({"run.steps": 7}, expect=FAILED).stderr


def test_a_reference_that_is_loaded_later_rounds_as_the_run_did(workspace, jobs):
    options = jobs["dpo"] | {"precision.dtype": "bf16"}
    straight, run = Run(workspace, "straight", options), Run(workspace, "run", options)
    straight.train()
    run.train({"run.steps": 2})
    run.train()
    assert run.outcome() == straight.outcome()


def test_a_reference_that_is_not_known_must_be_named(workspace, models, alone):
    pairs = {"objective.name": "dpo", "data.eval": models / "pairs.jsonl"}
    for checkpoint in (models / "source", alone("grpo").dir):
        assert "objective.reference" in refusal("eval", checkpoint, pairs, cwd=workspace)


def test_the_prompt_of_two_chats_is_neither_lost_nor_doubled(workspace):
    def chat(*texts):
        roles = {"s": "system", "q": "user", "a": "assistant"}
        return [{"role": roles[text[0]], "content": text} for text in texts]

    cases = [
        ("q1", ["q1"], "q1"),
        ("q1", ["s"], "s q1"),
        ("q1", ["a1", "q2"], "q1 a1 q2"),
        (chat("s", "q1"), ["q1"], "s q1"),
        (chat("q1"), ["s", "q1"], "s q1"),
        (chat("s", "q1"), ["s", "q1"], "s q1"),
        (chat("q1"), ["a1", "q2"], "q1 a1 q2"),
        (chat("q1"), [], "q1"),
        (None, ["q1"], "q1"),
    ]
    records = [
        {"prompt": prompt, "chosen": chat(*start, "ay"), "rejected": chat(*start, "an")}
        for prompt, start, _ in cases
    ]
    (workspace / "pairs.jsonl").write_text("\n".join(map(json.dumps, records)))
    job = {"objective.name": "dpo", "data.train": "pairs.jsonl", "data.eval_fraction": 0}
    job |= {"data.shuffle": False, "data.batch_size": len(cases)}
    job |= {f"data.chat.{role}_suffix": " " for role in ["system", "user", "assistant"]}
    rows = json_from("data", "show", job, cwd=workspace)
    shown = [bytes(row["tokens"]).decode().replace("\0", "").split(" ay")[0] for row in rows]
    assert shown == [expected for _, _, expected in cases]


@pytest.mark.parametrize(
    ("rule", "rewards"),
    [
        ({"reward": "exact_match"}, {" 7 ": 1, "7.0": 0}),
        ({"reward": "last_number"}, {"1 or 7.00": 1, "3-7": 1, "-7": 0, "7,000": 0, "no": 0}),
        ({"pattern": "<(.)>"}, {"<1><7>": 1, "<7><1>": 0, "7": 0}),
    ],
)
def test_the_built_in_rewards(workspace, parrot, rule, rewards):
    sets = {}
    for index, text in enumerate(rewards):
        record = {"prompt": chr(ord("a") + SAYINGS.index(text)), "answer": 7}
        (workspace / f"set{index}.jsonl").write_text(json.dumps(record))
        sets[f"data.eval_set.{index}.eval"] = f"set{index}.jsonl"
    objective = {"name": "grpo", "temperature": 0.01, "max_new_tokens": 12} | rule
    flags = {f"objective.{key}": value for key, value in objective.items()}
    result = json_from("eval", parrot.dir, sets, flags, cwd=workspace)
    assert [result[f"reward.set{index}"] for index in range(len(rewards))] == [*rewards.values()]


def test_an_answer_that_can_never_be_met_is_refused_at_the_start(workspace, jobs):
    said = Run(workspace, options=jobs["grpo"]).refusal({"objective.reward": "last_number"})
    assert "has no number" in said


def test_a_teacher_may_be_quantized_but_must_have_the_students_vocabulary(workspace, jobs, alone):
    run = Run(workspace, options=jobs["distill"] | {"objective.teacher_dtype": "int8"})
    other = Run(workspace, "other", {"model.vocab_size": 300, "run.steps": 1})
    other.train()
    assert "vocabular" in run.refusal({"objective.teacher": other.dir})
    assert "objective.teacher" in run.refusal({"objective.teacher": None})
    run.train()
    assert run.series("loss") != alone("distill").series("loss")
    assert run.series("loss") == pytest.approx(alone("distill").series("loss"), rel=0.05)


def test_records_of_another_shape_are_refused_with_the_objective_that_takes_them(
    workspace, models, jobs
):
    run = Run(workspace, options=jobs["dpo"])
    assert '"chosen"' in run.refusal({"data.train": models / "forms.jsonl"})
    assert "dpo" in run.refusal({"objective.name": None, "objective.sft_weight": None})


def test_a_reward_program_gets_the_records_and_stands_in_for_a_built_in_rule(workspace, alone):
    straight = alone("grpo")
    right = 'line["completion"] == line["record"]["answer"]'
    body = f"for line in lines: print(json.dumps(dict(reward={right})))"
    options = straight.options | {"run.dir": workspace / "run"} | reward_program(workspace, body)
    run = Run(workspace, options=options)
    run.train({"run.steps": 3})
    assert "reward.py" not in (run.dir / "config.toml").read_text()
    assert "--objective.reward_program" in run.refusal({"objective.reward_program": None})
    (workspace / "job.toml").write_text('[objective]\nreward_program = "reward.py"\n')
    flags = run.arguments({"objective.reward_program": None})
    assert "which no file may do" in refusal("job.toml", *flags, cwd=workspace)
    run.train()
    assert run.series("loss") == straight.series("loss")
    assert run.series("reward") == straight.series("reward")


@pytest.mark.parametrize(
    ("fault", "said", "others"),
    [
        ("sys.exit(3)", "ended with the exit code 3", mesh(data=2)),
        ("print('nan')", 'wrote the line "nan"', {}),
        ("print(1)", "wrote 25 rewards for 24 completions", {}),
        (
            "open('pid', 'w').write(str(os.getpid())); time.sleep(999)",
            "reward_seconds",
            {"objective.reward_seconds": 3},
        ),
    ],
)
def test_when_a_reward_program_fails_the_run_saves_and_stops(workspace, jobs, fault, said, others):
    score = "for line in lines: print(len(line['completion']))"
    third = "open('calls', 'a').write('.')\nif os.path.getsize('calls') > %d: "
    faulty = third % (2 * others.get("workers", 1)) + f"{fault}\n{score}"
    options = jobs["grpo"] | others | {"run.steps": 4, "data.eval_fraction": 0}
    run = Run(workspace, options=options | reward_program(workspace, faulty))
    assert said in run.train(expect=FAILED).stderr
    assert run.checkpoint_names() == {"2"}
    if "pid" in fault:
        wait_until(lambda: not is_alive(int((workspace / "pid").read_text())))
    straight = Run(workspace, "straight", options | reward_program(workspace, score))
    straight.train()
    run.train()
    assert run.outcome() == straight.outcome()
