"""Logs that real torchrun and real libnccl write in broken clusters."""

import shlex
import sys

from preflight.model.nccl.log import read_choices
from preflight.report.explanation import explain
from support.lab import Nic, wait_until

JOB = """
import datetime, torch, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
"""
UNIQUE_ID = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.create_string_buffer(128))"


def torchrun(lab, *options, rank=0, nodes=2):
    (lab.folder / "job.py").write_text(JOB)
    ranks = [f"--nnodes={nodes}", f"--node-rank={rank}"]
    return [sys.executable, "-m", "torch.distributed.run", *ranks, *options, "job.py"]


def explained(folder, *outcomes):
    for number, outcome in enumerate(outcomes):
        (folder / f"{number}.log").write_text(outcome.stdout + outcome.stderr)
    return explain([str(folder)])


def test_a_host_name_on_loopback(lab, tmp_path):
    lab.cluster(2)
    for name, node in lab.nodes.items():
        node.hosts = f"127.0.1.1 {name}\n"
    lab.start()
    jobs = [lab.popen(torchrun(lab, "--master-addr=10.20.0.1", rank=rank), f"n{rank + 1}") for rank in (0, 1)]
    # Only one end connects. The other would wait for it until its timeout.
    assert wait_until(lambda: any(job.poll() is not None for job in jobs), 90)
    report = explained(tmp_path, *(lab.finish(job) for job in jobs if job.poll() is not None))
    assert [finding.code for finding in report.findings] == ["gloo.hostname"]


def test_a_taken_master_port(lab, tmp_path):
    lab.cluster(1).start()
    holder = "import socket, subprocess, sys; held = socket.create_server(('', 6000)); subprocess.run(sys.argv[1:])"
    outcome = lab.run([sys.executable, "-c", holder, *torchrun(lab, "--master-port=6000")], "n1")
    [finding] = explained(tmp_path, outcome).findings
    assert (finding.code, finding.confidence) == ("master.port-in-use", "certain")
    assert shlex.split(finding.confirm)[-2:] == ["--master-port", "6000"]


def test_a_gloo_interface_that_the_node_lacks(lab, tmp_path):
    lab.cluster(1).start()
    outcome = lab.run(torchrun(lab, nodes=1), "n1", {"GLOO_SOCKET_IFNAME": "eth"})
    assert [(f.code, f.nodes) for f in explained(tmp_path, outcome).findings] == [("gloo.ifname", ["n1"])]


def test_what_libnccl_prints(lab, nccl_wheels, tmp_path):
    lab.cluster(2, after=lambda number: [Nic("ib0", "172.19.0.1/16")] * (number == 2)).start()
    for folder in nccl_wheels.values():
        command = [sys.executable, "-c", UNIQUE_ID, folder / "nvidia/nccl/lib/libnccl.so.2"]
        default = [lab.run(command, node, {"NCCL_DEBUG": "INFO"}) for node in lab.nodes]
        assert [read_choices(outcome.stdout.splitlines()).bootstrap for outcome in default] == ["eth0", "ib0"]
        # These logs end inside NCCL's start-up, and show no cause.
        assert [finding.code for finding in explained(tmp_path, *default).findings] == ["log.inconclusive"]
        for setting in ({"NCCL_SOCKET_IFNAME": "ens9"}, {"NCCL_COMM_ID": "192.0.2.1:6000"}):
            broken = lab.run(command, "n2", {"NCCL_DEBUG": "INFO", **setting})
            [finding] = explained(tmp_path, default[0], broken).findings
            assert (finding.code, finding.nodes) == ("ifname.no-match", ["n2"])
