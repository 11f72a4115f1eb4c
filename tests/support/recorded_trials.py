"""Simulated clusters that do what real NCCL 2.28.9 did in each trial on an H100.

data/h100/trials holds the outcome of each trial, and NCCL's warnings and torch's error from the logs of its job.
"""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from support import ROOT
from support.hardware import Box
from support.simulation import Port
from support.simulation.collective import HANG

FOLDER = ROOT / "tests/data/h100/trials"
ONE_H100 = Box(gpus=1, driver="580.178.04", cuda=13000)


def outcomes():
    """Return the recorded row of each trial, by its name."""
    with open(FOLDER / "trials.tsv") as table:
        return {row["trial"]: row for row in csv.DictReader(table, delimiter="\t")}


def recorded_ending(trial, node, phase="all_reduce"):
    """Return how a node's rank ended. One whose log has no exception was still waiting."""
    path = FOLDER / trial / f"{node}.log"
    lines = path.read_text().splitlines() if path.exists() else []
    error = "\n".join(re.sub(r"^\[rank\d\]: ", "", line) for line in lines if line.startswith("[rank"))
    warnings = [line for line in lines if "NCCL WARN" in line]
    return {"status": "error" if error else "timeout", "phase": phase, "error": error, "log": warnings}


@dataclass
class Trial:
    """How to build a trial's cluster, and what preflight must say of it."""

    alarms: list
    exclude: list | None = field(default_factory=list)  # None where nothing can be recommended
    shown: str = ""  # somewhere in the first finding
    unset: list = field(default_factory=list)
    size: int = 3
    n2: Box = field(default_factory=lambda: ONE_H100)
    plant: Callable = lambda cluster: None
    options: dict = field(default_factory=dict)


def _nodes(ranks):
    return [rank.machine.name for rank in ranks]


def _everywhere(trial, name, value, phase="all_reduce", least=2, shown=None):
    """Every node has a value with which NCCL gives an error."""

    def endings(ranks):
        if len(ranks) >= least and all(rank.env.get(name) == value for rank in ranks):
            return {node: recorded_ending(trial, node, phase) for node in _nodes(ranks)}
        return None

    def plant(cluster):
        cluster.endings = endings
        for machine in cluster.machines:
            machine.env = {name: value}

    return Trial([("settings.suspect", "n1 n2 n3")], shown=shown or name, unset=[name], plant=plant)


def _odd(trial, name, value, least=2):
    """Only n2 has a value, and ranks that disagree on it fail."""

    def endings(ranks):
        if len(ranks) >= least and len({rank.env.get(name) for rank in ranks}) > 1:
            return {node: recorded_ending(trial, node) for node in _nodes(ranks)}
        return None

    def plant(cluster):
        cluster.endings, cluster["n2"].env = endings, {name: value}

    return Trial([("settings.suspect", "n2")], shown=f"{name}={value}", unset=[name], plant=plant)


def _n2_fails(ending, least=1, alone=None, limits=None, **fields):
    """n2's rank ends in a way of its own whenever it has enough company."""

    def endings(ranks):
        if "n2" not in _nodes(ranks) or len(ranks) < least:
            return None
        return {"n2": alone if alone and len(ranks) == 1 else ending}

    def plant(cluster):
        cluster.endings = endings
        cluster["n2"].limits.update(limits or {})
        vars(cluster["n2"]).update(fields)

    return plant


def _dead_end(port):
    """Every node has an interface that leads nowhere, and NCCL hangs if it takes that for data."""

    def endings(ranks):
        is_taken = any(not own.switch for rank in ranks for own in rank.ports)
        return dict.fromkeys(_nodes(ranks), HANG) if is_taken and len(ranks) > 1 else None

    def plant(cluster):
        cluster.endings = endings
        for number, machine in enumerate(cluster.machines, 1):
            machine.ports.append(port(number))

    return plant


def _firewall(outcome, blocks):
    def plant(cluster):
        cluster.firewall = lambda source, target, port: outcome if blocks(source, target) else None

    return plant


def _other_interface_names(cluster):
    for number, machine in enumerate(cluster.machines[1:], 2):
        machine.ports[0].name = f"enp{number}s0"


def _ipv6_family(cluster):
    for number, machine in enumerate(cluster.machines, 1):
        machine.ports.append(Port("eth0", f"fd00::{number}/64", "lan"))
        machine.env = {"NCCL_SOCKET_FAMILY": "AF_INET6"}


def _n2_has(**env):
    return lambda cluster: cluster["n2"].env.update(env)


def _n2_is_out(code, shown="", **fields):
    return Trial([(code, "n2")], ["n2"], shown, **fields)


_NO_MEMORY = {"status": "error", "error": "torch.AcceleratorError: CUDA error: out of memory\nSearch for `cuda..."}
_NO_FILES = {"status": "error", "error": "Last error:\nCall to socket failed: Too many open files"}
_CRASH = {"status": "error", "error": "the process was killed by signal 11 (Segmentation fault)"}
_ALL_FOUR = "n1 n2 n3 n4"

TRIALS = {
    "healthy_2": Trial([], size=2),
    "healthy_4": Trial([], size=4),
    "healthy_sweep": Trial([], options={"sweep": True}),
    "all_algo_nvls": _everywhere("all_algo_nvls", "NCCL_ALGO", "NVLS"),
    "all_algo_tree": _everywhere("all_algo_tree", "NCCL_ALGO", "Tree", "all_gather", shown="leaves no algorithm"),
    "all_net_ib": _everywhere("all_net_ib", "NCCL_NET", "IB", least=1),
    "all_family_ipv6": Trial([], plant=_ipv6_family),
    "gpu_one_host_id": _everywhere("gpu_one_host_id", "NCCL_HOSTID", "cluster"),
    "odd_algo": _odd("odd_algo", "NCCL_ALGO", "Tree"),
    "odd_buffsize": _odd("odd_buffsize", "NCCL_BUFFSIZE", "1048576"),
    "odd_channels": _odd("odd_channels", "NCCL_MAX_NCHANNELS", "1"),
    "odd_proto": _odd("odd_proto", "NCCL_PROTO", "Simple"),
    "odd_runtime_connect": _odd("odd_runtime_connect", "NCCL_RUNTIME_CONNECT", "0", least=3),
    "odd_cumem": Trial([("settings.suspect", "n2")], plant=_n2_has(NCCL_CUMEM_ENABLE="0")),
    "core_docker0_admitted": Trial(
        [("ifname.unreachable", _ALL_FOUR)],
        size=4,
        plant=_dead_end(lambda number: Port("docker0", "172.17.0.1/16", None)),
        options={"env": {"NCCL_SOCKET_IFNAME": "^lo"}},
    ),
    "cause_link_local_veth": Trial(
        [("ifname.unreachable", _ALL_FOUR)],
        size=4,
        plant=_dead_end(lambda number: Port("veth11aa", f"fe80::{number}/64", None)),
    ),
    "core_ifname_missing_on_workers": Trial(
        [("ifname.no-match", "n2 n3 n4")],
        size=4,
        plant=_other_interface_names,
        options={"env": {"NCCL_SOCKET_IFNAME": "eth0"}},
    ),
    "core_one_node_rejects_inbound": Trial(
        [("link.blocked", "n3")], ["n3"], size=4, plant=_firewall("refused", lambda source, target: target == "n3")
    ),
    "core_only_the_master_port_is_open": Trial(
        [("link.blocked", _ALL_FOUR)], None, size=4, plant=_firewall("dropped", lambda *ends: True)
    ),
    "cause_partition": Trial(
        [("link.partition", "n5 n6")],
        ["n5", "n6"],
        size=6,
        plant=_firewall("dropped", lambda source, target: (source >= "n5") != (target >= "n5")),
    ),
    "cause_switch_port_drops_jumbo_frames": Trial(
        [("link.mtu", "n3")], ["n3"], size=4, plant=_firewall("stalled", lambda *ends: "n3" in ends)
    ),
    "gpu_named_twice": _n2_is_out(
        "gpu.duplicate", n2=replace(ONE_H100, cuda_status=101), plant=_n2_has(CUDA_VISIBLE_DEVICES="0,0")
    ),
    "gpu_none_visible": _n2_is_out(
        "gpu.count", n2=replace(ONE_H100, cuda_status=100), plant=_n2_has(CUDA_VISIBLE_DEVICES="")
    ),
    "gpu_no_libcuda": _n2_is_out("gpu.driver", n2=replace(ONE_H100, broken_libraries=("libcuda.so.1",))),
    "gpu_no_uvm_device": _n2_is_out("gpu.driver", "nvidia-uvm", n2=replace(ONE_H100, cuda_status=999, uvm="stale")),
    "gpu_stub_libcuda": _n2_is_out("gpu.driver", "stub", n2=replace(ONE_H100, cuda_status=34)),
    "gpu_no_nvml": _n2_is_out(
        "gpu.driver",
        "libnvidia-ml",
        n2=replace(ONE_H100, broken_libraries=("libnvidia-ml.so.1",)),
        plant=_n2_fails(recorded_ending("gpu_no_nvml", "n2")),
    ),
    "host_address_space_16g": _n2_is_out(
        "gpu.memory", "ulimit -v", plant=_n2_fails(_NO_MEMORY, limits={"address_space": 16 << 30})
    ),
    "host_files_64": _n2_is_out(
        "limits.files",
        "ulimit -n",
        plant=_n2_fails(recorded_ending("host_files_64", "n2"), alone=_NO_FILES, limits={"files": 64}),
    ),
    "host_shm_full": _n2_is_out(
        "shm.small", "/dev/shm", plant=_n2_fails(recorded_ending("host_shm_full", "n2"), least=2, shm_free=1 << 20)
    ),
    "rank_crashes": _n2_is_out("collective.failed", "signal 11", size=4, plant=_n2_fails(_CRASH)),
    "rank_hangs": _n2_is_out("collective.timeout", "hangs", size=4, plant=_n2_fails(HANG)),
}
