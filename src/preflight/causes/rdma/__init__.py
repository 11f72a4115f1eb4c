"""RDMA ports and paths."""

from preflight.causes.rdma import codes, memory, paths, ports, transports

PARTS = (codes, transports, ports, paths, memory)
