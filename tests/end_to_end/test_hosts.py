"""Several hosts, and other programs that start workers."""

import os
import signal
import sys

import pytest
from driver import ENDLESS, Run, signal_at
from hosts import errors_of, launchers, listening_addresses, private_sockets, together, two_hosts
from program import DONE, FAILED, PREEMPTED, REFUSED, REPOSITORY, wait_until

MESH = {"mesh.fsdp": 2}
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]


@pytest.fixture
def hosts():
    with two_hosts() as pair:
        yield pair


@pytest.fixture
def run(workspace):
    return Run(workspace, options=MESH)


def straight_outcome(run, workers, options=None):
    straight = Run(run.workspace, "straight", MESH | {"workers": workers} | (options or {}))
    straight.train()
    return straight.outcome()


def test_two_hosts_stop_and_go_on_like_one(run, hosts):
    with together(run, *launchers(hosts, ENDLESS | {"workers": 2})) as processes:
        wait_until(lambda: run.events("step"), processes[0])
        pids = run.last("start")["pids"]
        assert listening_addresses([processes[0].pid, *pids[:2]]) == {hosts[0].address}
        assert listening_addresses([processes[1].pid, *pids[2:]]) == {hosts[1].address}
        processes[1].terminate()
        errors_of(processes, PREEMPTED)
    end = {"run.steps": run.last("step")["step"] + 3}
    with together(run, *launchers(hosts, end | {"workers": 2})) as processes:
        errors_of(processes, DONE)
    assert run.outcome() == straight_outcome(run, 4, end)


@pytest.mark.parametrize(("lost", "words"), [(0, "first host"), (1, "lost contact with rank 1")])
def test_a_lost_host_ends_the_other(run, hosts, lost, words):
    with together(run, *launchers(hosts, ENDLESS)) as processes:
        wait_until(lambda: run.events("step"), processes[0])
        processes.pop(lost).kill()
        assert words in errors_of(processes, FAILED)[0]


def test_a_cut_cable_ends_both_hosts_at_the_timeout(run, hosts):
    with together(run, *launchers(hosts, ENDLESS | {"mesh.timeout_seconds": 5})) as processes:
        wait_until(lambda: run.events("step"), processes[0])
        hosts[1].ip("link", "set", "cable", "down")
        first, second = errors_of(processes, FAILED)
    assert "rank 1 did not answer" in first
    assert "first host" in second


@pytest.mark.parametrize(("present", "words"), [(0, "node rank 1 did not come"), (1, "not answer")])
def test_a_host_does_not_wait_for_ever(run, hosts, present, words):
    with together(run, launchers(hosts, {"mesh.timeout_seconds": 4})[present]) as processes:
        [errors] = errors_of(processes, FAILED)
    assert "warning: waiting for" in errors
    assert words in errors
    assert not run.dir.exists()


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"optimizer.lr": 0.5}, "optimizer.lr is 0.5 here"),
        ({"workers": 2}, "--workers=2"),
        ({"data.train": "other.txt"}, "the same training data"),
        ({"run.dir": "elsewhere"}, "on a shared file system"),
    ],
)
def test_hosts_that_differ_are_refused(run, hosts, difference, words):
    (run.workspace / "other.txt").write_text("other text " * 80)
    with together(run, *launchers(hosts, second_options=difference)) as processes:
        for errors in errors_of(processes, REFUSED):
            assert words in errors
    assert not run.events()


def with_names(host, file, lines):
    """Goes before a command that is to run there with these lines as /etc/hosts."""
    file.write_text(lines)
    bind = 'mount --bind "$0" /etc/hosts && exec "$@"'
    return [*host.enter(), "unshare", "--mount", "sh", "-c", bind, file]


@pytest.mark.parametrize("starter", ["launcher", "elastic", "torchrun"])
def test_a_name_that_means_loopback_on_the_first_host_still_serves_all(workspace, hosts, starter):
    run = Run(workspace, options=ENDLESS | {"mesh.timeout_seconds": 20})
    starts = launchers(hosts, {"rendezvous": "first:29500"})
    for rank, start in enumerate(starts):
        meaning = ["127.0.1.1", hosts[0].address][rank]
        start["under"] = with_names(hosts[rank], workspace / f"hosts-{rank}", f"{meaning} first\n")
        if starter == "elastic":
            start["options"] |= {"elastic.enabled": True, "ckpt": "multitier"} | MESH
            start["options"] |= {"checkpoint.local_dir": f"ram-{rank}", "checkpoint.local_every": 2}
        elif starter == "torchrun":
            start["under"] += [
                *TORCHRUN,
                "--nnodes=2",
                "--master-addr=first",
                f"--node-rank={rank}",
            ]
            start["options"] = {}
    with together(run, *starts) as processes:
        wait_until(lambda: len(run.events("step")) > 10, processes[0])
        pids = run.last("start")["pids"]
        assert listening_addresses(pids) - {"0.0.0.0"} == {host.address for host in hosts}
        if starter == "elastic":
            for rank in range(2):
                wait_until(lambda rank=rank: [*workspace.glob(f"ram-{rank}/*/from-peer/[0-9]*")])
        os.kill(pids[0], signal.SIGTERM)
        wait_until(lambda: run.events("done"), processes[0])


@pytest.mark.parametrize("nodes", [1, 2])
def test_gloo_listens_on_each_interface_that_the_user_lists(run, hosts, nodes):
    for number, host in enumerate(hosts, 1):
        if number == 1:
            peer = ["peer", "name", "spare", "netns", str(hosts[1].holder)]
            host.ip("link", "add", "spare", "type", "veth", *peer)
        host.ip("address", "add", f"10.8.0.{number}/24", "dev", "spare")
        host.ip("link", "set", "spare", "up")
    alone = [{"under": hosts[0].enter(), "options": ENDLESS | {"workers": 2}}]
    starts = launchers(hosts, ENDLESS) if nodes == 2 else alone
    listed = {"env": {"GLOO_SOCKET_IFNAME": "spare,cable"}}
    with together(run, *(start | listed for start in starts)) as processes:
        wait_until(lambda: run.events("step"), processes[0])
        assert listening_addresses(run.last("start")["pids"][:1]) == {"10.7.0.1", "10.8.0.1"}


def test_an_interface_that_does_not_exist_is_refused(run):
    message = run.refusal({"workers": 2}, env={"GLOO_SOCKET_IFNAME": "lo,absent0"})
    assert "GLOO_SOCKET_IFNAME names 'absent0'" in message


# torchrun listens on every interface, so it too runs in a namespace.
def test_torchrun_starts_the_workers_of_two_hosts(run, hosts):
    flags = ["--nnodes=2", "--nproc-per-node=2", f"--master-addr={hosts[0].address}"]
    starts = [
        {"under": [*host.enter(), *TORCHRUN, *flags, f"--node-rank={rank}"]}
        for rank, host in enumerate(hosts)
    ]
    with together(run, *starts) as processes:
        errors_of(processes, DONE)
    assert run.outcome() == straight_outcome(run, 4)


def test_torchrun_restarts_killed_workers(run, hosts):
    under = [*hosts[0].enter(), *TORCHRUN, "--nproc-per-node=2", "--max-restarts=1"]
    long_job = {"run.steps": 60}
    with together(
        run, {"under": under, "options": long_job | {"checkpoint.every": 2}}
    ) as processes:
        wait_until(lambda: run.events("checkpoint"), processes[0])
        assert private_sockets(run.last("start")["pids"][0])  # A store of the run's own.
        os.kill(run.last("start")["pids"][1], signal.SIGKILL)
        errors_of(processes, DONE)
    assert len(run.events("restore")) == 1
    assert run.outcome() == straight_outcome(run, 2, long_job)


def slurm_task(rank, tasks_per_node):
    """What srun sets, on two nodes."""
    variables = {
        "JOB_ID": 4711,
        "STEP_ID": 0,
        "PROCID": rank,
        "LOCALID": rank % tasks_per_node,
        "NODEID": rank // tasks_per_node,
        "STEP_NUM_TASKS": 2 * tasks_per_node,
        "STEP_NUM_NODES": 2,
        "STEP_TASKS_PER_NODE": f"{tasks_per_node}(x2)",
        "STEP_NODELIST": "10.7.0.[1-2]",
    }
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@pytest.mark.parametrize(("tasks", "options"), [(2, {}), (1, {"workers": 2})])
def test_slurms_variables_say_where_to_meet(run, hosts, tasks, options):
    starts = [
        {"under": hosts[rank // tasks].enter(), "env": slurm_task(rank, tasks), "options": options}
        for rank in range(2 * tasks)
    ]
    with together(run, *starts) as processes:
        errors_of(processes, DONE)
    assert run.outcome() == straight_outcome(run, 4)


# As srun starts a task, here one that runs the program as its child.
AS_TASK = ["sh", "-c", 'SLURM_TASK_PID=$$ "$@"; exit $?', "-"]
FROM_A_TERMINAL = {"SLURM_PTY_PORT": "40000"}


def test_the_tasks_of_an_srun_typed_in_sallocs_shell_form_one_run(run, hosts):
    starts = [
        {"under": [*host.enter(), *AS_TASK], "env": slurm_task(rank, 1) | FROM_A_TERMINAL}
        for rank, host in enumerate(hosts)
    ]
    with together(run, *starts) as processes:
        errors_of(processes, DONE)
    assert run.last("start")["workers"] == 2


def test_a_command_typed_in_the_shell_of_srun_pty_is_alone(workspace, hosts):
    run = Run(workspace, options={"mesh.timeout_seconds": 4})
    shell = {"under": [*hosts[0].enter(), *AS_TASK], "start_new_session": True}
    with together(run, shell | {"env": slurm_task(0, 1) | FROM_A_TERMINAL}) as processes:
        errors_of(processes, DONE)
    assert run.last("start")["workers"] == 1


@pytest.mark.parametrize(("state", "requests"), [("RUNNING", "requeue 7\n"), ("COMPLETING", "")])
def test_the_slurm_example_requeues_a_stopped_run_unless_cancelled(run, state, requests):
    tools = run.workspace / "tools"
    tools.mkdir()
    slurm = {"srun": 'shift 2; exec "$@"', "squeue": f"echo {state}", "scontrol": 'echo "$@" >>log'}
    for name, script in slurm.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    (run.workspace / "log").touch()
    job = {"PATH": f"{tools}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "2"}
    start = {"under": [REPOSITORY / "examples/slurm.sh"], "env": job}
    for code in [PREEMPTED, DONE]:
        with together(run, start | {"options": signal_at(3, signal.SIGTERM)}) as processes:
            errors_of(processes, code)
        assert (run.workspace / "log").read_text() == requests
    assert run.steps_of("restore") == [3]
