"""`preflight gate` on lab clusters: who joins, who dies, and what starts."""

import sys

import pytest

from support.gates import SAY_STARTED, Gates, endings
from support.lab import Nic, wait_until

ALL_STARTED, NONE_STARTED = {(0, True)}, {(1, False)}
SLOW_CHECKS = ("--probe-timeout", "3")  # with a blocked network that the job does not need, the mesh takes a while


def slow_cluster(lab, size):
    lab.cluster(size, after=lambda number: [Nic("eth1", f"10.30.0.{number}/16", "other")]).start()
    lab.firewall("n2", "iif eth1 drop")


def test_each_process_becomes_the_command_with_its_own_settings(lab):
    lab.cluster(2)
    lab.nodes["n2"].nics = [Nic("enp1s0", "10.20.0.2/16", "lan")]
    lab.start()
    bind = f"{sys.executable} -c 'import socket; socket.socket().bind((\"\", 29500))'"
    # Signals 1 to 28 only: glibc's posix_spawn, which make uses, leaves its own signals 32 and 33 ignored for good.
    ignored = "$(grep SigIgn /proc/$$/status | tail -c 8)"
    script = f"echo $GLOO_SOCKET_IFNAME $NCCL_DEBUG $OWN $(ulimit -Sn) ignores {ignored}; {bind}"
    gates = Gates(lab, "--env", "OWN=flag", "--", "sh", "-c", script)
    limited = ["env", "--default-signal", "sh", "-c", 'ulimit -Sn 5000; exec "$@"', "sh"]
    outcomes = gates.start("n1", before=limited, NCCL_DEBUG="WARN").start("n2", before=limited).finish()
    assert [(outcome.status, outcome.stdout.splitlines()[-1]) for outcome in outcomes.values()] == [
        (0, "eth0 WARN flag 5000 ignores 0000000"),
        (0, "enp1s0 flag 5000 ignores 0000000"),
    ]
    assert gates.report["command"] == "gate" and not lab.leftovers()


def test_a_failure_stops_every_node_and_reaches_the_termination_log(lab):
    lab.cluster(3).start().firewall("n3", "meta l4proto tcp reject with tcp reset")
    lab.sh("mkdir dev; touch dev/null dev/termination-log")
    in_a_pod = ["unshare", "--mount", "sh", "-c", 'mount -B /dev/null dev/null; mount -R dev /dev; exec "$@"', "sh"]
    gates = Gates(lab, "--good-hosts", "good", *SAY_STARTED).start("n1").start("n2", before=in_a_pod).start("n3")
    outcomes = gates.finish()
    assert endings(outcomes) == NONE_STARTED and all("link.blocked" in o.stdout for o in outcomes.values())
    assert "link.blocked on n3" in (lab.folder / "dev/termination-log").read_text()
    assert (lab.folder / "good").read_text() == "n1\nn2\n"


def test_a_wrong_mtu_is_named_though_the_gate_itself_uses_that_network(lab):
    lab.cluster(3).start().send_single_packets("eth0")
    lab.sh(f"ip link set {lab.port('n3', 'eth0')} mtu 1200")
    gates = Gates(lab, *SAY_STARTED).start_all()
    assert endings(gates.finish()) == NONE_STARTED and gates.alarms == [("link.mtu", "n3")]


def test_a_service_address_that_forwards_to_node_zero_is_no_fault(lab):
    lab.cluster(2, hosts="10.96.0.7 service\n").start()
    forward = "table ip k { chain o { type nat hook output priority -100; ip daddr 10.96.0.7 dnat to 10.20.0.1; }; }"
    for node in lab.nodes:
        lab.sh(f"ip route add 10.96.0.0/16 dev eth0; nft '{forward}'", node)
    gates = Gates(lab, *SAY_STARTED).start_all(MASTER_ADDR="service")
    assert endings(gates.finish()) == ALL_STARTED and gates.alarms == []


def test_what_the_job_and_its_framework_need_is_checked(lab):
    lab.cluster(2).nodes["n2"].boot = f"mount -t tmpfs local {lab.folder}/code"
    lab.sh("mkdir code; touch code/train.py helper.py")
    needs = ["--require-path", "code/train.py", "--require-import", "helper", "--framework", "ray"]
    gates = Gates(lab.start(), *needs, *SAY_STARTED).start_all()
    assert endings(gates.finish()) == NONE_STARTED
    assert ("job.missing", "n2") in gates.alarms and "check.incomplete" not in dict(gates.alarms)


def test_a_node_without_the_interpreter_is_named(lab):
    gates = Gates(lab.cluster(2).start(), *SAY_STARTED).start("n1").start("n2", "--python", "/no/python")
    assert endings(gates.finish()) == NONE_STARTED and gates.alarms == [("agent.no-python", "n2")]


def test_a_node_with_a_process_for_each_gpu_is_checked_once(lab):
    lab.cluster(2).start()
    gates = Gates(lab, "--", "sh", "-c", "echo started; echo $CUDA_VISIBLE_DEVICES", count=4)
    for rank in range(4):
        gates.start(f"n{rank // 2 + 1}", name=rank, RANK=rank, LOCAL_RANK=rank % 2, CUDA_VISIBLE_DEVICES=rank % 2)
    outcomes = gates.finish()
    assert endings(outcomes) == ALL_STARTED
    assert [outcome.stdout.split()[-1] for outcome in outcomes.values()] == ["0", "1", "0", "1"]
    checked = [{setting["name"]: setting["value"] for setting in node["settings"]} for node in gates.report["nodes"]]
    assert [own["CUDA_VISIBLE_DEVICES"] for own in checked] == ["0,1", "0,1"]


def test_gpus_that_only_other_processes_can_see_are_not_passed_in_silence(lab):
    lab.cluster(1).start()
    gates = Gates(lab, count=2)
    for rank in range(2):
        gates.start("n1", name=rank, RANK=rank, CUDA_VISIBLE_DEVICES=0)
    gates.finish()
    assert gates.alarms == [("check.incomplete", "n1")]


def test_nodes_that_cannot_join_say_why_and_are_listed(lab):
    lab.cluster(5).start()
    gates = Gates(lab, "--join-timeout", "8", *SAY_STARTED)
    gates.start("n1", PREFLIGHT_TOKEN="right").start("n2", PREFLIGHT_TOKEN="right")
    outcomes = gates.start("n3", MASTER_ADDR="nobody").start("n4", MASTER_PORT=9).start("n5").finish()
    assert endings(outcomes) == NONE_STARTED
    assert gates.alarms == [("node.missing", "node-rank-2 node-rank-3 node-rank-4")]
    causes = ["node.missing", "node.missing", "master.unresolved", "master.unreachable", "PREFLIGHT_TOKEN"]
    assert all(cause in outcome.stdout for cause, outcome in zip(causes, outcomes.values(), strict=True)), outcomes


@pytest.mark.parametrize("victim", ["n1", "n2"])
def test_a_restarted_pod_joins_again(lab, victim):
    lab.cluster(3).start()
    gates = Gates(lab, *SAY_STARTED).start("n1").start("n2")
    gates.await_connection("n2")
    gates.kill(victim)
    assert endings(gates.start("n3").start(victim).finish()) == ALL_STARTED


def test_a_pod_that_vanished_without_closing_its_connection_is_replaced(lab):
    lab.cluster(3).start()
    gates = Gates(lab, "--agent-timeout", "4", *SAY_STARTED).start("n1").start("n2", name="n2 before")
    gates.await_connection("n2 before")
    gates.process("n2 before").suspend()
    gates.start("n2").start("n3")
    outcomes = {name: lab.finish(gates.running[name]) for name in lab.nodes}
    gates.kill("n2 before")
    assert endings(outcomes) == ALL_STARTED


@pytest.mark.parametrize("victim", ["n1", "n3"])
@pytest.mark.parametrize("end", ["kill", "suspend", "terminate"])
def test_no_node_starts_when_one_dies_during_the_checks(lab, victim, end):
    slow_cluster(lab, 3)
    gates = Gates(lab, *SLOW_CHECKS, "--agent-timeout", "4", *SAY_STARTED).start_all()
    gates.await_agent(victim)
    getattr(gates.process(victim), end)()
    outcomes = {name: lab.finish(process) for name, process in gates.running.items() if name != victim}
    assert endings(outcomes) == NONE_STARTED
    cause = "run.interrupted" if (victim, end) == ("n1", "terminate") else "agent.lost"
    assert all(cause in outcome.stdout for outcome in outcomes.values()), outcomes
    if end == "suspend":
        gates.kill(victim)
    assert not lab.leftovers(10)


def test_a_waiting_process_that_dies_stops_the_job_too(lab):
    slow_cluster(lab, 2)
    gates = Gates(lab, *SLOW_CHECKS, *SAY_STARTED, count=3).start_all().start("n2", name="second", RANK=2)
    gates.await_agent("n2")
    gates.kill("second")
    assert endings(gates.finish()) == NONE_STARTED and gates.alarms == [("agent.lost", "n2")]


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"RANK": 1}, "both have rank 1"),
        ({"RANK": 0}, "both have rank 0"),
        ({"WORLD_SIZE": 4}, "the job's size is 3 on n1, but 4 on n3"),
        ({"arguments": ["--", "no-such-program"]}, "no such command: no-such-program"),
        ({"arguments": ["--strict"]}, "only one is given a COMMAND"),
    ],
)
def test_bad_input_on_one_node_gives_one_line_on_all(lab, odd, cause):
    lab.cluster(3).start()
    gates = Gates(lab, *SAY_STARTED).start("n1").start("n2")
    gates.await_connection("n2")
    for outcome in gates.start("n3", **odd).finish().values():
        assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1) and cause in outcome.stderr


CROWD = """
import os, socket, sys
held = []
junk = [b"", b"", b"GET / HTTP/1.1\\r\\n\\r\\n", os.urandom(20000), b"!" + b"[" * 5000 + b"\\n"]
for number in range(900):
    held.append(socket.create_connection(("n1", 29500)))
    try:
        held[-1].sendall(junk[number % 5])
    except OSError:
        pass
print(flush=True)
sys.stdin.read()
"""


def test_strangers_on_the_port_do_not_disturb_the_run(lab):
    lab.cluster(2).start()
    gates = Gates(lab, *SAY_STARTED).start("n1", before=["prlimit", "--nofile=300"])
    assert wait_until(lambda: ":29500" in lab.sh("ss -Htln", "n1"))
    crowd = lab.popen([sys.executable, "-c", CROWD], "n2", stdin=-1)
    assert crowd.stdout.readline() == "\n"
    assert endings(gates.start("n2").finish()) == ALL_STARTED
    lab.finish(crowd)


HOLD_THE_PORT = """
import socket
server = socket.create_server(("", 29500))
print(flush=True)
print(server.accept()[0].recv(9))
input()
"""
SAY_PORT = ("--", "sh", "-c", "echo started; echo $MASTER_PORT")


def hold_master_port(lab):
    holder = lab.popen([sys.executable, "-c", HOLD_THE_PORT], "n1", stdin=-1)
    holder.stdout.readline()
    return holder


def test_with_the_master_port_taken_all_start_on_another_and_its_holder_gets_no_byte(lab):
    holder = hold_master_port(lab.cluster(3).start())
    gates = Gates(lab, "--connect-timeout", "1", *SAY_PORT).start_all()
    outcomes = gates.finish()
    assert endings(outcomes) == ALL_STARTED and gates.alarms == [("master.port-in-use", "n1")]
    assert {outcome.stdout.split()[-1] for outcome in outcomes.values()} == {"29501"}
    assert lab.finish(holder, "\n").stdout == "b''\n"


def test_all_stop_when_torchrun_insists_on_a_master_port_that_is_taken(lab):
    holder = hold_master_port(lab.cluster(2).start())
    torchrun = ["--", sys.executable, "-m", "torch.distributed.run", "--master-port=29500", "train.py"]
    outcomes = Gates(lab, "--connect-timeout", "1", *torchrun).start_all().finish()
    assert endings(outcomes) == NONE_STARTED and all("master.port-in-use" in o.stdout for o in outcomes.values())
    lab.finish(holder, "\n")


def test_a_process_of_another_job_neither_stops_the_job_nor_takes_a_place_in_it(lab):
    lab.cluster(2).start()
    gates = Gates(lab, *SAY_STARTED).start("n1", PBS_JOBID=101)
    assert wait_until(lambda: ":29500" in lab.sh("ss -Htln", "n1"))
    stale = Gates(lab, "--join-timeout", "1", *SAY_STARTED)
    stale.start("n2", name="same size", PBS_JOBID=100).start("n2", name="other size", PBS_JOBID=100, WORLD_SIZE=5)
    outcomes = stale.finish()
    assert endings(outcomes) == NONE_STARTED
    assert all(
        "another job" in " ".join(o.stdout.split()) and "PBS_JOBID=101" in o.stdout for o in outcomes.values()
    ), outcomes
    assert endings(gates.start("n2", PBS_JOBID=101).finish()) == ALL_STARTED


def test_a_job_gets_past_the_node_zero_of_an_earlier_job(lab):
    lab.cluster(2).start()
    stale = Gates(lab, *SAY_STARTED).start("n1", PREFLIGHT_JOB_ID="earlier")
    assert wait_until(lambda: ":29500" in lab.sh("ss -Htln", "n1"))
    outcomes = Gates(lab, *SAY_PORT).start_all(PREFLIGHT_JOB_ID="later").finish()
    assert endings(outcomes) == ALL_STARTED and {o.stdout.split()[-1] for o in outcomes.values()} == {"29501"}
    assert stale.running["n1"].poll() is None
    stale.kill("n1")


def test_a_full_disk_under_the_report_and_the_log_stops_no_job(lab):
    lab.cluster(2).start()
    lab.sh("ln -s /dev/full full.json")
    to_full_disk = ["sh", "-c", 'exec "$@" >/dev/full 2>&1', "sh"]
    gates = Gates(lab, "--output", "full.json", "--", "sh", "-c", "touch started-$RANK")
    outcomes = gates.start("n1", before=to_full_disk).start("n2", before=to_full_disk).finish()
    assert [outcome.status for outcome in outcomes.values()] == [0, 0]
    assert sorted(path.name for path in lab.folder.glob("started-*")) == ["started-0", "started-1"]
