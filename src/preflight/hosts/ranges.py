"""Bracket ranges in host names: `n[01-04,7]`, `n[1-9/2]`, and Ansible's `n[01:04]` and `n[a:c]`."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass

from preflight.errors import InputError
from preflight.hosts.values import MAX_NAME_LENGTH, host_name, quoted

MAX_HOSTS = 65_536
# A host may be named again, in several groups or once per slot, but not without end.
_MAX_MENTIONS = 16 * MAX_HOSTS

_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_LIST_ITEM = re.compile(r"(?:[^,\[]+|\[[^\[\]]*\]|\[)+")
_DASHED = re.compile(r"([0-9]{1,18})(?: ?- ?([0-9]{1,18})(?:/([0-9]{1,18}))?)?")
_COLON = re.compile(r"([0-9]{0,18}):([0-9]{1,18})(?::([0-9]{1,18}))?")
_LETTERS = re.compile(r"([a-z]:[a-z]|[A-Z]:[A-Z])(?::([0-9]{1,18}))?")


@dataclass(frozen=True, slots=True)
class _Span:
    values: range
    spelling: str  # a format specification: zero-padded digits, or "c" for letters


@dataclass(frozen=True, slots=True)
class HostPattern:
    """A name with its ranges read but not expanded, so that its size is known first."""

    text: str
    literals: tuple[str, ...]
    brackets: tuple[tuple[_Span, ...], ...]

    @classmethod
    def parse(cls, text: str) -> HostPattern:
        if "[" not in text and "]" not in text:
            return cls(text, (host_name(text),), ())
        pieces = _BRACKET.split(text)
        literals, insides = tuple(pieces[::2]), pieces[1::2]
        shape = "0".join(literals)
        if "[" in shape or "]" in shape:
            raise InputError(f"the brackets of {quoted(text)} do not pair up")
        if len(shape) > MAX_NAME_LENGTH:
            raise InputError(f"host {quoted(text)} is longer than {MAX_NAME_LENGTH} characters")
        if text.count(",") >= MAX_HOSTS:
            raise _too_many()
        brackets = tuple(tuple(_span(item.strip(), text) for item in inside.split(",")) for inside in insides)
        return cls(text, literals, brackets)

    def size(self) -> int:
        return math.prod(sum(len(span.values) for span in spans) for spans in self.brackets)

    def expand(self) -> list[str]:
        """Return every name in the order written. The leftmost bracket changes slowest."""
        if not self.brackets:
            return [self.text]
        choices = [
            [format(value, span.spelling) + literal for span in spans for value in span.values]
            for spans, literal in zip(self.brackets, self.literals[1:], strict=True)
        ]
        return [host_name(self.literals[0] + "".join(parts)) for parts in itertools.product(*choices)]


class Tally:
    """Counts hosts while a source is read, to refuse too many before any range is expanded."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int | None]] = set()
        self._hosts = 0
        self._mentions = 0

    def add(self, pattern: HostPattern, port: int | None = None) -> None:
        size = pattern.size()
        self._mentions += size
        if (pattern.text, port) not in self._seen:
            self._seen.add((pattern.text, port))
            self._hosts += size
        if self._hosts > MAX_HOSTS:
            raise _too_many()
        if self._mentions > _MAX_MENTIONS:
            raise InputError(f"more than {_MAX_MENTIONS:,} names, counting repeats")


def split_list(text: str) -> list[str]:
    """Split a list such as `a[1,3],b1` at the commas outside brackets."""
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def _too_many() -> InputError:
    return InputError(f"more than {MAX_HOSTS:,} hosts, which is the most that one run takes")


def _span(item: str, text: str) -> _Span:
    if found := _DASHED.fullmatch(item) or _COLON.fullmatch(item):
        low, high, step = found[1] or "0", found[2] or found[1], found[3]
        first, last, spelling = int(low), int(high), f"0{len(low)}d"
    elif found := _LETTERS.fullmatch(item):
        first, last, step, spelling = ord(item[0]), ord(item[2]), found[2], "c"
    else:
        raise InputError(f"{quoted(item)} in {quoted(text)} is not a range; write one such as [01-04,07]")
    if last < first:
        raise InputError(f"the range {quoted(item)} in {quoted(text)} runs backwards")
    if step and int(step) == 0:
        raise InputError(f"the range {quoted(item)} in {quoted(text)} has a step of 0")
    return _Span(range(first, last + 1, int(step or 1)), spelling)
