"""The shape of one entry in the table of known log lines."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from preflight.causes import Cause
from preflight.explain.signatures.topics import Topic
from preflight.model.report import Confidence


class Role(Enum):
    """What a line shows about the job."""

    FATAL = auto()  # the job failed
    ERROR = auto()  # jobs can survive it, so it counts only where no progress follows
    PROGRESS = auto()  # the job got past whatever came before
    FACT = auto()  # how the job was set up
    HARMLESS = auto()  # it looks like an error and is none


@dataclass(frozen=True, slots=True)
class Meaning:
    """The cause that a line points to, and how surely."""

    cause: Cause
    confidence: Confidence
    alternatives: tuple[Cause, ...] = ()  # other causes of the same line, likeliest first
    secondary: bool = False  # ranks also see this when another rank has failed, so any other cause displaces it


def certain(cause: Cause) -> Meaning:
    return Meaning(cause, "certain")


def likely(cause: Cause, *alternatives: Cause, secondary: bool = False) -> Meaning:
    return Meaning(cause, "likely", alternatives, secondary)


def possible(cause: Cause, *alternatives: Cause, secondary: bool = False) -> Meaning:
    return Meaning(cause, "possible", alternatives, secondary)


@dataclass(frozen=True, slots=True)
class Signature:
    """One kind of line. It `means` one thing, or has a `topic` under which a rule finds what it means.

    Each pattern starts with literal text, by which the scanner finds it, and bounds every repeat, which keeps
    the scan linear. Groups leave out pids and timestamps, since lines with equal groups are kept once.
    A group fills the blank of its name in the cause. A group named `quoted` moves the quote to the line on which
    that group stands.
    """

    name: str
    role: Role
    patterns: tuple[str, ...]
    means: Meaning | None = None
    topic: Topic | None = None
    catch_all: bool = False  # it applies only where no other signature knows the line


def fatal(name: str, *patterns: str, means: Meaning | None = None, topic: Topic | None = None) -> Signature:
    return Signature(name, Role.FATAL, patterns, means, topic)


def error(name: str, *patterns: str, means: Meaning | None = None, topic: Topic | None = None) -> Signature:
    return Signature(name, Role.ERROR, patterns, means, topic)


def catch_all(name: str, *patterns: str, topic: Topic, means: Meaning | None = None) -> Signature:
    return Signature(name, Role.ERROR, patterns, means, topic, catch_all=True)


def progress(name: str, *patterns: str, topic: Topic) -> Signature:
    return Signature(name, Role.PROGRESS, patterns, topic=topic)


def fact(name: str, *patterns: str, topic: Topic) -> Signature:
    return Signature(name, Role.FACT, patterns, topic=topic)


def harmless(name: str, *patterns: str, topic: Topic | None = None) -> Signature:
    return Signature(name, Role.HARMLESS, patterns, topic=topic)
