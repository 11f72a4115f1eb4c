"""Pods as hosts, through the user's own kubectl."""

from preflight.transport.kube.listing import find_hosts

__all__ = ["find_hosts"]
