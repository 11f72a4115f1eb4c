"""Real NCCL on the nodes of a lab, with no GPU: the truth about whether a job's communicator would start.

    nccl = RealNccl(COMMON, gpus=4)
    assert nccl.starts(lab, {"n1": {}, "n2": {"NCCL_SOCKET_IFNAME": "lo"}}).result != "starts"
    lab.preflight(*nccl.flags({"n2": {"NCCL_SOCKET_IFNAME": "lo"}}))

Real: all host code of libnccl.so.2, from the PyPI wheel. That is its settings, choice of interfaces, bootstrap,
topology search, choice of algorithm, /dev/shm files, proxy threads, RAS, and its network transports, sockets and verbs.
Their connections are made when NCCL would make them, and every step of a collective sends one message across.

Not real:
- The GPU, which is standin_gpu.c. attach.c joins libnccl to it when a process that has loaded both calls cuInit.
- The data. No kernel runs. Each message is 16 KiB of filler, no rank waits for its input before it sends, and nothing
  moves between the GPUs of a node. Times mean nothing. The stand-in takes the default NCCL_LL_BUFFSIZE and
  NCCL_LL128_BUFFSIZE for granted. results.c writes the results that the agent reads.
- The hardware's layout. The GPUs have no place in sysfs, so every NIC is equally near. There is no GPUDirect RDMA, PXN,
  NVLS or MNNVL, and CUDA_VISIBLE_DEVICES is ignored.
- A Soft-RoCE card's PCI address, which the stand-in invents, and the spinning of a waiting rank, which becomes naps.
- The driver's use of open files and of address space, so a real rank meets those limits sooner.
- torch. The unique id travels by SSH, so MASTER_ADDR, the store and Gloo play no part, and nothing times out a hang.

Releases from 2.21.5 on work. On Soft-RoCE, 2.28.9 crashes by a bug of its own unless NCCL_GIN_TYPE=0 is set.
"""

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from support import ROOT
from support.real_nccl.rank import MARK

OLD, COMMON, NEWEST = RELEASES = ("2.21.5", "2.28.9", "2.32.7")  # the Makefile fetches these
PYTHON = "/usr/bin/python3"  # it has no torch
SOURCES = Path(__file__).parent
_LOAD_SECONDS = 200  # for the login and for loading libnccl, which say nothing about NCCL
_NVIDIA_SMI = """#!/bin/sh
case $1 in
--query-gpu=index,uuid,pci.bus_id,driver_version,memory.total,memory.free,name)
    for i in $(seq 0 $((STANDIN_GPUS - 1))); do
        printf '%d, GPU-%s-%d, 00000000:%02X:00.0, 580.0, 81559, 81079, Stand-in GPU\\n' $i $(hostname) $i $((26 + i))
    done;;
--query-compute-apps=*) ;;
*) echo 'The stand-in does not answer this query.'; exit 2;;
esac
"""


def wheel(version):
    return ROOT / f".cache/real-nccl-{version}"


def obstacle():
    """Why real NCCL cannot run here, or None."""
    if platform.machine() != "x86_64" or not shutil.which("cc") or not os.path.exists(PYTHON):
        return f"the stand-in GPU needs x86-64, a C compiler and {PYTHON}"
    if not all(wheel(version).exists() for version in RELEASES):
        return "the NCCL wheels are not in .cache (make test fetches them)"
    return None


@functools.cache
def driver():
    """The folder with the stand-in's libcuda, NVML and nvidia-smi. It is built once for each state of the source."""
    sources = sorted(SOURCES.glob("*.c"))
    digest = hashlib.sha256(b"".join([*map(Path.read_bytes, sources), _NVIDIA_SMI.encode()])).hexdigest()[:12]
    if not (folder := ROOT / f".cache/standin-gpu-{digest}").exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (built := Path(scratch, "built")).mkdir()
            flags = ["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1"]
            subprocess.run(["cc", *flags, "-o", built / "libcuda.so.1", *sources], check=True)
            (built / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
            (built / "nvidia-smi").write_text(_NVIDIA_SMI)
            (built / "nvidia-smi").chmod(0o755)
            with suppress(OSError):  # another test was quicker
                built.rename(folder)
    return folder


@dataclass
class Rank:
    node: str
    step: str  # the last that it began: load, id, init, all_gather, broadcast, all_reduce, send_recv, transfer, done
    failed: bool
    log: str


@dataclass
class Outcome:
    result: str  # starts, fails or hangs
    ranks: list[Rank]

    def warnings(self):
        """NCCL's distinct warnings, each after the name of its node."""
        found = [f"{rank.node}: {text}" for rank in self.ranks for text in re.findall(r"NCCL WARN (.*)", rank.log)]
        return list(dict.fromkeys(found))


def _exports(env):
    """Shell that sets these variables, and unsets those that are None."""
    return "".join(f"unset {n}; " if v is None else f"export {n}={shlex.quote(v)}; " for n, v in env.items())


def with_advice(report, env_by_node):
    """The variables of the nodes that a JSON report keeps, once its recommended settings are applied."""
    advice = report["recommendation"]
    common = dict.fromkeys(advice["unset"]) | advice["env"]
    kept = [node for node in env_by_node if node not in advice["exclude"]]
    return {node: env_by_node[node] | common | advice["node_env"].get(node, {}) for node in kept}


@dataclass(frozen=True)
class RealNccl:
    """A release of NCCL, and the stand-in GPUs of each node."""

    version: str = COMMON
    gpus: int = 1
    nvlink: bool = False

    def environment(self):
        """The variables with which a process finds the GPUs and this release, as in a venv of JAX's."""
        return {
            "LD_LIBRARY_PATH": f"{driver()}:{wheel(self.version)}/nvidia/nccl/lib",
            "PYTHONPATH": str(wheel(self.version)),
            "STANDIN_GPUS": str(self.gpus),
            "STANDIN_NVLINK": str(int(self.nvlink)),
        }

    def shell(self, env_by_node=None):
        """Shell that gives a login the GPUs, and the variables of its node, which it knows by its host name."""
        own = "".join(f"{node}) {_exports(env)};; " for node, env in (env_by_node or {}).items())
        return f"{_exports(self.environment())}export PATH={driver()}:$PATH; case $(uname -n) in {own}esac;"

    def flags(self, env_by_node=None):
        """The options with which preflight finds on each node what `starts` uses there, and no torch."""
        return ["--remote-prefix", self.shell(env_by_node), "--python", PYTHON]

    def starts(self, lab, env_by_node=None, seconds=20, every_pair=False):
        """Start NCCL on the nodes that `env_by_node` names, in its order, or on all. None unsets a variable.

        Each rank logs in by SSH, makes a communicator, and calls all_gather, broadcast and two sizes of all_reduce, as
        a DDP job's first step does. `every_pair` adds an all_to_all. It hangs when no rank has begun a step for
        `seconds`; guests need 60. NCCL itself retries a refused connection for about a minute.
        """
        envs = env_by_node or {node: {} for node in lab.nodes}
        nodes = [node for node in envs for _ in range(self.gpus)]
        folder, logins = Path(tempfile.mkdtemp(dir=lab.folder)), []
        for rank, node in enumerate(nodes):
            env = _exports({"NCCL_DEBUG": "INFO", **self.environment(), **envs[node]})
            arguments = f"{rank} {len(nodes)} {rank % self.gpus} {int(every_pair)}"
            command = f"{env}exec {PYTHON} -BS -Xfaulthandler {SOURCES}/rank.py {arguments}"
            logins.append(_Login(lab, node, command, folder / str(rank)))
        try:
            ranks = _watch(logins, seconds)
        finally:
            _end(logins)
        for rank in ranks:
            assert rank.step != "load" and "standin_gpu.c lacks" not in rank.log, rank.log[-1500:]
        failed, done = any(rank.failed for rank in ranks), all(rank.step == "done" for rank in ranks)
        return Outcome("fails" if failed else "starts" if done else "hangs", ranks)


class _Login:
    """The SSH session of one rank."""

    def __init__(self, lab, node, command, log):
        self.node, self.log = node, log
        with open(log, "wb") as out:
            streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": out, "text": False, "bufsize": 0}
            self.ssh = lab.popen(["ssh", "-oKexAlgorithms=curve25519-sha256", node, command], **streams)

    def read(self):
        ended, log = self.ssh.poll() is not None, self.log.read_text(errors="replace")
        step = ["load", *re.findall(rf"{MARK} step (\w+)\n", log)][-1]
        return Rank(self.node, step, ended or "[Progress Thread]" in log, log)  # that thread logs only its errors


def _watch(logins, seconds):
    """Pass on rank 0's unique id, and wait until the ranks have finished, failed or stalled."""
    deadline, unique_id, steps = 0.0, None, []
    while True:
        ranks = [login.read() for login in logins]
        if steps != (steps := [rank.step for rank in ranks]):
            deadline = time.monotonic() + (_LOAD_SECONDS if "load" in steps else seconds)
        if any(rank.failed for rank in ranks) and all(rank.failed or rank.step != "load" for rank in ranks):
            deadline = min(deadline, time.monotonic() + 0.5)  # the others get a moment to say what they saw
        if time.monotonic() > deadline or all(rank.failed or rank.step == "done" for rank in ranks):
            return ranks
        if not unique_id and (unique_id := re.search(rf"{MARK} unique (\w+\n)", ranks[0].log)):
            for login in logins:
                with suppress(BrokenPipeError):
                    login.ssh.stdin.write(unique_id[1].encode())
        time.sleep(0.05)


def _end(logins):
    for login in logins:
        login.ssh.stdin.close()
    for login in logins:
        with suppress(subprocess.TimeoutExpired):
            login.ssh.wait(5)
        login.ssh.kill()
