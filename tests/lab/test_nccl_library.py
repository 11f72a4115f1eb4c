"""preflight finds the libnccl that the job would load, asks it, and believes it."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

from preflight.agent import software
from preflight.model.nccl.log import read_choices
from support.lab import Nic
from support.simulation import Port, Simulation, machines

LIBRARY = "nvidia/nccl/lib/libnccl.so.2"


def environment_with(folder, wheel):
    """Return the interpreter and the site-packages of a new venv that holds only an NCCL wheel."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "nvidia").symlink_to(wheel / "nvidia")
    return folder / "bin/python", packages


def test_each_release_is_asked_and_its_own_choice_is_reported(lab, nccl_wheels):
    lab.cluster(2, before=lambda number: [Nic("virbr0", "192.168.122.1/24")]).start()
    for version, wheel in nccl_wheels.items():
        python, packages = environment_with(lab.folder / version, wheel)
        outcome = lab.preflight("--python", python)
        takes_virbr = tuple(map(int, version.split("."))) < (2, 28, 3)
        for number, node in enumerate(outcome.report["nodes"], 1):
            answer = node["facts"]["software"]["nccl"]
            assert (answer["path"], node["versions"]["nccl"]) == (str(packages / LIBRARY), version)
            assert answer["address"] == ("192.168.122.1" if takes_virbr else f"10.20.0.{number}")
        assert outcome.alarms == ([("ifname.unreachable", "n1 n2")] if takes_virbr else [])
        assert (f"NCCL {version} itself gave its bootstrap interface" in outcome.stdout) == takes_virbr
        assert "model of" not in outcome.stdout


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("linked_to", ["another copy", "a copy that is gone", "nothing"])
def test_a_cuda_build_of_torch_decides_which_library_counts(linked_to, nccl_wheels, tmp_path, monkeypatch):
    wheel, other = list(nccl_wheels.values())[:2]
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    flags = {
        "another copy": [other / LIBRARY, f"-Wl,-rpath,{(other / LIBRARY).parent}"],
        "a copy that is gone": [other / LIBRARY],  # torch then preloads the wheel's
        "nothing": [],
    }[linked_to]
    command = ["cc", "-shared", "-Wl,--no-as-needed", *flags, "-o", tmp_path / "torch/lib/libtorch_cuda.so"]
    subprocess.run([*command, "-x", "c", "/dev/null"], check=True)
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(wheel), *sys.path])
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "=lo")
    expected = {"another copy": str((other / LIBRARY).resolve()), "a copy that is gone": str(wheel / LIBRARY)}
    assert (software.describe(60)["nccl"] or {}).get("path") == expected.get(linked_to)


@pytest.mark.parametrize(("having_it", "severity"), [((1, 2), "warn"), ((1,), "fail")])
def test_a_comm_id_outranks_the_filter(having_it, severity):
    cluster = Simulation(machines(2, lambda n: [Port("br0", f"172.18.0.{n}/16", None)] * (n in having_it), torch=None))
    report = cluster.run(env={"NCCL_SOCKET_IFNAME": "eth0", "NCCL_COMM_ID": "172.18.0.1:6000"})
    assert {f.code: f.severity for f in report.findings} == {"ifname.unreachable": "fail", "settings.suspect": severity}
    assert report.recommendation.unset == ["NCCL_COMM_ID"]


ABORTING_RANK = """
import ctypes, json, os, sys, types
from preflight.agent import channel, spawner

def perform(task, tell):
    ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.create_string_buffer(128))
    os.abort()

spawner._worker = types.SimpleNamespace(perform=perform)  # the real one needs a GPU to get as far
child, silent = spawner._Child({}, []), channel.Channel(*os.pipe())
print(json.dumps(spawner._watch([child], silent, 60, True)))
"""


def test_a_rank_that_aborts_keeps_what_nccl_had_logged(nccl_wheels, tmp_path):
    command = [sys.executable, "-c", ABORTING_RANK, next(iter(nccl_wheels.values())) / LIBRARY]
    env = {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "=lo"}
    [rank] = json.loads(subprocess.check_output(command, env=env, cwd=tmp_path))
    assert (rank["status"], read_choices(rank["log"]).bootstrap) == ("error", "lo")
    assert "signal 6" in rank["error"]
