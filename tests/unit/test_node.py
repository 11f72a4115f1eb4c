"""`preflight node` on faked hardware. Only a proven fault of the machine may give exit status 1."""

from dataclasses import replace

import msgspec
import pytest

from preflight import cli
from preflight.model.facts import Facts, SharedMemory, Software
from preflight.model.gpus import Hardware
from preflight.model.machine import Machine
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.rdma import RdmaFacts
from preflight.options import Options
from preflight.report.machine import machine_report
from support.hardware import Box
from support.nics import DOWN, Card
from support.simulation import machines
from support.simulation.host import HostAnswers


def verdict(found=None, gpus=None, rdma_ports=None, is_confined=False, waited_long=False, **changes):
    answers = HostAnswers()
    answers.machine = machines(1)[0]
    facts, found = replace(msgspec.convert(answers.host_facts({}), Facts), **changes), found or {}
    hardware, rdma = msgspec.convert(found, Hardware), msgspec.convert(found.get("rdma", {}), RdmaFacts)
    info = NodeInfo("n1", 0, facts, Software(), hardware=hardware, rdma=rdma)
    observations = Observations(Options(gpus=gpus), ["n1"], nodes={"n1": info})
    return machine_report(observations, Machine(info, frozenset(), is_confined, waited_long), rdma_ports).verdict


ONE_DOWN = Box(gpus=0, cards=[Card("mlx5_0"), Card("mlx5_1", **DOWN)])


@pytest.mark.parametrize(
    ("box", "given", "expected"),
    [
        (Box(gpus=2, processes=[(0, "python", 80000)]), {"gpus": 2}, "pass"),
        (Box(gpus=2, processes=[(0, "python", 80000)]), {"gpus": 3}, "fail"),
        (Box(gpus=2, failed=1), {}, "fail"),
        (Box(gpus=2, withheld=1), {"gpus": 3, "is_confined": True}, "pass"),
        (Box(gpus=2, gpu_fields={1: {"ecc.errors.uncorrected.volatile.total": 3}}), {}, "fail"),
        (Box(gpus=2, fields={"clocks_event_reasons.active": "0x0000000000000048"}), {}, "warn"),
        (ONE_DOWN, {}, "pass"),
        (ONE_DOWN, {"rdma_ports": 1}, "pass"),
        (ONE_DOWN, {"rdma_ports": 2}, "fail"),
        (Box(gpus=0, cards=[Card("mlx5_0", state="2: INIT")]), {"rdma_ports": 1}, "warn"),
    ],
)
def test_gpus_and_rdma_ports(read_box, box, given, expected):
    assert verdict(read_box(box), **given) == expected


def test_a_silent_driver_is_a_fault_only_after_a_long_wait():
    assert [verdict({"hung": ["nvidia-smi"]}, gpus=8, waited_long=long) for long in (False, True)] == ["warn", "fail"]


def test_a_small_dev_shm_is_no_fault_and_a_full_one_is():
    small, full = SharedMemory(1 << 20, 64 << 20, True), SharedMemory(0, 64 << 20, True)
    assert [verdict(shm=small), verdict(shm=full), verdict(shm=full, place="pod")] == ["pass", "fail", "warn"]


def test_a_bug_drains_nothing_and_neither_does_a_typo_in_a_prolog(monkeypatch, capfd):
    def status(*words):
        monkeypatch.setattr("sys.argv", ["preflight", "node", *words])
        return cli.main()

    monkeypatch.setattr("preflight.survey.machine.read_machine", lambda options: 1 / 0)
    monkeypatch.delenv("PREFLIGHT_DEBUG", raising=False)
    assert (status(), status("--gpus", "x")) == (0, 2) and "ZeroDivisionError" in capfd.readouterr().err
    monkeypatch.setenv("SLURM_SCRIPT_CONTEXT", "prolog_slurmd")
    assert status("--gpus", "x") == 0
