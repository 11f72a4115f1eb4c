"""`run -- COMMAND` and `env` where the cable of the fast network is out on one node."""

import shlex

from support.lab import PREFLIGHT, Nic

JOB = ["--", "sh", "-c", "echo on $NCCL_SOCKET_IFNAME"]


def test_the_job_waits_for_a_choice_and_both_printed_commands_start_it(lab):
    lab.cluster(3, after=lambda number: [Nic("ib0", f"10.1.0.{number}/24", "fabric")]).start()
    for node in lab.nodes:
        lab.shape(node, "eth0", "20mbit")
    lab.unplug("n3", "ib0")
    stopped = lab.preflight("--format", "text", *JOB)
    assert (stopped.status, ": on " in stopped.stdout) == (1, False)
    lines = stopped.stderr.replace("\\\n", "").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("  preflight ")]
    without_n3, slower = (lab.run([*PREFLIGHT, *command]) for command in commands)
    assert (without_n3.status, without_n3.stdout.count(": on ib0")) == (0, 2)
    assert (slower.status, slower.stdout.count(": on eth0")) == (0, 3)
    assert lab.preflight(verb="env").stdout == "false\n"


def test_env_prints_nothing_after_a_warning_under_strict(lab):
    lab.cluster(2).start().sh("ip link set eth0 mtu 1400", "n2")
    assert "export NCCL_SOCKET_IFNAME=eth0" in lab.preflight(verb="env").stdout
    strict = lab.preflight("--strict", verb="env")
    assert (strict.status, strict.stdout) == (1, "false\n")
    assert "--strict is given" in strict.stderr
