"""What is known of a finding code."""

from typing import Literal, NamedTuple

# The columns of the check matrix, in order.
Column = Literal["ssh", "host", "gpu", "rdma", "master", "out", "in", "nccl uses", "all_reduce"]
Action = Literal["configure", "network", "reboot", "replace", "retry", "none"]


class Code(NamedTuple):
    """`meaning`, `fix` and `job_error` are for docs/findings.md. A finding words its own, for its own nodes."""

    title: str
    column: Column | None  # None where it is no single node's fault
    action: Action  # what usually fixes it; a fault may know better
    meaning: str
    fix: str
    job_error: str = ""
    hides: tuple[str, ...] = ()  # its symptoms, which are not reported beside it on the same node
