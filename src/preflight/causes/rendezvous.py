"""Ranks that cannot meet."""

from preflight.causes.cause import Code

MASTER_UNRESOLVED = Code(
    "master.unresolved",
    title="The master's name does not resolve",
    column="master",
    meaning="These nodes cannot resolve the name in `MASTER_ADDR` or `--master-addr`.",
    action="configure",
    fix="Add the name to DNS or `/etc/hosts`, or set `MASTER_ADDR` to the address at the end of the report. "
    "On Kubernetes, the name needs a headless Service with `publishNotReadyAddresses: true`.",
    job_error="`The IPv6 network addresses of (HOST, PORT) cannot be retrieved`, or `socket.gaierror`.",
)
MASTER_PORT_IN_USE = Code(
    "master.port-in-use",
    title="The master port is taken",
    column="master",
    meaning="The master cannot listen on its port, because another process holds it or the user may not bind it. "
    "The finding names the process if preflight can see it. preflight does not connect to the port, since"
    " it may belong to a running job.",
    action="configure",
    fix="End the process if it is left over from an earlier job, or set `MASTER_PORT` to the port at the end "
    "of the report.",
    job_error="`The server socket has failed to listen on any local network address`, `EADDRINUSE` or `Address "
    "already in use`.",
)
MASTER_UNREACHABLE = Code(
    "master.unreachable",
    title="The master cannot be reached",
    column="master",
    meaning="Some nodes cannot connect to the master. Its address may lead nowhere, to loopback, or to a host "
    "that is not in the list. A firewall may block the port or limit its connections. If the name has "
    "several addresses, one that torch tries first may drop packets. In `explain`, it also covers ranks "
    "that never arrived, and a Ray head that cannot be reached.",
    action="network",
    fix="Use the `MASTER_ADDR` and `MASTER_PORT` at the end of the report, or open the port with the command "
    "in the finding. If ranks never arrived, read the logs of their nodes.",
    job_error="`The client socket has timed out`, `RendezvousTimeoutError`, or a timeout `waiting for clients`. Ray"
    " prints `Failed to connect to GCS`.",
)
RENDEZVOUS_HOSTNAME = Code(
    "rendezvous.hostname",
    title="c10d rendezvous cannot work with these names",
    column="master",
    meaning="torchrun's c10d rendezvous depends on host names, and fails in three ways: no node recognises the "
    "endpoint as its own address, so none starts the store; a node cannot resolve its own host name; or "
    "the other nodes cannot reach rank 0 by the name that it publishes.",
    action="configure",
    fix="Make every host name resolve on all nodes. Or, as the finding says, give torchrun `--rdzv-conf "
    "is_host=1` on the master, or `--local-addr` with each node's own address.",
    job_error="`RendezvousConnectionError: The connection to the C10d store has failed`, `socket.gaierror`, or `The"
    " client socket has timed out`.",
)
RENDEZVOUS_FILE = Code(
    "rendezvous.file",
    title="The init file cannot serve as a store",
    column="master",
    meaning="The `file://` init file is left over from an earlier job, or its folder is not writable, is not "
    "shared between the nodes, or does not support `flock`.",
    action="configure",
    fix="Use a new path for each job, on a file system that every node mounts with locking on. Or use a TCP "
    "rendezvous.",
    job_error="A hang in `init_process_group`, then `Wait timeout`.",
)
