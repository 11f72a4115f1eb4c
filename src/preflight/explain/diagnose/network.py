"""Why NCCL, Gloo or MPI could not connect: the interface, or the network behind it."""

from __future__ import annotations

from preflight.causes.host import FEW_PORTS
from preflight.causes.network import connections, interfaces
from preflight.causes.network.addresses import CONTAINER_NAT, SHARED_IP
from preflight.explain.addresses import Addresses, ListedInterface, share_prefix
from preflight.explain.diagnose.diagnosis import MOST_COMPARED, Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.scan.prefixes import is_container_id
from preflight.explain.signatures.signature import Meaning, certain, likely, possible
from preflight.explain.signatures.topics import Topic
from preflight.model.addresses import is_loopback
from preflight.model.report import Confidence

# NCCL up to 2.23 retries on the same socket, and Linux then reports a refusal as an abort.
_REFUSALS = ("", "Connection refused", "Connection reset by peer", "Software caused connection abort", "retries")
_TIMEOUTS = ("Connection timed out", "timeouts")
_WRONG_INTERFACE = interfaces.WRONG_INTERFACE


def no_interface(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Quote the filter that matched nothing on the node."""
    filters = [other for other in logs.about(Topic.INTERFACE_FILTER) if other.node == line.node]
    return blame_writer(certain(interfaces.NO_INTERFACE), line, *filters[:1])


def nccl_connect(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Tell a wrong interface from a blocked network, by who owns the address that NCCL could not reach."""
    peer, error = line.get("peer"), line.get("error")
    owners, own = logs.addresses.at(peer), logs.addresses.of(line.node)
    if owners and (flaw := owners[0].flaw):
        return _wrong_interface(line, owners, flaw, "certain" if len(logs.nodes) > 1 else "likely")
    if in_container := _in_container(line, logs.addresses):
        return in_container
    if flaw := logs.addresses.flaw_at(peer):
        return Diagnosis(likely(_WRONG_INTERFACE, secondary=is_loopback(peer)), line, note=f"{peer} is {flaw}.")
    if error == "Cannot assign requested address" and ":" not in peer:
        return blame_writer(likely(FEW_PORTS), line)
    if len(owners) > 1 and peer.replace(".", "").isdigit():
        return _shared_address(line, owners, logs.addresses)
    if suspects := _suspects(peer, own, logs.addresses):
        return _wrong_interface(line, suspects, suspects[0].flaw, "likely")
    if not peer and own and logs.addresses.may_be_in_docker(own[0].address):
        return blame_writer(possible(CONTAINER_NAT, secondary=True), line, own[0].line)
    if owners and not owners[0].is_bootstrap:
        return _wrong_interface(line, owners, "a second network that does not join the nodes", "likely")
    if peer and own and not any(share_prefix(peer, interface.address, 16) for interface in own):
        note = f"NCCL uses {own[0]} on one node and {peer} on another, and these networks do not seem to meet."
        meaning = possible(_WRONG_INTERFACE, secondary=error in _REFUSALS)
        return Diagnosis(meaning, line, [line.node, *_nodes(owners)], _lines([own[0], *owners]), note)
    return _blocked(line, owners)


def gloo_connect(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Tell a host name that misleads Gloo from a blocked network."""
    if not line.get("peer"):  # newer releases put the address further on, or in an earlier line
        line = next((other for other in logs.about(Topic.GLOO_CONNECT)[:MOST_COMPARED] if other.get("peer")), line)
    peer, fallbacks = line.get("peer"), logs.about(Topic.GLOO_ON_LOOPBACK)
    if is_loopback(peer) or (fallbacks and not peer):
        meaning = Meaning(interfaces.GLOO_WRONG_HOSTNAME, "certain" if fallbacks else "likely")
        note = f"Gloo listens on {peer or 'loopback'}, so other nodes connect to themselves."
        return Diagnosis(meaning, line, [fallback.node for fallback in fallbacks], fallbacks[:2], note)
    if in_container := _in_container(line, logs.addresses):
        return in_container
    if flaw := logs.addresses.flaw_at(peer):
        return Diagnosis(likely(interfaces.GLOO_WRONG_INTERFACE), line, note=f"{peer} is {flaw}.")
    if peer:
        return _blocked(line, logs.addresses.at(peer))
    return Diagnosis(possible(interfaces.GLOO_WRONG_HOSTNAME, secondary=True), line)


def mpi_connect(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Tell an interface that Open MPI should leave alone from a blocked network."""
    peer = line.get("peer")
    if flaw := logs.addresses.flaw_at(peer):
        return Diagnosis(likely(interfaces.MPI_WRONG_INTERFACE), line, note=f"{peer} is {flaw}.")
    return _blocked(line, logs.addresses.at(peer))


def guess_from_interfaces(symptom: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Blame an interface in NCCL's list, if one looks wrong, for a job that failed or hung without saying why."""
    suspects = logs.addresses.flawed
    if len(logs.nodes) < 2:  # loopback serves a job on one node
        suspects = [interface for interface in suspects if not is_loopback(interface.address)]
    stays_in_one_node = logs.first(Topic.ONE_NODE) and not logs.spans_nodes
    if stays_in_one_node or logs.first(Topic.WORKING):
        return None
    if not suspects:
        return _guess_from_containers(symptom, logs)
    note = f"NCCL may use {suspects[0]}, which is {suspects[0].flaw}. No line names another cause."
    return Diagnosis(possible(_WRONG_INTERFACE, secondary=True), symptom, _nodes(suspects), _lines(suspects), note)


def _guess_from_containers(symptom: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Blame Docker's default bridge, if a job on several nodes uses it."""
    own = (interface for node in logs.nodes for interface in logs.addresses.of(node)[:1])
    bridged = [interface for interface in own if logs.addresses.may_be_in_docker(interface.address)]
    if not bridged or not logs.spans_nodes:
        return None
    return Diagnosis(possible(CONTAINER_NAT, secondary=True), symptom, _nodes(bridged), _lines(bridged))


def _in_container(line: LogLine, addresses: Addresses) -> Diagnosis | None:
    """Blame Docker's default bridge for an address in its range, as surely as the nodes look like containers."""
    peer = line.get("peer")
    if not addresses.may_be_in_docker(peer):
        return None
    owners = addresses.at(peer)
    if len(owners) > 1 or any(map(is_container_id, [line.node, *_nodes(owners)])):
        meaning = likely(CONTAINER_NAT, secondary=True)
    elif line.get("error") in _TIMEOUTS and any(share_prefix(peer, own.address, 16) for own in addresses.of(line.node)):
        return None  # on a bridge of its own, the writer would learn at once that nothing has this address
    else:
        meaning = possible(CONTAINER_NAT, connections.FIREWALL, secondary=True)
    note = f"{peer} is in the range of Docker's default bridge."
    return Diagnosis(meaning, line, _nodes(owners), _lines(owners), note, {"direction": "to"})


def _suspects(peer: str, own: list[ListedInterface], addresses: Addresses) -> list[ListedInterface]:
    """Return the flawed interfaces that could explain a failed connection to an address that has no flaw itself."""
    own_flawed = [interface for interface in own if interface.flaw]
    if not peer:
        return own_flawed or addresses.flawed[:8]
    if own and own[0].flaw:
        return own[:1]  # rank 0 cannot connect back to this node, and gives up
    if addresses.at(peer) or any(share_prefix(peer, one.address, 24) and not one.flaw for one in own):
        return []
    return own_flawed


def _wrong_interface(line: LogLine, used: list[ListedInterface], flaw: str, confidence: Confidence) -> Diagnosis:
    # Inside one node every local address works, so there a refusal may only mean that a rank has died.
    secondary = confidence != "certain" and line.get("error") in _REFUSALS
    meaning = Meaning(_WRONG_INTERFACE, confidence, secondary=secondary)
    return Diagnosis(meaning, line, _nodes(used), _lines(used), f"NCCL uses {used[0]}, which is {flaw}.")


def _shared_address(line: LogLine, owners: list[ListedInterface], addresses: Addresses) -> Diagnosis:
    if not owners[0].is_bootstrap or len(addresses.of(owners[0].node)) > 1:
        return _wrong_interface(line, owners, "an address that several nodes have", "likely")
    return Diagnosis(likely(SHARED_IP), line, _nodes(owners), _lines(owners))


def _blocked(line: LogLine, owners: list[ListedInterface]) -> Diagnosis:
    error = line.get("error")
    if error in _REFUSALS:
        meaning = possible(connections.REFUSED, secondary=True)
    elif error == "Network is unreachable":
        meaning = likely(connections.NO_ROUTE, _WRONG_INTERFACE)
    elif error in _TIMEOUTS:
        meaning = likely(connections.FIREWALL, _WRONG_INTERFACE)
    else:
        meaning = likely(connections.FIREWALL, connections.NO_ARP_REPLY, _WRONG_INTERFACE)
    nodes = [line.node, *_nodes(owners)]
    direction = "between" if len(set(nodes) - {""}) > 1 else "from" if line.node or not owners else "to"
    return Diagnosis(meaning, line, nodes, _lines(owners), values={"direction": direction})


def _nodes(listed: list[ListedInterface]) -> list[str]:
    return [interface.node for interface in listed]


def _lines(listed: list[ListedInterface]) -> list[LogLine]:
    return [interface.line for interface in listed[:3]]
