"""Run the named benchmarks, or all. They need root, and a machine with nothing else to do."""

from __future__ import annotations

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import clusters
import explain_log
import gates
import history
import inspection
import quiet
import rdma
import real_nccl
import running_job
import simulated
import throughput
from support.lab import obstacle

ON_A_LAB = {
    "mesh": clusters.mesh,
    "collective": clusters.collective,
    "no-torch": real_nccl.without_torch,
    "agreement": real_nccl.agreement,
    "large": clusters.large,
    "gate": gates.before_torchrun,
    "large-gate": gates.many_nodes,
    "relay": running_job.relay,
    "restart": running_job.restart,
    "throughput": throughput.throughput,
    "quiet": quiet.false_alarms,
    "inspect": inspection.speed,
    "inspect-quiet": inspection.false_alarms,
}
BENCHMARKS = {
    "help": clusters.help_text,
    "node": clusters.one_node,
    **ON_A_LAB,
    "rdma": rdma.rdma,
    "simulated": simulated.simulated,
    "rdma-scale": rdma.rdma_scale,
    "explain": explain_log.explain,
    "history": history.history,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    for name in names:
        if name in ON_A_LAB and (problem := obstacle()):
            print(f"{name}: skipped, since {problem}")
        else:
            BENCHMARKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:] or list(BENCHMARKS))
