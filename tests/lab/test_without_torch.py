"""The collectives through libnccl itself: the real agent drives real NCCL on stand-in GPUs."""

import json
import subprocess

import pytest

from support import real_nccl
from support.gates import SAY_STARTED, Gates, endings
from support.real_nccl import COMMON, NEWEST, OLD


def attempts(report):
    return [(c["backend"], c["status"], c["world_size"]) for c in report["collectives"]]


@pytest.mark.parametrize(("version", "gpus", "nvlink"), [(NEWEST, 1, False), (COMMON, 4, False), (OLD, 8, True)])
def test_a_healthy_cluster_is_verified(lab, nccl, version, gpus, nvlink):
    outcome = lab.cluster(2).start().preflight(*nccl(version, gpus, nvlink).flags(), backend="auto")
    report = outcome.report
    assert (outcome.alarms, attempts(report)) == ([], [("nccl", "pass", 2 * gpus)])
    assert report["recommendation"]["verified_by"] == "nccl"
    ranks = report["collectives"][0]["ranks"]
    assert [(r["node"], r["gpu"], r["interface"]) for r in ranks] == [
        (node, gpu, "eth0") for node in lab.nodes for gpu in range(gpus)
    ]
    assert any(f"real-nccl-{version}/nvidia/nccl/lib/libnccl.so.2 directly" in note for note in report["notes"])
    assert (lab.leftovers(), lab.sh("ls /dev/shm", "n1")) == ({}, "")


def test_the_search_finds_a_setting_that_no_rule_knows(lab, nccl):
    env = {node: {"NCCL_NET": "Absent", "NCCL_CROSS_NIC": "1"} for node in lab.cluster(2).start().nodes}
    report = lab.preflight(*nccl().flags(env), backend="nccl").report
    advice = report["recommendation"]
    assert (report["verdict"], advice["unset"], advice["verified_by"]) == ("fail", ["NCCL_NET"], "nccl")


def test_a_wrong_sum_is_traced_to_its_gpu(lab, nccl):
    flags = nccl(gpus=2).flags({"n2": {"STANDIN_WRONG_GPU": "1"}})
    outcome = lab.cluster(2).start().preflight(*flags, backend="auto")
    assert outcome.alarms == [("collective.wrong-result", "n2")]
    assert "GPU 1 is at fault" in outcome.stdout and "got 11 in place of 10" in outcome.stdout


@pytest.mark.parametrize(
    ("variable", "error", "status", "code"),
    [
        ("STANDIN_ALLOC_ERROR", "2", 0, "check.incomplete"),
        ("STANDIN_STREAM_ERROR", "214", 1, "collective.failed"),  # an ECC error in NCCL's kernel
    ],
)
def test_only_a_kernels_error_is_held_against_the_node(lab, nccl, variable, error, status, code):
    outcome = lab.cluster(2).start().preflight(*nccl().flags({"n2": {variable: error}}), backend="auto")
    assert (outcome.alarms, outcome.status) == ([(code, "n2")], status)
    assert any(finding["drain"] for finding in outcome.report["findings"]) == bool(status)


def test_a_driver_that_lacks_a_call_fails_nothing(lab, nccl):
    sources = sorted(real_nccl.SOURCES.glob("*.c"))
    renamed = ["-DcuDevicePrimaryCtxRetain=absent", "-shared", "-fPIC", "-o", lab.folder / "libcuda.so.1"]
    subprocess.run(["cc", *renamed, *sources], check=True)
    path = f"{lab.folder}:{nccl().environment()['LD_LIBRARY_PATH']}"
    flags = nccl().flags({node: {"LD_LIBRARY_PATH": path} for node in ("n1", "n2")})
    outcome = lab.cluster(2).start().preflight(*flags, backend="nccl")
    assert (outcome.alarms, outcome.status) == ([("check.incomplete", "n1 n2")], 0)
    assert "undefined symbol: cuDevicePrimaryCtxRetain" in outcome.stdout
    assert outcome.report["recommendation"]["verified_by"] != "nccl"


def test_a_sweep_with_the_machines_own_library(lab, nccl):
    """n1 has it on LD_LIBRARY_PATH, n2 in ldconfig's list, and n3 has none."""
    lab.cluster(3)
    cache, folder = lab.folder / "ld.so.cache", real_nccl.wheel(COMMON) / "nvidia/nccl/lib"
    lab.nodes["n2"].boot = f"ldconfig -iXC {cache} {folder}; mount --bind {cache} /etc/ld.so.cache"
    only_driver = {"PYTHONPATH": None, "LD_LIBRARY_PATH": str(real_nccl.driver())}
    flags = nccl().flags({"n1": {"PYTHONPATH": None}, "n2": only_driver, "n3": only_driver})
    flags += ["--use-busy-gpus", "--transfer-seconds=0.05", "--streams=1"]
    report = lab.start().preflight(*flags, verb="sweep", backend="auto").report
    assert attempts(report) == [("nccl", "pass", 2)] * 2
    assert report["collectives"][1]["bus_gigabytes_per_second"] > 0
    [skipped] = (finding for finding in report["findings"] if finding["code"] == "collective.skipped")
    assert skipped["nodes"] == ["n3"] and "no libnccl" in skipped["evidence"][0]
    assert "no GPU computed a matrix product" in json.dumps(report)


def test_gate(lab, nccl):
    gates = Gates(lab.cluster(2).start(), "--backend", "auto", "--python", real_nccl.PYTHON, *SAY_STARTED)
    outcomes = gates.start_all(**nccl().environment(), PATH=f"{real_nccl.driver()}:{lab.env['PATH']}").finish()
    assert (endings(outcomes), attempts(gates.report)) == ({(0, True)}, [("nccl", "pass", 2)])
