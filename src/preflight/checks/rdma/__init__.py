"""Faults of RDMA ports and paths."""
