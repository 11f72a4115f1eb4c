"""Seeded random clusters and settings, on which preflight's verdict is compared with what real NCCL does."""

import random
from dataclasses import dataclass, field

from support.lab import Nic
from support.real_nccl import RELEASES, RealNccl, with_advice

_QUICK_SECONDS, _SURE_SECONDS = 15, 40  # for a hang; whatever disagrees is tried again with the longer time
_FILTERS = [
    *("eth0", "=eth0", "eth", "eth1", "eth1,eth0", "^docker,lo", "^lo,docker,virbr,br-", "^=eth1,lo"),
    *("lo", "ib0", "docker0", "^docker0", "^eth0", "eth0, eth1", "=eth0,=eth1", '"eth0"', "eth*", "=eth"),
]
_SETTINGS = """
    NCCL_ALGO=Ring NCCL_ALGO=Tree NCCL_ALGO=Ring,Tree NCCL_ALGO=CollnetDirect NCCL_PROTO=Simple NCCL_PROTO=LL
    NCCL_PROTO=^LL128 NCCL_PROTO=Simpel NCCL_PROTO=^LL,LL128,Simple NCCL_BUFFSIZE=1048576 NCCL_RUNTIME_CONNECT=0
    NCCL_CUMEM_ENABLE=0 NCCL_CUMEM_HOST_ENABLE=0 NCCL_CROSS_NIC=1 NCCL_OOB_NET_ENABLE=1 NCCL_NET=IB NCCL_NET=Socket
    NCCL_IB_DISABLE=1 NCCL_IB_HCA=mlx5_0 NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_MIN_NCHANNELS=4
    NCCL_MAX_NCHANNELS=1 NCCL_SOCKET_FAMILY=AF_INET NCCL_SOCKET_FAMILY=AF_INET6 NCCL_SOCKET_NTHREADS=2
    NCCL_NSOCKS_PERTHREAD=2 NCCL_TOPO_FILE=/etc/passwd NCCL_TOPO_FILE=/absent.xml NCCL_NET_PLUGIN=none
    NCCL_RAS_ENABLE=0 NCCL_COMM_BLOCKING=1 NCCL_NVLS_ENABLE=0 NCCL_NET_GDR_LEVEL=0
""".split()  # noqa: SIM905
_OTHER_NICS = [
    lambda number: Nic("docker0", "172.17.0.1/16", None),
    lambda number: Nic("virbr0", "192.168.122.1/24", None),
    lambda number: Nic("br-3f9a", "172.18.0.1/16", None),
    lambda number: Nic("eth1", f"10.30.0.{number}/24", "second"),
    lambda number: Nic("eth1", f"10.30.0.{number}/24", "second"),
    lambda number: Nic("eth1", f"10.30.0.{number}/24", f"apart{number}"),
    lambda number: Nic("ib0", f"10.40.0.{number}/24", "third"),
]
_AT_BOOT = [
    *(f"mount -t tmpfs -o size={size} shm /dev/shm" for size in ("16m", "64m", "64m", "128m", "1g")),
    *(f"ulimit -n {files}" for files in (64, 256, 1024)),
    "ulimit -l 64",
    "sysctl -qw net.ipv4.ip_local_port_range='40000 41000'",
    "sysctl -qw net.ipv6.conf.all.disable_ipv6=1",
]
_FIREWALLS = [
    "meta l4proto tcp drop",
    "meta l4proto tcp reject with tcp reset",
    "tcp dport != 29500 drop",
    "meta l4proto udp drop",
    "tcp dport 1-1023 drop",
]


@dataclass
class Cluster:
    nccl: RealNccl
    env: dict  # by node
    changes: list = field(default_factory=list)  # in words

    def __str__(self):
        shape = f"NCCL {self.nccl.version}, {len(self.env)} nodes, {self.nccl.gpus} GPUs each"
        return "; ".join([shape + " with NVLink" * self.nccl.nvlink, *self.changes])


def build(lab, seed):
    """Start a cluster with up to three changes from a plain one, each on one node or on all."""
    rng = random.Random(seed)
    gpus = rng.choice([1] * 14 + [2] * 4 + [4])
    lab.cluster(rng.choice([2, 2, 3]))
    nccl = RealNccl(RELEASES[seed % len(RELEASES)], gpus, nvlink=gpus > 1 and rng.random() < 0.5)
    cluster, firewalls = Cluster(nccl, {node: {} for node in lab.nodes}), []
    kinds = rng.choices(["nic", "filter", "setting", "boot", "firewall"], [6, 4, 8, 4, 1], k=rng.choice([1, 2, 2, 3]))
    for kind in kinds:
        nodes = list(lab.nodes) if rng.random() < 0.6 else [rng.choice(list(lab.nodes))]
        if kind == "nic":
            make, first = rng.choice(_OTHER_NICS), rng.random() < 0.5
            change = f"{make(1).name} on {make(1).switch or 'no switch'}, {'first' if first else 'last'}"
            for node in nodes:
                nics, nic = lab.nodes[node].nics, make(int(node[1:]))
                if all(own.name != nic.name for own in nics):
                    nics.insert(0 if first else len(nics), nic)
        elif kind == "boot":
            change = rng.choice(_AT_BOOT)
            for node in nodes:
                lab.nodes[node].boot += f"\n{change}"
        elif kind == "firewall":
            change = rng.choice(_FIREWALLS)
            firewalls += [(node, change) for node in nodes]
        else:
            change = f"NCCL_SOCKET_IFNAME={rng.choice(_FILTERS)}" if kind == "filter" else rng.choice(_SETTINGS)
            for node in nodes:
                cluster.env[node].update([change.split("=", 1)])
        cluster.changes.append(f"{','.join(nodes)}: {change}")
    lab.start()
    for node, rule in firewalls:
        lab.firewall(node, rule)
    return cluster


def _trial(lab, cluster, backend, seconds):
    nccl = cluster.nccl
    truth = nccl.starts(lab, cluster.env, seconds)
    flags = [*nccl.flags(cluster.env), f"--collective-timeout={seconds + 2}", f"--probe-timeout={seconds / 10:g}"]
    report = lab.preflight(*flags, backend=backend).report
    failures = sorted({finding["code"] for finding in report["findings"] if finding["severity"] == "fail"})
    advised = with_advice(report, cluster.env) if failures and report["recommendation"] else cluster.env
    with_fix = nccl.starts(lab, advised, seconds).result if advised and advised != cluster.env else None
    if truth.result == "starts":
        judgement = "false alarm" if failures else "agrees"
    else:
        judgement = "agrees" if failures else "miss"
    return {
        "cluster": str(cluster),
        "nccl": truth.result,
        "failures": failures,
        "judgement": judgement,
        "with_advice": with_fix,
        "log": "" if truth.result != "fails" else "".join(rank.log for rank in truth.ranks),
    }


def compare(lab, seed, backend="auto"):
    """Return what NCCL did on the cluster of this seed, what preflight said, and what NCCL did with the advice."""
    cluster = build(lab, seed)
    result = _trial(lab, cluster, backend, _QUICK_SECONDS)
    if result["judgement"] != "agrees" or result["with_advice"] not in ("starts", None):
        result = _trial(lab, cluster, backend, _SURE_SECONDS)
    return {"seed": seed, **result}
