"""Addresses, routes, firewalls, interfaces and links."""

from preflight.causes.network import addresses, connections, interfaces, quality

PARTS = (addresses, connections, interfaces, quality)
