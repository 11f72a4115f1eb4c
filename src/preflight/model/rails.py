"""Which RDMA ports of different nodes belong together.

A rail is one port of each node. The usual node's ports define the rails, and every other node's ports are matched to
them by role. Ports of one role, such as the eight of an InfiniBand fabric, are matched in the order of their PCI slots.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from preflight.model.rdma import PortRole, RdmaPort


@dataclass(frozen=True, slots=True)
class Rail:
    role: PortRole  # its subnet is empty on a routed fabric, where most nodes do not share one
    ports: dict[str, RdmaPort]  # by node
    is_usual: bool  # the usual node has a port on it

    @property
    def name(self) -> str:
        """The name of its first node's device."""
        return next(iter(self.ports.values())).device


class _Shape(NamedTuple):
    """What matching needs of a port. Most nodes have the same shapes, so each layout is matched only once."""

    link_layer: str
    subnet: str
    gbps: float
    model: str
    slot: tuple[str, int]

    @property
    def role(self) -> PortRole:
        return PortRole(self.link_layer, self.subnet, self.gbps)


_Layout = tuple[_Shape, ...]


class _Likeness(NamedTuple):
    key: Callable[[_Shape], Hashable]
    needs_equal_counts: bool = False


# From the strongest to the weakest. The later ones place a port that is slow, has no address, or has lost a neighbour.
_LIKENESSES = (
    _Likeness(lambda shape: shape.role, needs_equal_counts=True),
    _Likeness(lambda shape: (shape.link_layer, shape.subnet, shape.model, shape.slot)),
    _Likeness(lambda shape: shape.role),
    _Likeness(lambda shape: (shape.link_layer, shape.subnet, shape.model)),
    _Likeness(lambda shape: (shape.link_layer, shape.gbps)),
    _Likeness(lambda shape: (shape.link_layer, shape.subnet) if shape.subnet else shape),
)


def _match(layout: _Layout, usual: _Layout) -> dict[int, int]:
    """Return the place in `usual` of each port of `layout` that has one."""
    places: dict[int, int] = {}
    for likeness in _LIKENESSES:
        own, free, taken = defaultdict(list), defaultdict(list), set(places.values())
        for at, shape in enumerate(layout):
            if at not in places:
                own[likeness.key(shape)].append(at)
        for at, shape in enumerate(usual):
            if at not in taken:
                free[likeness.key(shape)].append(at)
        for key, alike in own.items():
            if not likeness.needs_equal_counts or len(alike) == len(free[key]):
                places.update(zip(alike, free[key], strict=False))
    return places


def _rail_keys(layout: _Layout, usual: _Layout) -> list[int | tuple[PortRole, int]]:
    """Return each port's place in `usual`, or for a port beyond those its role and a count."""
    places, extras = _match(layout, usual), Counter[PortRole]()
    keys: list[int | tuple[PortRole, int]] = []
    for at, shape in enumerate(layout):
        if at in places:
            keys.append(places[at])
        else:
            extras[shape.role] += 1
            keys.append((shape.role, extras[shape.role]))
    return keys


def _usual_layout(layouts: Counter[_Layout]) -> _Layout:
    """Return a layout with the commonest set of roles, and among equally common ones the fastest."""
    roles = {layout: tuple(sorted(shape.role for shape in layout)) for layout in layouts}
    nodes = Counter[tuple[PortRole, ...]]()
    for layout, number in layouts.items():
        nodes[roles[layout]] += number
    return max(layouts, key=lambda one: (nodes[roles[one]], sum(shape.gbps for shape in one), layouts[one]))


def rails_of(ports: Mapping[str, Sequence[RdmaPort]]) -> list[Rail]:
    """Sort each node's ports into rails, the usual ones first. Every port is on exactly one."""
    # The sort is stable, so devices with no PCI address stay in the order of their names.
    ordered = {node: sorted(own, key=lambda port: port.pci) for node, own in ports.items() if own}
    if not ordered:
        return []
    sharers = Counter(subnet for own in ordered.values() for subnet in {port.subnet for port in own})
    shared = {subnet for subnet, nodes in sharers.items() if 2 * nodes > len(ordered)}
    nodes_with: defaultdict[_Layout, list[str]] = defaultdict(list)
    for node, own in ordered.items():
        layout = tuple(
            _Shape(p.link_layer, p.subnet if p.subnet in shared else "", p.gbps, p.model, (p.pci or p.device, p.port))
            for p in own
        )
        nodes_with[layout].append(node)

    usual = _usual_layout(Counter({layout: len(nodes) for layout, nodes in nodes_with.items()}))
    rails: dict[Hashable, Rail] = {at: Rail(shape.role, {}, is_usual=True) for at, shape in enumerate(usual)}
    rails_by_node: dict[str, list[Rail]] = {}
    for layout, nodes in nodes_with.items():
        keyed = zip(_rail_keys(layout, usual), layout, strict=True)
        own_rails = [rails.setdefault(key, Rail(shape.role, {}, is_usual=False)) for key, shape in keyed]
        rails_by_node.update(dict.fromkeys(nodes, own_rails))
    for node, own in ordered.items():
        for rail, port in zip(rails_by_node[node], own, strict=True):
            rail.ports[node] = port
    return list(rails.values())
