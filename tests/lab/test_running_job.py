"""A job under `preflight run -- COMMAND`, while connections, nodes and readers fail around it."""

import os
import re
import signal
import subprocess

import pytest

from support.lab import wait_until
from support.running import FILES, UNTIL_TOLD, Running, keeper, saved

CUT = "nft 'table inet cut { chain in { type filter hook input priority 0; drop; }; }'"


def test_the_job_goes_on_when_sshd_drops_a_silent_login_node(lab):
    lab.cluster(2, sshd="ClientAliveInterval 1\nClientAliveCountMax 4").start()
    script = f"{UNTIL_TOLD}; seq 1000000; touch done$PET_NODE_RANK"  # more than fits while the login node listens
    job = Running(lab, script, "--node-timeout", "2").started()
    with job.suspended():
        assert wait_until(lambda: all("Timeout" in (lab.folder / n / "sshd.log").read_text() for n in lab.nodes))
        (lab.folder / "go").touch()
        assert wait_until(lambda: len(list(lab.folder.glob("done?"))) == 2)
    assert job.status() == 0, job.output[-2000:]
    assert re.findall(r"^n2: (\d+)$", job.output, re.MULTILINE) == list(map(str, range(1, 1000001)))
    assert not lab.leftovers()


def test_a_killed_connection_is_replaced_and_a_killed_keeper_ends_the_job(lab):
    script = f"trap '' TERM; {UNTIL_TOLD}; echo still here; setsid sleep 999 & wait"
    job = Running(lab.cluster(2).start(), script, "--transport", "openssh", "--stop-timeout", "1", *FILES).started()
    next(child for child in job.preflight.children() if "n2" in child.cmdline()).kill()
    (lab.folder / "go").touch()
    job.until(": still here", 2)
    keeper(lab, "n2").kill()
    assert job.status() == 1 and "n2 was lost" in job.output
    assert saved(lab) == (["pass", "fail"], ["n1"], [])
    assert not lab.leftovers()


def test_a_node_that_nobody_reaches_is_reported_ended_and_drained(lab):
    job = Running(lab.cluster(3).start(), UNTIL_TOLD, "--node-timeout", "7", *FILES).started()
    lab.unplug("n2")
    assert job.status() == 1
    assert "Nobody can reach n2" in job.output and "FAIL agent.lost n2" in job.output
    assert saved(lab) == (["pass", "fail", "pass"], ["n1", "n3"], ["n2"])
    assert not lab.leftovers(15)


def test_the_job_ends_without_the_login_node_and_no_node_is_blamed(lab):
    job = Running(lab.cluster(2).start(), UNTIL_TOLD, "--disconnect-timeout", "6", *FILES).started()
    lab.sh(CUT)
    assert job.status() == 1 and "--disconnect-timeout" in job.output
    assert saved(lab)[1:] == (["n1", "n2"], [])
    assert not lab.leftovers(15)


def test_handlers_get_warnings_and_can_save_when_preflight_is_killed(lab):
    handlers = "trap 'echo warned' USR1; trap 'sleep 1; echo saving && touch saved$PET_NODE_RANK; exit' TERM"
    (lab.folder / "train").write_text(f"{handlers}; {UNTIL_TOLD}")
    job = Running(lab.cluster(2).start(), "bash train | tee /dev/null").started()
    job.preflight.send_signal(signal.SIGUSR1)
    job.until(": warned", 2).preflight.kill()
    assert wait_until(lambda: len(list(lab.folder.glob("saved?"))) == 2)
    assert not lab.leftovers()


def test_what_a_successful_command_leaves_is_left_alone(lab):
    script = "echo running; (until [ -e go ]; do sleep 0.1; done; echo late; touch uploaded$PET_NODE_RANK) &"
    job = Running(lab.cluster(2).start(), script, "--stop-timeout", "1")
    assert job.status() == 0 and "left processes running on n[1-2]" in job.output
    (lab.folder / "go").touch()
    assert wait_until(lambda: len(list(lab.folder.glob("uploaded?"))) == 2)
    assert not lab.leftovers()


def test_a_pipe_that_does_not_block_gets_every_line(lab):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    job = Running(lab.cluster(2).start(), "seq 100000; exit 4", stdout=writer, stderr=writer)
    os.close(writer)
    with open(reader, "rb", buffering=512) as pipe:
        lines = list(pipe)
    assert sum(line.startswith((b"n1: ", b"n2: ")) for line in lines) == 200_000
    assert job.status() == 4 and b"The job failed" in lines[-1]


def test_a_stalled_reader_hides_no_failure_and_a_program_error_drains_nobody(lab):
    script = "seq 200000; [ $PET_NODE_RANK = 0 ] || { echo no such dataset >&2; exit 3; }; sleep 999"
    job = Running(lab.cluster(2).start(), script, "--stop-timeout", "1", *FILES, stdout=subprocess.PIPE)
    assert job.status() == 3
    last_screen = "\n".join(job.output.splitlines()[-12:])
    assert re.search(r"FAIL \S+ n2", last_screen) and "no such dataset" in last_screen
    rest = re.search(r"the rest is in (\S+)\.\n", job.output)[1]
    with open(rest) as file:
        assert "n2: 200000\n" in file.read()
    os.unlink(rest)
    assert saved(lab)[1:] == (["n1", "n2"], [])


@pytest.mark.parametrize(("failing", "status"), [("2", 0), ("[12]", 5)])
def test_an_elastic_job_goes_on_while_enough_nodes_run_it(lab, failing, status):
    torchrun = lab.folder / "torchrun"
    torchrun.write_text(f"#!/bin/sh\ncase $PET_NODE_RANK in {failing}) exit 5; esac; {UNTIL_TOLD}\n")
    torchrun.chmod(0o755)
    (lab.folder / "train.py").touch()
    job = Running(lab.cluster(3).start(), [torchrun, "--nnodes", "2:3", "train.py"]).until("The job goes on with 2")
    if not status:
        (lab.folder / "go").touch()
    assert job.status() == status
