"""`preflight run -- COMMAND` and `env --format dotenv` on lab clusters."""

import json
import signal
import sys

import psutil
import pytest

from support.lab import Nic, wait_until

# A grandchild in a session of its own, as torchrun's workers are.
LINGER = "setsid sleep 999 & echo running; wait"


def launch(lab, script, *flags):
    return lab.popen(["env", "--default-signal", *lab.command("--format", "text", *flags, "--", "sh", "-c", script)])


def await_lines(running, text, count):
    while count:
        line = running.stdout.readline()
        assert line, running.stderr.read()
        count -= line.endswith(f": {text}\n")


@pytest.fixture
def fake_torchrun(lab):
    """Shows what torchrun would be given."""
    (lab.folder / "train.py").touch()
    path = lab.folder / "torchrun"
    path.write_text('#!/bin/sh\necho "got $PET_NODE_RANK/$PET_NNODES $PET_MASTER_ADDR:$PET_MASTER_PORT $*"\n')
    path.chmod(0o755)
    return str(path)


def test_each_node_runs_the_command_here_with_its_settings(lab):
    lab.cluster(2)
    lab.nodes["n2"].nics = [Nic("enp1s0", "10.20.0.2/16", "lan")]
    listeners = "$(ss -Htlnp | grep -v :22 | grep -vc pid=$PPID,)"  # besides sshd's and that of the job's keeper
    script = f'echo $PET_NODE_RANK $GLOO_SOCKET_IFNAME "$OWN" $PWD {listeners}; printf end >&2'
    outcome = lab.finish(launch(lab.start(), script, "--env", "OWN=a  b", "--master-addr", "n2"))
    assert outcome.status == 0, outcome.stderr
    assert sorted(outcome.stdout.splitlines()[-2:]) == [
        f"n1: 1 eth0 a  b {lab.folder} 0",
        f"n2: 0 enp1s0 a  b {lab.folder} 0",
    ]
    assert sorted(outcome.stderr.splitlines()[-2:]) == ["n1: end", "n2: end"]


def test_nothing_starts_where_a_node_fails_or_lacks_the_command(lab):
    lab.cluster(3).start()
    outcome = lab.preflight("--", "no-such-program")
    assert outcome.status == 2 and outcome.stderr.startswith("preflight: no such command on n[1-3]: no-such-program.")
    assert "/usr/bin" in outcome.stderr and "--python" in outcome.stderr
    lab.firewall("n3", "meta l4proto tcp reject with tcp reset")
    outcome = lab.preflight("--", "touch", "started")
    assert (outcome.status, outcome.alarms) == (1, [("link.blocked", "n3")])
    assert not (lab.folder / "started").exists()


def test_one_failure_ends_the_others_and_is_explained(lab):
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    script = f"if [ $PET_NODE_RANK = 1 ]; then seq 300000; echo '{error}' >&2; exit 7; fi; {LINGER}"
    outcome = lab.finish(launch(lab.cluster(3).start(), script))
    assert outcome.status == 7 and "gpu.memory" in outcome.stderr and "n2 exited with status 7" in outcome.stderr
    assert [line for line in outcome.stdout.splitlines() if line.startswith("n2: ")] == [
        f"n2: {number}" for number in range(1, 300001)
    ]
    assert not lab.leftovers()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_preflight(lab, number):
    running = launch(lab.cluster(2).start(), LINGER)
    await_lines(running, "running", 2)
    psutil.Process(running.pid).children()[0].send_signal(number)
    assert lab.finish(running).status == (130 if number == signal.SIGINT else -number)
    assert not lab.leftovers(15)


def test_output_that_nobody_reads_holds_the_job_up_and_is_not_lost(lab):
    running = launch(lab.cluster(2).start(), "echo running; yes $(printf %0999d 0) | head -n 60000; touch done")
    await_lines(running, "running", 1)
    assert not wait_until((lab.folder / "done").exists, 3)
    lines = 0
    for block in iter(lambda: running.stdout.read(1 << 20), ""):
        lines += block.count("\n")
    assert (running.wait(), lines) == (0, 2 * 60_000 + 1)


def test_a_taken_port_is_replaced_unless_torchrun_names_it(lab, fake_torchrun):
    lab.cluster(2).start()
    listen = "import socket; s = socket.create_server(('', 29500)); print(flush=True); input()"
    holder = lab.popen([sys.executable, "-c", listen], "n1", stdin=-1)
    holder.stdout.readline()
    outcome = lab.preflight("--", fake_torchrun, "train.py")
    assert outcome.status == 0 and "n2: got 1/2 10.20.0.1:29501 train.py" in outcome.stderr
    outcome = lab.preflight("--", fake_torchrun, "--master-port=29500", "train.py")
    assert outcome.status == 1 and "got" not in outcome.stderr.split() and "port 29501" in outcome.stderr
    lab.finish(holder, "\n")


def test_the_printed_c10d_fixes_are_confirmed(lab, fake_torchrun):
    lab.cluster(2)
    for node in lab.nodes.values():
        node.hostname, node.hosts = f"own-{node.name}", f"127.0.1.1 own-{node.name}\n"
    lab.start()
    c10d = ["--output", "report.json", "--", fake_torchrun, "--rdzv-backend=c10d", "--rdzv-endpoint=10.20.0.1"]

    def codes():
        return [finding["code"] for finding in json.loads((lab.folder / "report.json").read_text())["findings"]]

    assert lab.preflight(*c10d, "train.py").status == 1 and "rendezvous.hostname" in codes()
    outcome = lab.preflight(*c10d, "--rdzv-conf", "is_host=1", "--local-addr", "{host}", "train.py")
    assert outcome.status == 0 and "rendezvous.hostname" not in codes()
    assert "--local-addr n2 train.py" in outcome.stderr


def test_dotenv_holds_shared_values_and_refuses_others(lab):
    lab.cluster(3)
    lab.nodes["n3"].nics = [Nic("enp1s0", "10.20.0.3/16", "lan")]
    lab.start()
    outcome = lab.preflight("--format", "dotenv", "--env", "NCCL_IB_HCA==mlx5_0", verb="env", hosts="n1,n2")
    assert outcome.status == 0
    assert {"GLOO_SOCKET_IFNAME=eth0", "NCCL_IB_HCA==mlx5_0", "MASTER_PORT=29500"} <= set(outcome.stdout.splitlines())
    outcome = lab.preflight("--format", "dotenv", verb="env")
    assert (outcome.status, outcome.stdout) == (1, "") and "different values of GLOO_SOCKET_IFNAME" in outcome.stderr
