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
    rdma,
    rendezvous,
)

_TABLES = (access, host, network, rendezvous, rdma, gpus, collective, job, endings, noise, own_lines, context)
SIGNATURES = tuple(signature for table in _TABLES for signature in table.SIGNATURES)
