"""Real NCCL through preflight, where there is a GPU. Run with `pytest -m gpu`. Only the last test needs root.

Each test also runs with Gloo, so that its own plumbing is checked on every machine.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

import pytest

from support import ddp_job
from support.lab import PREFLIGHT, Outcome

BACKENDS = [pytest.param("nccl", marks=pytest.mark.gpu), "gloo"]
ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo", "GLOO_SOCKET_IFNAME": "lo"}
PORTS = itertools.count(29600)


@pytest.fixture(scope="module")
def gpus():
    if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        pytest.skip("this machine has no NVIDIA GPU")
    question = "import torch; print(torch.cuda.device_count() * torch.cuda.is_available())"
    if not (count := int(subprocess.check_output([sys.executable, "-c", question]))):
        pytest.skip(f"torch {version('torch')} sees no GPU; install a CUDA build")
    return count


def run(hosts, backend, *arguments):
    """The GPU may be in use, by other tests too. Under `auto`, preflight must find it by itself."""
    options = ["--backend", "auto" if backend == "nccl" else backend, "--use-busy-gpus", "--python", sys.executable]
    options += [f"--env={name}={value}" for name, value in ON_LOOPBACK.items()]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "GLOO_", "MASTER_"))}
    command = [*PREFLIGHT, "run", "--hosts", hosts, "--format", "json", *options, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return Outcome(done.returncode, done.stdout, done.stderr).report


def passed_ranks(report, backend):
    shown = json.dumps({part: report[part] for part in ("findings", "collectives")}, indent=1)
    assert report["verdict"] != "fail", shown
    assert {(c["backend"], c["status"]) for c in report["collectives"]} == {(backend, "pass")}, shown
    assert report["recommendation"]["verified_by"] == backend
    return report["collectives"][-1]["ranks"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_localhost(backend, request, tmp_path):
    slots = list(range(request.getfixturevalue("gpus"))) if backend == "nccl" else [None]
    log = tmp_path / "job.log"
    log.write_text("the job's own")
    report = run("localhost", backend, "--init-file", tmp_path / "init", f"--env=NCCL_DEBUG_FILE={log}")
    ranks = passed_ranks(report, backend)
    assert [rank["gpu"] for rank in ranks] == slots
    assert (list(tmp_path.iterdir()), log.read_text()) == ([log], "the job's own")
    if backend == "nccl":
        assert {rank["interface"] for rank in ranks} == {"lo"}
        assert report["nodes"][0]["versions"].keys() >= {"nccl", "cuda"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_two_nodes_that_share_one_gpu(backend, request, tmp_path):
    """NCCL takes each NCCL_HOSTID for another node, so it allows the one GPU twice and uses its network."""
    if backend == "nccl":
        request.getfixturevalue("gpus")
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    launcher = f"env NCCL_HOSTID={{host}} CUDA_VISIBLE_DEVICES={first}"
    options = ["--launcher", launcher, "--init-file", tmp_path / "init", "--env=NCCL_NET=Socket"]
    options.append("--env=NCCL_MULTI_RANK_GPU_ENABLE=1")  # since 2.30, NCCL may know the GPU by its UUID
    ranks = passed_ranks(run("left,right", backend, *options), backend)
    assert [(rank["node"], rank["gpu"]) for rank in ranks] == [
        (node, 0 if backend == "nccl" else None) for node in ("left", "right")
    ]
    if backend == "nccl":
        assert {(rank["interface"], rank["transport"]) for rank in ranks} == {("lo", "NET/Socket")}


@pytest.mark.gpu
@pytest.mark.parametrize("hosts", ["localhost", "left,right"])
def test_without_torch(hosts, gpus, tmp_path):
    """An interpreter that has only torch's NCCL wheel. The two nodes share one GPU, as above."""
    venv.create(tmp_path / "venv", symlinks=True)
    packages = next(tmp_path.glob("venv/lib/python*/site-packages"))
    (packages / "nvidia").symlink_to(Path(sysconfig.get_path("purelib"), "nvidia"))
    options = ["--python", tmp_path / "venv/bin/python", "--init-file", tmp_path / "init"]
    if hosts != "localhost":
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        options += ["--launcher", f"env NCCL_HOSTID={{host}} CUDA_VISIBLE_DEVICES={first}"]
        options += ["--env=NCCL_NET=Socket", "--env=NCCL_MULTI_RANK_GPU_ENABLE=1"]
    report = run(hosts, "nccl", *options)
    assert len(passed_ranks(report, "nccl")) == (gpus if hosts == "localhost" else 2)
    assert "torch" not in report["nodes"][0]["versions"]


def job_trains(lab, backend, shell):
    """Run a real DDP job on every node, after some lines of shell, and tell whether it trained on all of them."""
    port = next(PORTS)
    torchrun = (
        f"{sys.executable} -m torch.distributed.run --nnodes={len(lab.nodes)} --master-addr=n1 --master-port={port}"
    )
    scripts = [
        f"{shell}\nexec timeout -k 10 70 {torchrun} --node-rank={rank} {ddp_job.__file__} {backend}"
        for rank in range(len(lab.nodes))
    ]
    processes = [lab.popen(["sh", "-c", script], node) for node, script in zip(lab.nodes, scripts, strict=True)]
    outcomes = [lab.finish(process) for process in processes]
    return all(ddp_job.TRAINED in outcome.stdout for outcome in outcomes)


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("backend", "nodes", "setting", "code"),
    [
        pytest.param("nccl", "n2", "NCCL_CUMEM_ENABLE=0", None, marks=pytest.mark.gpu),
        pytest.param("nccl", "n2", "NCCL_PROTO=Simple", "settings.suspect", marks=pytest.mark.gpu),
        pytest.param("nccl", "n1|n2|n3", "NCCL_ALGO=Tree", "settings.suspect", marks=pytest.mark.gpu),
        ("gloo", "n1|n2", "GLOO_SOCKET_IFNAME=absent", "gloo.ifname"),
    ],
)
def test_a_real_ddp_job_confirms_the_verdict_and_the_advice(lab, request, backend, nodes, setting, code):
    """Lab nodes differ in host name and boot id, so NCCL lets each of them use the one GPU."""
    shell = f"case $(uname -n) in {nodes}) export {setting};; esac"
    if backend == "nccl":
        request.getfixturevalue("gpus")
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        libraries = shlex.quote(os.environ.get("LD_LIBRARY_PATH", ""))
        shell += f"; export CUDA_VISIBLE_DEVICES={first} LD_LIBRARY_PATH={libraries} NCCL_MULTI_RANK_GPU_ENABLE=1"
    lab.cluster(3 if backend == "nccl" else 2).start()
    saved = lab.folder / "report.json"
    flags = ["--remote-prefix", f"{shell};", "--use-busy-gpus", "--collective-timeout", "30", "--output", saved]
    advice = lab.preflight(*flags, verb="env", backend=backend).stdout
    report = json.loads(saved.read_text())

    failures = [finding["code"] for finding in report["findings"] if finding["severity"] == "fail"]
    assert failures == ([code] if code else [])
    assert (report["recommendation"]["exclude"], report["recommendation"]["verified_by"]) == ([], backend)
    assert job_trains(lab, backend, shell) == (not failures)
    assert job_trains(lab, backend, f"{shell}\n{advice}")
