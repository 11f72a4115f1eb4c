"""The scripts in examples/, run as they are on lab clusters."""

import sys
from pathlib import Path

import pytest

from support import ROOT
from support.lab import Nic, wait_until
from support.slurm_lab import start_slurm

EXAMPLES = ROOT / "examples"
BIN = Path(sys.executable).parent
JOB = """
import pathlib, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
pathlib.Path(f"rank{dist.get_rank()}").write_text(f"{total.item():g} {sys.argv[1]}")
dist.destroy_process_group()
"""


@pytest.fixture
def awkward(lab):
    """Two nodes whose names resolve to loopback, and whose interfaces have different names."""
    lab.cluster(2)
    lab.nodes["n2"].nics = [Nic("enp1s0", "10.20.0.2/16", "lan")]
    for node in lab.nodes.values():
        node.hosts = f"127.0.1.1 {node.name}\n"
    lab.start().env.update(PATH=f"{BIN}:{lab.env['PATH']}", VIRTUAL_ENV=str(BIN.parent))
    (lab.folder / "job.py").write_text(JOB)
    return lab


def results(lab):
    return [path.read_text() for path in lab.folder.glob("rank?")]


def test_torchrun_launch_starts_a_job_that_needs_values_per_node(awkward):
    (awkward.folder / "nodes.txt").write_text("# two nodes\nn1\n\nn2\n")
    outcome = awkward.run(
        [EXAMPLES / "torchrun_launch.sh", "nodes.txt", "job.py", "it's $HOME"], env={"MASTER_ADDR": "10.20.0.2"}
    )
    assert outcome.status == 0, outcome.stderr
    assert results(awkward) == ["2 it's $HOME"] * 2


def test_slurm_gate_stops_a_job_that_cannot_start_and_starts_one_that_can(awkward):
    start_slurm(awkward)

    def job_state():
        submit = ["sbatch", "--parsable", "--nodes=2", "--output=job.log", EXAMPLES / "slurm_gate.sbatch"]
        job = awkward.run([*submit, "job.py", "a b"]).stdout.strip()
        assert wait_until(lambda: not awkward.sh("sleep 0.5; squeue --noheader"), 100)
        return awkward.sh(f"squeue --noheader --states=all --jobs={job} --format=%T").strip()

    assert (job_state(), results(awkward)) == ("COMPLETED", ["2 a b"] * 2), (awkward.folder / "job.log").read_text()
    awkward.sh("rm rank?")
    awkward.firewall("n2", "ip saddr 10.20.0.1 tcp dport != 6818 reject with tcp reset")
    assert (job_state(), results(awkward)) == ("FAILED", [])
    assert "link.blocked" in (awkward.folder / "job.log").read_text()


def test_nightly_sweep_is_red_while_a_node_is_slow_and_tells_of_each_change(lab):
    lab.cluster(3).start().env["PATH"] += f":{BIN}"
    quick = ["--hosts", "n[1-3]", "--backend", "none", "--transfer-seconds", "0.3"]
    for node in lab.nodes:
        lab.shape(node, "eth0", "5mbit" if node == "n2" else "40mbit")

    def night():
        return lab.run([EXAMPLES / "nightly_sweep.sh", "kept", *quick], env={"NOTIFY": "cat >> messages"}).status

    assert (night(), night()) == (1, 1)
    assert 'preflight_verdict{verdict="warn"} 1' in (lab.folder / "kept/preflight.prom").read_text()
    lab.shape("n2", "eth0", "40mbit")
    assert night() == 0
    messages = (lab.folder / "messages").read_text()
    assert (messages.count("is red"), messages.count("is green")) == (1, 1) and "n2  # link.slow" in messages
    for node in lab.nodes:  # a fault of all nodes drains nobody
        lab.firewall(node, "meta l4proto tcp reject with tcp reset")
    assert (night(), night()) == (1, 1)
    assert 'preflight_verdict{verdict="fail"} 1' in (lab.folder / "kept/preflight.prom").read_text()
