"""Every line that `explain` knows. docs/explain.md tells how to add one."""

from preflight.explain.signatures import (
    access,
    collective,
    context,
    endings,
    gpus,
    host,
    job,
    network,
    noise,
    own_lines,
    progress,
    rdma,
    rendezvous,
    system,
)

_TABLES = (
    access,
    host,
    network,
    rendezvous,
    rdma,
    gpus,
    collective,
    job,
    system,
    endings,
    noise,
    own_lines,
    context,
    progress,
)
SIGNATURES = tuple(signature for table in _TABLES for signature in table.SIGNATURES)
