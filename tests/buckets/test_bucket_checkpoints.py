"""Runs that save to S3, and the commands that read from there."""

import shutil
import signal
import subprocess

import pytest
from driver import ENDLESS, Run, flip_a_byte, refusal
from hosts import errors_of, together
from program import DONE, FAILED, json_from, trainer, wait_until
from seaweed import KEY, SECRET, free_ports
from stock_orbax import restore

EVERY = {"checkpoint.every": 10}


def steps_in(url):
    return [entry["step"] for entry in json_from("ckpt", "ls", url)]


def lose_the_disk(run):
    for name in ("run", "cache", "ram", "other host", "tokenizer"):
        shutil.rmtree(run.workspace / name, ignore_errors=True)


@pytest.mark.parametrize("checkpointer", ["orbax", "mdl", "emergency"])
def test_a_killed_run_that_loses_its_disk_ends_with_the_same_bits(
    server, url, workspace, straight, checkpointer
):
    job = EVERY | {"ckpt": checkpointer, "checkpoint.dir": url, "checkpoint.keep": 2}
    local = {"checkpoint.local_dir": "ram"} if checkpointer == "emergency" else {}
    run = Run(workspace, options=job | local | {"checkpoint.async": False, "log.level": "debug"})
    with run.in_background(
        ENDLESS | {"checkpoint.every": 10**6, "checkpoint.at_steps": [7]}
    ) as process:
        wait_until(lambda: "persistent" in run.values("checkpoint", "tier"), process)
    lose_the_disk(run)
    run.train({"run.steps": 30, "checkpoint.at_steps": []})
    assert run.last("restore")["step"] == 7 and run.last("restore")["path"].startswith(url)
    assert run.digest() == straight.digest()
    assert steps_in(url) == [20, 30]
    hidden = {key.split("/")[0] for key in server.keys(url) if key.startswith(".")}
    assert hidden == {".commits"}
    assert not (run.dir / ".uploads").exists()

    server.rclone("copy", url, workspace / "copy")
    for file in filter(lambda path: path.is_file(), workspace.rglob("*")):
        assert not any(word.encode() in file.read_bytes() for word in (KEY, SECRET)), file
    if checkpointer == "orbax":
        assert restore(workspace / "copy")[0] == [20, 30]


@pytest.mark.parametrize(
    "options",
    [{"ckpt": "orbax"}, {"ckpt": "mdl", "transform.lora.rank": 2}],
    ids=["orbax", "mdl with frozen weights"],
)
def test_hosts_with_no_folder_in_common_save_their_shards(server, url, workspace, options):
    job = options | {"mesh.fsdp": 2, "run.steps": 6, "model.vocab_size": 259}
    on_disk = Run(workspace, "on-disk", job)
    on_disk.train({"workers": 2})
    run = Run(workspace, options=job | {"checkpoint.dir": url})
    for steps in (3, 6):
        lose_the_disk(run)
        meeting = {"nodes": 2, "rendezvous": f"127.0.0.1:{free_ports(1)[0]}", "run.steps": steps}
        second = {"options": meeting | {"node-rank": 1, "run.dir": "other host/run"}}
        second["env"] = {"XDG_CACHE_HOME": str(workspace / "other host/cache")}
        with together(run, {"options": meeting | {"node-rank": 0}}, second) as hosts:
            errors_of(hosts, DONE)
    assert run.last("restore")["step"] == 3
    assert run.digest() == on_disk.digest()
    assert not [key for key in server.keys(url) if ".scratch" in key]
    server.rclone("copy", url, workspace / "copy")
    assert json_from("ckpt", "verify", workspace / "copy")["sound"]


def test_a_second_writer_is_refused_and_one_that_was_replaced_commits_nothing(
    server, url, workspace
):
    run = Run(workspace, options={"checkpoint.dir": url})
    other = Run(workspace, "other", {"checkpoint.dir": url})
    with run.in_background(ENDLESS, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: run.events("step"), process)
        process.send_signal(signal.SIGSTOP)
        assert f"is in use by process {process.pid}" in other.train(expect=2).stderr
        # From another host, its silence is all that can be seen.
        (lease,) = server.keys(f"{url}/.lease")
        (workspace / "lease").write_text("process 1 on elsewhere\n")
        server.rclone("copyto", workspace / "lease", f"{url}/.lease/{lease}")
        other.train()
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        assert "no longer this run's folder" in errors_of([process], FAILED)[0]
    assert steps_in(url) == [30]


def test_damage_and_going_back_set_checkpoints_aside(server, url, workspace, straight):
    run = Run(workspace, options=EVERY | {"checkpoint.dir": url})
    run.train()
    server.rclone("copy", f"{url}/30", workspace / "30")
    flip_a_byte(workspace / "30")
    server.rclone("copy", workspace / "30", f"{url}/30", "--ignore-times")
    run.train()
    assert run.last("restore")["step"] == 20 and run.digest() == straight.digest()
    run.train({"run.resume": 20, "run.steps": 25})
    assert steps_in(url) == [10, 20, 25]
    assert not json_from("ckpt", "verify", f"{url}/30.set-aside", expect=FAILED)["sound"]
    assert json_from("ckpt", "verify", f"{url}/30.set-aside-2")["sound"]


def test_checkpoints_that_were_copied_there_are_left_alone(server, url, workspace, straight):
    server.rclone("copy", straight.dir / "checkpoints", url)
    before = server.keys(url)
    run = Run(workspace, options={"checkpoint.dir": url})
    assert "no run has committed it" in run.train(expect=2).stderr
    assert server.keys(url) == before
    assert json_from("ckpt", "show", url)["step"] == 30


def test_the_commands_take_urls_and_find_the_tokenizer_there(url, workspace):
    job = EVERY | {"checkpoint.dir": url, "eval.every": 10, "data.tokenizer": "tokenizer"}
    job |= {"ckpt": "emergency", "checkpoint.local_dir": "ram", "checkpoint.local_every": 2}
    run = Run(workspace, options=job | {"transform.lora.rank": 2, "data.eval_fraction": 0.3})

    def command(*arguments):
        return trainer(*arguments, cwd=workspace).stdout

    command("data", "train-tokenizer", "text.txt", "--vocab-size=262", "--out=tokenizer")
    with run.in_background(ENDLESS | {"checkpoint.every": 10**6, "eval.every": 0}) as process:
        wait_until(lambda: run.events("checkpoint"), process)
    assert json_from("ckpt", "show", run.dir)["step"] > 0  # Its frozen weights are in the bucket.
    lose_the_disk(run)
    command("data", "train-tokenizer", "text.txt", "--vocab-size=262", "--out=tokenizer")
    run.train({"run.steps": 10})
    lose_the_disk(run)
    run.train()
    assert run.last("restore")["step"] == 10
    best = min(run.events("eval"), key=lambda event: event["loss"])["step"]
    sample = command("generate", run.dir, "--tokens=8")
    lose_the_disk(run)
    assert command("generate", url, "--tokens=8") == sample
    assert json_from("ckpt", "show", f"{url}@best")["step"] == best

    assert command("ckpt", "convert", url, f"{url}-mdl", "--to=mdl").endswith("checkpoint_30.mdl\n")
    command("ckpt", "diff", f"{url}@30", f"{url}-mdl")
    export = ("ckpt", "convert", url, f"{url}-hf", "--to=hf", "--merge-lora")
    command(*export)
    assert "exists already" in trainer(*export, expect=2).stderr
    for name, source in (("ours", f"{url}/30"), ("theirs", f"{url}-hf")):
        tuned = Run(workspace, name, {"run.init_from": source, "optimizer.lr": 1e-3})
        tuned.train({"run.steps": 1})
        assert tuned.config()["run"]["init_from"] == source
        assert tuned.config()["model"]["vocab_size"] == 262


def test_mistakes_are_refused_with_their_remedy(url, workspace):
    run = Run(workspace)

    def message(folder, options=None, **env):
        return run.train({"checkpoint.dir": folder} | (options or {}), expect=2, env=env).stderr

    assert "create it" in message("s3://no-such-bucket/run")
    assert "check the credentials" in message(url, AWS_SECRET_ACCESS_KEY="wrong")
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    assert "check the network" in message(url, AWS_ENDPOINT_URL_S3=closed, AWS_MAX_ATTEMPTS="1")
    assert "--ckpt=emergency" in message(url, {"ckpt": "multitier"})
    for secretive in (f"s3://{KEY}:{SECRET}@bucket/run", f"{url}?X-Amz-Signature={SECRET}"):
        for text in (message(secretive), refusal("ckpt", "show", secretive, cwd=workspace)):
            assert "no key, password or query" in text and SECRET not in text
    assert "there is no run or checkpoint at s3:" in trainer("generate", url, expect=2).stderr
