"""The real agent over SSH: what the job's variables let it find, and what a reader that raises costs."""

import shutil
import subprocess
import sys
import venv

import pytest

from support.hardware import Box, build_library, lay

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the fake drivers need a C compiler")

RCCL = """
int ncclGetVersion(int *version) { *version = 22005; return 0; }
int ncclGetUniqueId(char *id) { return 3; }
"""


def flags(env):
    return [word for name, value in env.items() for word in ("--env", f"{name}={value}")]


def bare_python(folder):
    """Return an interpreter with no packages, and its site-packages."""
    venv.create(folder, symlinks=True)
    return folder / "bin/python", next(folder.glob("lib/python*/site-packages"))


def test_a_rocm_torch_and_its_rccl_are_found_through_pythonpath(lab):
    torch = lab.folder / "packages/torch"
    (torch / "lib").mkdir(parents=True)
    (torch / "__init__.py").touch()
    (torch / "version.py").write_text("__version__ = '2.6.0+rocm6.2.4'\ncuda = None\nhip = '6.2.41134'\n")
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o"]
    subprocess.run([*compiler, torch / "lib/librccl.so"], input=RCCL, text=True, check=True)
    linking = ["-Wl,--no-as-needed", f"-L{torch}/lib", "-lrccl", "-Wl,-rpath,$ORIGIN"]
    subprocess.run([*compiler, torch / "lib/libtorch_hip.so", *linking], input="", text=True, check=True)
    lab.cluster(2).start()
    for name in ("nccl", "rccl"):
        (lab.folder / f"n1/home/.{name}.conf").write_text(f"NCCL_DEBUG={name}\n")

    python, _ = bare_python(lab.folder / "venv")
    outcome = lab.preflight("--python", python, *flags({"PYTHONPATH": torch.parent, "PATH": "/nowhere"}))
    node = outcome.report["nodes"][0]
    assert outcome.alarms == []  # RCCL's refusal without a GPU is not taken for "no interface"
    assert [node["versions"][part] for part in ("torch", "rocm", "nccl")] == ["2.6.0+rocm6.2.4", "6.2.41134", "2.20.5"]
    assert [setting["value"] for setting in node["settings"] if setting["name"] == "NCCL_DEBUG"] == ["rccl"]


def test_the_driver_is_found_through_the_jobs_variables_and_the_logins(lab):
    box = Box(gpus=2, gpu_fields={1: {"clocks_event_reasons.active": "0x0000000000000088"}})
    env = lay(box, lab.folder / "box", build_library(lab.folder))
    lab.cluster(2, sshd=f"SetEnv PATH={env['PATH']}:/usr/bin:/bin").start()
    outcome = lab.preflight("--python", sys.executable, *flags(env | {"PATH": "/nowhere"}))
    hardware = outcome.report["nodes"][0]["facts"]["hardware"]
    assert (len(hardware["listed"]), hardware["cuda"]["path"]) == (2, str(lab.folder / "box/lib/libcuda.so.1"))
    assert (outcome.alarms, len(hardware["readings"])) == ([("gpu.health", "n1 n2")], 2)


def test_a_reader_that_raises_costs_only_its_own_check(lab):
    python, packages = bare_python(lab.folder / "venv")
    (packages / "planted.pth").write_text("import os; os.uname().nodename == 'n2' and setattr(os, 'statvfs', None)\n")
    (lab.folder / "ports").write_text("many\n")
    lab.cluster(3)
    lab.nodes["n3"].boot = f"mount --bind {lab.folder}/ports /proc/sys/net/ipv4/ip_local_port_range"
    outcome = lab.start().preflight("--python", python)
    # Both /dev/shm and the folders are read with statvfs.
    assert outcome.alarms == [("check.incomplete", "n2"), ("check.incomplete", "n2"), ("check.incomplete", "n3")]
    assert (outcome.status, outcome.report["recommendation"]["exclude"]) == (0, [])
    assert any("/dev/shm" in finding["summary"] for finding in outcome.report["findings"])
