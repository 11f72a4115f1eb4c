"""Whether NCCL will carry data over RDMA, and on which ports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from preflight.model.nccl.selection import NameFilter, parse_filter
from preflight.model.nccl.settings import integer
from preflight.model.rdma import CACHED_NODES, ETHERNET, INFINIBAND, SLINGSHOT, RdmaFacts, RdmaPort

_MAX_DEVICES = 32
_SETTINGS = ("NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_IB_DISABLE", "NCCL_IBEXT_DISABLE", "NCCL_IB_HCA")
_VERBS_PLUGINS = ("ibext", "gib")  # how the networks of HPC-X's and Google's plugins begin

# "plugin" is a network that only NCCL's log showed.
Name = Literal["sockets", "InfiniBand", "RoCE", "EFA", "Slingshot", "TCPXO", "plugin"]
Obstacle = Literal["", "disabled", "no-plugin", "no-library", "no-access", "filtered", "inactive"]


@dataclass(frozen=True, slots=True)
class Transport:
    name: Name = "sockets"
    ports: list[RdmaPort] = field(default_factory=list)  # all that NCCL would open
    data_ports: list[RdmaPort] = field(default_factory=list)  # those of them that are not for management or storage
    obstacle: Obstacle = ""  # why hardware that is there goes unused
    hardware: Name = "sockets"  # what the obstacle is in the way of
    # NCCL_NET names a network that the node lacks, so NCCL does not start. The other fields are as without it.
    lacks_named_network: bool = False

    @property
    def is_rdma(self) -> bool:
        """TCP only bootstraps. That holds for TCPXO too, which has NICs of its own."""
        return self.name != "sockets"

    @property
    def is_verbs(self) -> bool:
        return self.name in ("InfiniBand", "RoCE")

    @property
    def verbs_ports(self) -> list[RdmaPort]:
        """The ports on which NCCL would open reliable connections."""
        return self.ports if self.is_verbs else []

    def carries(self, port: RdmaPort) -> bool:
        """Tell whether this one of `ports` is among `data_ports`."""
        return len(self.data_ports) == len(self.ports) or any(own is port for own in self.data_ports)


def _hca_filter(env: Mapping[str, str]) -> NameFilter:
    return parse_filter(env.get("NCCL_IB_HCA", ""), _MAX_DEVICES)


def is_verbs_port(port: RdmaPort) -> bool:
    return port.link_layer in (INFINIBAND, ETHERNET) and not port.is_efa


def admitted(port: RdmaPort, env: Mapping[str, str]) -> bool:
    """Tell whether NCCL_IB_HCA lets NCCL use this port. libfabric does not read it."""
    return not is_verbs_port(port) or _hca_filter(env).admits(port.device, port.port)


def named(port: RdmaPort, env: Mapping[str, str]) -> bool:
    """Tell whether NCCL_IB_HCA spells out this very device, and does not merely match it by a prefix."""
    wanted = _hca_filter(env)
    return not wanted.invert and admitted(port, env) and any(name == port.device for name, _ in wanted.items)


def has_plugin(facts: RdmaFacts) -> bool:
    return any("verbs" not in name for name in facts.libraries)


def _plugins_are_off(env: Mapping[str, str]) -> bool:
    return env.get("NCCL_NET_PLUGIN", "").lower() == "none"


def uses_own_verbs(facts: RdmaFacts, env: Mapping[str, str]) -> bool:
    """Tell whether NCCL's own IB network drives the ports, and no plugin."""
    has_no_rival = not has_plugin(facts) or _plugins_are_off(env) or env.get("NCCL_NET", "").lower() == "ib"
    return has_no_rival and transport(facts, env).is_verbs


def _data_ports(ports: list[RdmaPort]) -> list[RdmaPort]:
    """Return the fast ports of the link layer that has the most bandwidth.

    NCCL gives each GPU the nearest of the fastest ports. One of the same model that came up slow is still the nearest.
    """
    infiniband = [port for port in ports if port.link_layer == INFINIBAND]
    others = [port for port in ports if port.link_layer != INFINIBAND]
    fabric = max(infiniband, others, key=lambda own: (sum(port.gbps for port in own), len(own)))
    best = max(fabric, key=lambda port: port.gbps)
    return [p for p in fabric if not p.gbps or p.gbps * (4 if p.model == best.model else 2) >= best.gbps]


def over_verbs(ports: list[RdmaPort]) -> Transport:
    """Return the transport of a node on which NCCL opens these ports."""
    data_ports = _data_ports(ports)
    return Transport("InfiniBand" if data_ports[0].link_layer == INFINIBAND else "RoCE", ports, data_ports)


def _verbs(facts: RdmaFacts, env: Mapping[str, str], disabled: bool) -> Transport:
    """Return what NCCL's own IB network, or a plugin that works like it, makes of the node."""
    ports = [port for port in facts.fabric_ports if is_verbs_port(port)]
    if not ports:
        return Transport()
    wanted = _hca_filter(env)
    active = [port for port in ports if port.is_active]
    accessible = [port for port in active if port.accessible]
    usable = [port for port in accessible if wanted.admits(port.device, port.port)] if wanted.items else accessible
    obstacles: dict[Obstacle, bool] = {
        "inactive": not active,
        "disabled": disabled,
        "no-access": not accessible,
        "no-library": not any("verbs" in name for name in facts.libraries),
        "filtered": not usable or (wanted.invert and not wanted.items),
    }
    if obstacle := _first(obstacles):
        return Transport(obstacle=obstacle, hardware=over_verbs(active or ports).name)
    return over_verbs(usable)


def _through_plugin(name: Name, ports: list[RdmaPort], facts: RdmaFacts, disabled: bool) -> Transport:
    """Return the transport on hardware that only a plugin can drive. TCPXO has no ports."""
    active = [port for port in ports if port.is_active]
    usable = [port for port in active if port.accessible]
    obstacles: dict[Obstacle, bool] = {
        "inactive": bool(ports) and not active,
        "disabled": disabled,
        "no-access": bool(ports) and not usable,
        "no-plugin": not has_plugin(facts),
    }
    if obstacle := _first(obstacles):
        return Transport(obstacle=obstacle, hardware=name)
    return Transport(name, usable, usable)


def _first(obstacles: dict[Obstacle, bool]) -> Obstacle:
    return next((name for name, applies in obstacles.items() if applies), "")


def plugin_hardware(facts: RdmaFacts) -> tuple[Name, list[RdmaPort]] | None:
    """Return the node's kind of network and its ports, where NCCL cannot use it without a plugin."""
    if efa := [port for port in facts.ports if port.is_efa]:
        return "EFA", efa
    if slingshot := [port for port in facts.ports if port.link_layer == SLINGSHOT]:
        return "Slingshot", slingshot
    return ("TCPXO", []) if facts.tcpxo else None


def transport(facts: RdmaFacts, env: Mapping[str, str]) -> Transport:
    """Predict NCCL's choice. It tries a plugin, its own IB network and then sockets, or only what NCCL_NET names."""
    if "NCCL_NET" not in env and not facts.ports and not facts.tcpxo:
        return Transport()
    return _transport(facts, tuple((name, env[name]) for name in _SETTINGS if name in env))


@lru_cache(maxsize=CACHED_NODES)
def _transport(facts: RdmaFacts, settings: tuple[tuple[str, str], ...]) -> Transport:
    env = dict(settings)
    network = env["NCCL_NET"].lower() if "NCCL_NET" in env else None
    loads_plugin = has_plugin(facts) and not _plugins_are_off(env)
    own_is_off = bool(integer(env.get("NCCL_IB_DISABLE", ""), 0))
    if special := plugin_hardware(facts):
        chosen = _through_plugin(*special, facts, disabled=network == "socket" or _plugins_are_off(env))
    else:
        # HPC-X's plugin ignores NCCL_IB_DISABLE, and has a switch of its own.
        plugin_is_off = not loads_plugin or bool(integer(env.get("NCCL_IBEXT_DISABLE", ""), 0))
        chosen = _verbs(facts, env, disabled=network == "socket" or (own_is_off and plugin_is_off))

    if network is None or network == "socket":
        return chosen
    if network == "ib":
        own = _verbs(facts, env, disabled=own_is_off)
        return own if own.is_rdma else replace(chosen, lacks_named_network=True)
    # Any other name is a plugin's, and only a plugin that has started can tell its name.
    can_exist = bool(network) and loads_plugin and (chosen.is_verbs or not network.startswith(_VERBS_PLUGINS))
    return chosen if can_exist else replace(chosen, lacks_named_network=True)
