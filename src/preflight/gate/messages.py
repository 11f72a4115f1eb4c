"""What node 0 and the other processes of `preflight gate` say to one another.

Each message is a line of JSON after a "!". Other lines belong to the conversation with the agent.
"""

from __future__ import annotations

import hmac
import os

import msgspec

from preflight.gate.identity import JobIdentity

MARK = b"!"
HEARTBEAT_SECONDS = 2.0
MAX_HANDSHAKE_BYTES = 8192


class _Message(msgspec.Struct, tag=True, frozen=True):
    pass


class Greeting(_Message, frozen=True):
    """Node 0 speaks first, so that no process ever sends a byte to a job that holds the port."""

    server: str
    nonce: str
    job: JobIdentity | None = None


class Process(msgspec.Struct, frozen=True):
    """What a process says of itself. Fields need defaults, so that another release can still be told apart."""

    rank: int
    count: int
    hostname: str
    version: str
    job: JobIdentity | None = None
    machine: str = ""  # equal for the processes of one node
    pod: str = ""  # its name, if that is known
    pod_machine: str | None = None  # None outside a pod, and empty where it is not known
    has_command: bool = False
    runs_torchrun: bool = False
    master_addr: str | None = None
    fixed_addr: bool = False
    fixed_port: bool = False
    local_addr: str | None = None
    is_host: bool | None = None
    visible_gpus: dict[str, str] = {}
    problem: str = ""  # bad input, for which no node may start the job


class Hello(_Message, frozen=True):
    process: Process
    nonce: str
    signature: str
    reached_at: str = ""  # the address that led to node 0, which may be that of a Service or a NAT gateway


class Welcome(_Message, frozen=True):
    signature: str


class TurnedAway(_Message, frozen=True):
    """The answer to a process of another job, or with another token."""


class Heartbeat(_Message, frozen=True):
    pass


class RollCall(_Message, frozen=True):
    pass


class Members(_Message, frozen=True):
    """The addresses of all processes. Without a token, a node probes no others."""

    addresses: list[str]


class Begin(_Message, frozen=True):
    """The joining is over. The first process of each node starts the agent, with the GPUs of them all."""

    runs_agent: bool
    visible_gpus: dict[str, str]


class EndAgent(_Message, frozen=True):
    pass


class AgentStarted(_Message, frozen=True):
    pass


class AgentEnded(_Message, frozen=True):
    detail: str


class NewPlace(msgspec.Struct, frozen=True):
    """Where a process stands in a job that starts without some of its nodes."""

    rank: int
    count: int  # of processes
    nodes: list[str]  # as the scheduler calls them, by rank
    has_new_master: bool


class Prepare(_Message, frozen=True):
    """The settings that COMMAND will get if every process accepts its own."""

    env: dict[str, str]
    unset: list[str]
    node_rank: int = 0
    nnodes: int = 1
    gpus: int = 0
    new_place: NewPlace | None = None


class Present(_Message, frozen=True):
    """The answer to RollCall and to Prepare."""

    refusal: str = ""
    addresses: list[str] = []  # in answer to RollCall


class Verdict(_Message, frozen=True):
    """With status 0, COMMAND starts."""

    status: int
    summary: list[str]  # for the nodes that do not print the report
    closing: list[str]  # why COMMAND does not start, or what it starts with
    causes: list[str] = []  # each code with its nodes and machines, for where there is little room
    idle_ranks: list[int] = []  # the processes that start nothing, since the job does without their nodes


class BadInput(_Message, frozen=True):
    line: str


Message = (
    Greeting
    | Hello
    | Welcome
    | TurnedAway
    | Heartbeat
    | RollCall
    | Members
    | Begin
    | EndAgent
    | AgentStarted
    | AgentEnded
    | Prepare
    | Present
    | Verdict
    | BadInput
)
_DECODER = msgspec.json.Decoder(Message)


def encode(message: Message) -> bytes:
    return MARK + msgspec.json.encode(message) + b"\n"


def decode(line: bytes) -> Message:
    """Return the message of a line. Raises ValueError."""
    try:
        message: Message = _DECODER.decode(line.removeprefix(MARK))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it sent something that is no message: {error}") from None
    return message


def new_nonce() -> str:
    return os.urandom(16).hex()


def sign(token: str, signer: type[Hello | Welcome], greeting: Greeting, nonce: str) -> str:
    """Show knowledge of the token without sending it. A signature is good for one side of one connection."""
    signed = f"{signer.__name__}\n{greeting.nonce}\n{nonce}"
    return hmac.new(os.fsencode(token), signed.encode(), "sha256").hexdigest()


def is_signed(token: str, message: Hello | Welcome, greeting: Greeting, nonce: str) -> bool:
    return hmac.compare_digest(message.signature.encode(), sign(token, type(message), greeting, nonce).encode())
