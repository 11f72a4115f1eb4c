"""Codes for the job's rendezvous, its frameworks and its software."""

from preflight.causes.cause import Code

CODES = {
    "master.unresolved": Code(
        title="The master's name does not resolve",
        column="master",
        action="configure",
        meaning="These nodes cannot resolve the name in `MASTER_ADDR` or `--master-addr`.",
        job_error="`The IPv6 network addresses of (HOST, PORT) cannot be retrieved`, or `socket.gaierror`.",
        fix="Add the name to DNS or `/etc/hosts`, or set `MASTER_ADDR` to the address at the end of the report. On "
        "Kubernetes, the name needs a headless Service with `publishNotReadyAddresses: true`.",
    ),
    "master.port-in-use": Code(
        title="The master port is taken",
        column="master",
        action="configure",
        meaning="The master cannot listen on its port, because another process holds it or the user may not bind it. "
        "The finding names the process if preflight can see it. preflight does not connect to the port, since it may "
        "belong to a running job.",
        job_error="`The server socket has failed to listen on any local network address`, `EADDRINUSE` or `Address "
        "already in use`.",
        fix="End the process if it is left over from an earlier job, or set `MASTER_PORT` to the port at the end of "
        "the report.",
    ),
    "master.unreachable": Code(
        title="The master cannot be reached",
        column="master",
        action="network",
        meaning="Some nodes cannot connect to the master. Its address may lead nowhere, to loopback, or to a host "
        "that is not in the list. A firewall may block the port or limit its connections. If the name has several "
        "addresses, one that torch tries first may drop packets. In `explain`, it also covers ranks that never "
        "arrived, and a Ray head that cannot be reached.",
        job_error="`The client socket has timed out`, `RendezvousTimeoutError`, or a timeout `waiting for clients`. "
        "Ray prints `Failed to connect to GCS`.",
        fix="Use the `MASTER_ADDR` and `MASTER_PORT` at the end of the report, or open the port with the command in "
        "the finding. If ranks never arrived, read the logs of their nodes.",
    ),
    "rendezvous.hostname": Code(
        title="c10d rendezvous cannot work with these names",
        column="master",
        action="configure",
        meaning="torchrun's c10d rendezvous depends on host names, and fails in three ways: no node recognises the "
        "endpoint as its own address, so none starts the store; a node cannot resolve its own host name; or the other "
        "nodes cannot reach rank 0 by the name that it publishes.",
        job_error="`RendezvousConnectionError: The connection to the C10d store has failed`, `socket.gaierror`, or "
        "`The client socket has timed out`.",
        fix="Make every host name resolve on all nodes. Or, as the finding says, give torchrun `--rdzv-conf "
        "is_host=1` on the master, or `--local-addr` with each node's own address.",
    ),
    "rendezvous.file": Code(
        title="The init file cannot serve as a store",
        column="master",
        action="configure",
        meaning="The `file://` init file is left over from an earlier job, or its folder is not writable, is not "
        "shared between the nodes, or does not support `flock`.",
        job_error="A hang in `init_process_group`, then `Wait timeout`.",
        fix="Use a new path for each job, on a file system that every node mounts with locking on. Or use a TCP "
        "rendezvous.",
    ),
    "framework.address": Code(
        title="A framework would advertise an unreachable address",
        column="host",
        action="configure",
        meaning="vLLM, SGLang, Ray, DeepSpeed or accelerate would use an [address](frameworks.md#addresses) that the "
        "other nodes cannot reach, or vLLM and Ray would know a node by different addresses.",
        job_error="A hang at start-up, `No available node types can fulfill resource request`, `Every node should "
        "have a unique IP address` or `Cannot assign requested address`.",
        fix="Give each node its own address, as at the end of the report: `VLLM_HOST_IP` for vLLM, `SGLANG_HOST_IP` "
        "for SGLang, and `ray start --node-ip-address` for Ray. Give DeepSpeed `--master_addr`, and accelerate "
        "`--main_process_ip`.",
    ),
    "framework.port": Code(
        title="A framework's port is taken",
        column="host",
        action="configure",
        meaning="Another process holds a [port](frameworks.md#ports) that a framework needs on the first node. This "
        "is a failure for Ray's 6379 and accelerate's `main_process_port`. It is a warning for the other ports, and "
        "for a Ray head that is already running.",
        job_error="`Address already in use`",
        fix="End the process that holds the port, or give the framework another port. To stop an old Ray cluster, run "
        "`ray stop` on every node.",
    ),
    "gloo.ifname": Code(
        title="GLOO_SOCKET_IFNAME names no usable interface",
        column="host",
        action="configure",
        meaning="`GLOO_SOCKET_IFNAME` is not the exact name of an interface on the node, or it names one that the "
        "other nodes cannot reach. Most NCCL jobs create a Gloo group too.",
        job_error="`Unable to find address for: NAME`, or `Gloo connectFullMesh failed`.",
        fix="Set `GLOO_SOCKET_IFNAME` to the value at the end of the report. Unlike NCCL, Gloo does not accept a "
        "prefix, `^` or `=`.",
    ),
    "gloo.hostname": Code(
        title="The host name misleads Gloo",
        column="host",
        action="configure",
        meaning="Without `GLOO_SOCKET_IFNAME`, Gloo uses the address of the node's host name. Here that is a loopback "
        "address such as 127.0.1.1, an address that the other nodes cannot reach, or IPv6 where other nodes have "
        "IPv4.",
        job_error="`Gloo connectFullMesh failed` with `Connection refused` or a timeout, or `ss1.ss_family == "
        "ss2.ss_family`.",
        fix="Set `GLOO_SOCKET_IFNAME` to the interface that the nodes share. The end of the report gives a verified "
        "value.",
    ),
    "torch.missing": Code(
        title="torch cannot be imported",
        column="host",
        action="configure",
        hides=("versions.mismatch",),
        meaning="The job's interpreter cannot import torch, or its torch lacks the backend. A cluster with no torch "
        "on any node gets this finding only under `--backend nccl` or `--backend gloo`.",
        job_error="`ModuleNotFoundError: No module named 'torch'`, an `ImportError` for a library, or `undefined "
        "symbol: nccl`.",
        fix="Install the same torch on every node, or name the job's interpreter with `--python`. For an undefined "
        "symbol, take the older `libnccl.so.2` out of `LD_LIBRARY_PATH` and `LD_PRELOAD`.",
    ),
    "job.missing": Code(
        title="A path or module that the job needs is missing",
        column="host",
        action="configure",
        meaning="A node cannot read a path given with `--require-path`, or cannot import a module given with "
        "`--require-import`. In `explain`, it means that a node lacks a file, a module or a program that the job "
        "needs.",
        job_error="`FileNotFoundError`, `ImportError` or `command not found` on that node, while the other ranks wait.",
        fix="Copy or mount the path, or install the module or program, at the same place on every node.",
    ),
    "versions.mismatch": Code(
        title="Versions differ between nodes",
        column="host",
        action="configure",
        meaning="The nodes have different NCCL releases. From 2.23.4 NCCL refuses any difference. Before that, a "
        "difference in only the patch number is a warning. So is a difference in torch, CUDA, ROCm or the driver. In "
        "`explain`, it also covers Ray, libfabric or a CUDA toolkit that does not match the rest.",
        job_error="`Mismatched NCCL version detected`, `Message truncated`, or a hang.",
        fix="Use the same environment or image on every node, and look for a second `libnccl.so.2` in "
        "`LD_LIBRARY_PATH` and `LD_PRELOAD`.",
    ),
    "versions.known-bug": Code(
        title="This release has a known bug",
        column="host",
        action="configure",
        meaning="`explain` matched the log to a known bug in this release of NCCL or torch.",
        job_error="An error that depends on the bug, such as `Could not find NET with id 0` or `use_libuv was "
        "requested`.",
        fix="Upgrade to the release that the finding names, or use its workaround.",
    ),
}
