"""Which address each framework advertises, and which ports it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from preflight.model.accelerate import AccelerateFile
from preflight.model.gloo import gloo_choice
from preflight.model.network import Endpoint, first_addresses
from preflight.model.node import NodeInfo
from preflight.model.ports import PortRange, PortScan
from preflight.model.rendezvous import Binding


@dataclass(frozen=True, slots=True)
class FrameworkFacts:
    env: dict[str, str]
    default_ipv4: str  # the source address of the default route; empty where there is none
    default_ipv6: str
    first_listed: str  # by `hostname -I`
    lacking_tools: dict[str, str] = field(default_factory=dict)  # off the PATH, each with its path beside Python if any
    ray_folder: str = "/tmp"  # where Ray makes its sockets
    proxies: list[str] = field(default_factory=list)  # the names of the variables that are set
    no_proxy: str = ""


@dataclass(frozen=True, slots=True)
class Script:
    """A script that COMMAND names, on one node. Only a regular file has a digest."""

    path: str
    problem: str = ""
    is_late: bool = False  # its file system did not answer
    sha256: str = ""
    size: int = 0
    uses_torch: bool = False


class Advertised(NamedTuple):
    """An address that a program gives to its peers, with the reason why it is this one."""

    address: str
    origin: str


class FixedPort(NamedTuple):
    number: int
    use: str
    essential: bool = False  # otherwise an option that preflight cannot see often moves it


class Framework(NamedTuple):
    title: str
    variable: str  # the one that changes its address, if any does
    choose: Callable[[NodeInfo, FrameworkFacts], Advertised]
    head_ports: tuple[FixedPort, ...] = ()  # on the first node
    every_node_advertises: bool = True


RAY_NODE_IP = "RAY_NODE_IP"  # Ray reads no variable for this. The job passes this one to `ray start --node-ip-address`.
RAY_PORT = 6379
RAY_WORKER_PORTS = PortRange(10002, 19999)
VARIABLES = ["VLLM_HOST_IP", "SGLANG_HOST_IP", "HOST_IP", "SGLANG_LOCAL_IP_NIC", RAY_NODE_IP]


def _from_variable(facts: FrameworkFacts, *names: str) -> Advertised | None:
    return next((Advertised(facts.env[name], f"from {name}") for name in names if name in facts.env), None)


def _from_default_route(facts: FrameworkFacts) -> Advertised | None:
    address = facts.default_ipv4 or facts.default_ipv6
    return Advertised(address, "the address of its default route") if address else None


def _from_host_name(info: NodeInfo) -> Advertised:
    addresses = info.resolution(info.facts.hostname).addresses or ["127.0.0.1"]
    return Advertised(
        min(addresses, key=lambda ip: ":" in ip), "the address of its host name, as it has no default route"
    )


def _vllm(info: NodeInfo, facts: FrameworkFacts) -> Advertised:
    fallback = Advertised("0.0.0.0", "as it has no default route")
    return _from_variable(facts, "VLLM_HOST_IP") or _from_default_route(facts) or fallback


def _sglang(info: NodeInfo, facts: FrameworkFacts) -> Advertised:
    named = first_addresses(info.facts.addresses).get(facts.env.get("SGLANG_LOCAL_IP_NIC", ""))
    by_interface = Advertised(named.ip, "from SGLANG_LOCAL_IP_NIC") if named else None
    chosen = _from_variable(facts, "SGLANG_HOST_IP", "HOST_IP") or by_interface or _from_default_route(facts)
    return chosen or _from_host_name(info)


def _ray_head(info: NodeInfo, facts: FrameworkFacts) -> Advertised:
    return _from_variable(facts, RAY_NODE_IP) or _from_default_route(facts) or _from_host_name(info)


def _deepspeed(info: NodeInfo, facts: FrameworkFacts) -> Advertised:
    return Advertised(facts.first_listed, "the first word of `hostname -I`")


def _jax(info: NodeInfo, _: FrameworkFacts) -> Advertised:
    """JAX has a Gloo of its own, which it tells no interface."""
    own_name = info.resolution(info.facts.hostname)
    origin = f"the address of its host name, {info.facts.hostname}" if own_name.local else "as its host name has none"
    return Advertised(gloo_choice(info.facts.addresses, "", own_name).addresses[0].ip, origin)


# accelerate discovers no address: its file names one.
FRAMEWORKS = {
    "vllm": Framework(
        "vLLM",
        "VLLM_HOST_IP",
        _vllm,
        (FixedPort(8000, "API server"),),
    ),
    "sglang": Framework("SGLang", "SGLANG_HOST_IP", _sglang, (FixedPort(30000, "API server"),)),
    "ray": Framework(
        "Ray",
        RAY_NODE_IP,
        _ray_head,
        (
            FixedPort(RAY_PORT, "GCS server", essential=True),
            FixedPort(8265, "dashboard"),
            FixedPort(10001, "client server"),
        ),
    ),
    "deepspeed": Framework("DeepSpeed", "MASTER_ADDR", _deepspeed, every_node_advertises=False),
    "jax": Framework("JAX", "", _jax),
}


@dataclass(frozen=True, slots=True)
class Needs:
    """What was found out for --framework, --require-import and COMMAND's script."""

    missing: dict[str, dict[str, str]] = field(default_factory=dict)  # by node, then by import
    scripts: dict[str, list[Script]] = field(default_factory=dict)
    facts: dict[str, FrameworkFacts] = field(default_factory=dict)
    accelerate: dict[str, AccelerateFile] = field(default_factory=dict)
    head_ports: dict[int, Binding] = field(default_factory=dict)
    port_scans: list[PortScan] = field(default_factory=list)


def framework_endpoints(info: NodeInfo, facts: FrameworkFacts | None, names: Iterable[str]) -> list[Endpoint]:
    """Return those of the node's own addresses that the named frameworks could advertise."""
    if not facts:
        return []
    wanted = {FRAMEWORKS[name].choose(info, facts).address for name in names if name in FRAMEWORKS}
    return [info.endpoint(address) for address in info.facts.addresses if address.ip in wanted]
