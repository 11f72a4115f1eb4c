"""What a call to the agent consists of. model/calls.py declares each one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

from preflight.causes import Column
from preflight.options import Options

P = ParamSpec("P")
T = TypeVar("T")
# Each reads a call's arguments, and its reply, as JSON has them, and gives addresses with their ports.
Connects = Callable[[Mapping[str, Any]], Iterable[tuple[str, int]]]
Listens = Callable[[Mapping[str, Any], Any], Iterable[tuple[str, int]]]


class Subject(NamedTuple):
    """What a call checks, for the report of a call that fails."""

    text: str
    column: Column
    essential: bool = False  # without it nothing further can be checked on the node


class Request:
    """The arguments of one call, and its deadline: the seconds that the work may take."""

    def __init__(self, seconds: float = 0, /, **arguments: object) -> None:
        self.seconds, self.arguments = seconds, arguments


class Callee(Protocol):
    """The agent of one node."""

    index: int  # of the node in the host list
    token: str  # marks the connections of this run
    options: Options

    def send(self, call: Call[Any, T], request: Request) -> Awaitable[T]: ...


@dataclass(frozen=True)
class Call(Generic[P, T]):
    name: str
    reply: type[T]
    subject: Subject
    gate: bool  # whether node 0 may ask it of another node
    one_each: str | None  # the argument that has as many items as the reply must
    connects: Connects | None  # where it makes the node connect, which `gate` limits
    listens: Listens | None  # what it makes the node listen on, where "" is every address
    request: Callable[Concatenate[Callee, P], Request]

    def __call__(self, agent: Callee, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return agent.send(self, self.request(agent, *args, **kwargs))
