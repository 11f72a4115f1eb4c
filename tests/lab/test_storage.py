"""Folders on real mounts: read-only, unshared, full, over quota, late, and dead."""

import os
import sys

import psutil
import pytest

from support import ROOT
from support.lab import wait_until
from support.needs import unavailable

QUICK = ("--storage-timeout", "3")


@pytest.fixture
def shared(lab):
    folder = lab.cluster(3).start().folder / "data"
    folder.mkdir()
    yield folder
    assert os.listdir(folder) == []


def fuse(lab, node, mode, folder):
    if not os.path.exists("/dev/fuse"):
        unavailable("there is no /dev/fuse")
    server = f"{sys.executable} {ROOT}/tests/support/fuse.py"
    lab.sh(f"mkdir -p real; mount --bind {folder} real; {server} {mode} {folder} $PWD/real", node)


def evidence(outcome):
    return " ".join(line for finding in outcome.report["findings"] for line in finding["evidence"])


def test_shared_folders_pass_and_one_that_is_not_there_yet_is_not_made(lab, shared):
    folders = [word for path in (shared, shared / "new/run") for word in ("--checkpoint-dir", path)]
    assert lab.preflight(*folders, "--checkpoint-size", "1MB").alarms == []
    outcome = lab.preflight("--checkpoint-dir", shared, "--checkpoint-size", "900PB")
    assert (outcome.alarms, outcome.report["recommendation"]["exclude"]) == ([("storage.full", "n1 n2 n3")], [])


def test_each_bad_mount_of_the_first_node_is_named(lab, shared):
    mounts = [
        ("mount --bind -o ro data data", "storage.unwritable", "Read-only"),
        ("mount -t tmpfs own data", "storage.unshared", "is on tmpfs"),
        ("mount -t tmpfs -o size=4k own data; echo > data/old", "storage.full", "No space"),
    ]
    for mount, code, shown in mounts:
        lab.sh(mount, "n1")
        outcome = lab.preflight("--checkpoint-dir", shared)
        assert (outcome.alarms, outcome.report["recommendation"]["exclude"]) == ([(code, "n1")], ["n1"])
        assert shown in evidence(outcome)
        lab.sh("umount data", "n1")


def test_a_client_that_sees_files_late_is_no_fault_and_a_quota_shows_only_on_fsync(lab, shared):
    fuse(lab, "n2", "late", shared)
    fuse(lab, "n3", "EDQUOT", shared)
    outcome = lab.preflight("--checkpoint-dir", shared, "--env", f"TRITON_CACHE_DIR={shared}/triton")
    assert outcome.alarms == [("storage.full", "n3"), ("storage.stalled", "n2 n3")]
    assert "quota" in evidence(outcome) and "triton is on fuse from filer:/data" in evidence(outcome)


def test_a_dead_mount_is_no_dead_node_and_holds_neither_the_agent_nor_its_ports(lab, shared):
    fuse(lab, "n1", "dead", shared)
    paths = ("--require-path", shared, "--checkpoint-dir", shared, "--init-file", shared / "init")
    outcome = lab.preflight(*paths, "--storage-timeout", "1.5")
    assert outcome.alarms == [("storage.stalled", "n1")]
    assert outcome.report["recommendation"]["exclude"] == ["n1"]

    def agents():
        return [p for p in lab.processes("n1") if p.status() != psutil.STATUS_ZOMBIE and "-B" in p.cmdline()]

    assert wait_until(lambda: not agents())
    assert lab.sh("ss -Hltn 'sport != :22'", "n1") == ""


def test_a_job_does_not_start_in_a_dead_folder(lab, shared):
    fuse(lab, "n3", "dead", shared)
    outcome = lab.run(["env", f"--chdir={shared}", *lab.command(*QUICK, "--", "true")])
    assert (outcome.status, outcome.alarms) == (1, [("storage.stalled", "n3")])


def test_a_dead_mount_on_a_search_path_holds_up_no_other_check(lab, shared):
    fuse(lab, "n3", "dead", shared)
    paths = ("--env", f"PYTHONPATH={shared}", "--env", f"LD_LIBRARY_PATH={shared}/lib:/opt/lib")
    outcome = lab.preflight(*paths, "--storage-timeout", "1.5", "--", "sh", "/dev/null", shared / "train.py")
    assert (outcome.status, outcome.alarms) == (1, [("storage.stalled", "n3")])
    assert all(shown in evidence(outcome) for shown in ("data/lib (", "PYTHONPATH", "train.py"))


def test_the_temporary_folder(lab, shared):
    lab.sh("mkdir small; mount -t tmpfs -o size=4k own small; echo > small/old", "n2")
    lab.sh("mount --bind -o ro small small", "n3")
    outcome = lab.preflight("--env", f"TMPDIR={lab.folder}/small")
    assert (outcome.status, outcome.alarms) == (0, [("storage.unwritable", "n3"), ("storage.full", "n2")])
    assert "Python takes /tmp instead" in evidence(outcome)


def test_gate_checks_the_folder_too(lab, shared):
    lab.sh("mount -t tmpfs own data", "n3")
    gate = [sys.executable, "-m", "preflight", "gate", "--backend", "none", "--checkpoint-dir", shared, "--", "true"]
    place = {"MASTER_ADDR": "n1", "MASTER_PORT": "29500", "NNODES": "3"}
    members = [lab.popen(gate, node, place | {"NODE_RANK": str(at)}) for at, node in enumerate(lab.nodes)]
    outcomes = [lab.finish(member) for member in members]
    assert [outcome.status for outcome in outcomes] == [1, 1, 1]
    assert "storage.unshared" in outcomes[0].stdout + outcomes[0].stderr
