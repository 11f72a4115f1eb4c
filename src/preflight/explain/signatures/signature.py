"""The shape of one entry in the table of known log lines."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from preflight.causes import Action
from preflight.explain.signatures.topics import Topic

Confidence = Literal["certain", "likely", "possible"]


class Role(Enum):
    """What a line shows about the job."""

    FATAL = auto()  # the job failed
    ERROR = auto()  # jobs can survive it, so it counts only where no progress follows
    PROGRESS = auto()  # the job got past whatever came before
    FACT = auto()  # how the job was set up
    HARMLESS = auto()  # it looks like an error and is none


@dataclass(frozen=True, slots=True)
class Cause:
    """What an error means, and what to do about it. In a signature, `summary` may name a group in braces."""

    code: str
    confidence: Confidence
    summary: str
    fix: str
    secondary: bool = False  # ranks also see this when another rank has failed, so any other cause displaces it
    action: Action | None = None  # where the code's usual action would mislead a script


@dataclass(frozen=True, slots=True)
class Signature:
    """One kind of line. It has a fixed `cause`, or a `topic` under which a rule finds it.

    Each pattern starts with literal text, by which the scanner finds it, and bounds every repeat, which keeps
    the scan linear. Groups leave out pids and timestamps, since lines with equal groups are kept once.
    A group named `quoted` moves the quote to the line on which that group stands.
    """

    name: str
    role: Role
    patterns: tuple[str, ...]
    cause: Cause | None = None
    topic: Topic | None = None
    catch_all: bool = False  # it applies only where no other signature knows the line


def fatal(name: str, *patterns: str, cause: Cause | None = None, topic: Topic | None = None) -> Signature:
    return Signature(name, Role.FATAL, patterns, cause, topic)


def error(name: str, *patterns: str, cause: Cause | None = None, topic: Topic | None = None) -> Signature:
    return Signature(name, Role.ERROR, patterns, cause, topic)


def catch_all(name: str, *patterns: str, topic: Topic) -> Signature:
    return Signature(name, Role.ERROR, patterns, topic=topic, catch_all=True)


def progress(name: str, *patterns: str, topic: Topic) -> Signature:
    return Signature(name, Role.PROGRESS, patterns, topic=topic)


def fact(name: str, *patterns: str, topic: Topic) -> Signature:
    return Signature(name, Role.FACT, patterns, topic=topic)


def harmless(name: str, *patterns: str, topic: Topic | None = None) -> Signature:
    return Signature(name, Role.HARMLESS, patterns, topic=topic)


def in_order(*alternatives: str) -> str:
    """Write the fix for a message that has several causes: likeliest first, each with a way to tell."""
    numbered = [f"{number}. {alternative}" for number, alternative in enumerate(alternatives, start=1)]
    return "\n".join(["Check these causes in order.", *numbered])
