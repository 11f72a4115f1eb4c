"""Find the signatures in a block of text without running every pattern over it.

One pass finds where the patterns' literal starts are, and each pattern is tried only there. So a new signature costs
next to nothing.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, repeat
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from preflight.explain.signatures import SIGNATURES
from preflight.explain.signatures.signature import Role, Signature
from preflight.explain.signatures.topics import Topic

# A pattern is followed in full until its start has stood this often: once for each rank of a very large job.
_FULL_MATCHES = 40_000
# Many patterns share that cost in a log of crash after crash, so past this many matches in all, a few are a flood.
_ALL_MATCHES, _FEW_MATCHES = 120_000, 200
_MATCHES_AT_ENDS = 400_000
# After that, each block gives only its first few matches and its last. Where many patterns flood, they take turns.
_SAMPLED_MATCHES, _SAMPLED_PATTERNS = 3, 12
_LAST_MATCH_WITHIN = 8192

_LITERAL_START = re.compile(r"(?:(?:[^\\.^$*+?{}\[|()]|\\[^\w])(?![*?{]))*")


@dataclass(frozen=True, eq=False)
class SignaturePattern:
    signature: Signature
    text: str

    @cached_property
    def literal_start(self) -> str:
        literal = _LITERAL_START.match(self.text)
        return re.sub(r"\\(.)", r"\1", literal[0] if literal else "")

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """The compiled pattern. Most logs need only a few, so each is compiled when it is first used."""
        return re.compile(self.text, re.MULTILINE | re.ASCII)


class Hit(NamedTuple):
    signature: Signature
    match: re.Match[str]


@cache
def patterns() -> tuple[SignaturePattern, ...]:
    return tuple(SignaturePattern(signature, text) for signature in SIGNATURES for text in signature.patterns)


class _StartFinder:
    """Finds the literal starts of some patterns in one pass."""

    def __init__(self, wanted: Iterable[SignaturePattern]) -> None:
        by_start: defaultdict[str, list[SignaturePattern]] = defaultdict(list)
        for pattern in wanted:
            by_start[pattern.literal_start].append(pattern)
        self._patterns = list(by_start.values())
        self._finder = BytesAhoCorasick([start.encode() for start in by_start], implementation=Implementation.DFA)

    def places(self, text: str) -> dict[SignaturePattern, list[int]]:
        """Return the patterns whose literal start is in the text, each with the places where it stands."""
        places: defaultdict[int, list[int]] = defaultdict(list)
        one_byte_each = text.encode("ascii", errors="replace")
        for number, place, _ in self._finder.find_matches_as_indexes(one_byte_each, overlapping=True):
            places[number].append(place)
        return {pattern: places[number] for number in sorted(places) for pattern in self._patterns[number]}


@cache
def _finder_of_all() -> _StartFinder:
    return _StartFinder(patterns())


class Prefilter:
    """Finds matches block by block, and thins out those that flood the log."""

    def __init__(self) -> None:
        self._finder = _finder_of_all()
        self._tried: Counter[SignaturePattern] = Counter()
        self._flooding: deque[SignaturePattern] = deque()  # listing their every place would cost more than the rest
        self._matches = 0

    def hits(self, text: str, start: int, end: int) -> list[Hit]:
        """Return the matches that begin from `start` to `end` of a block, in the order in which they stand."""
        # The end of a log tells most, so it is read in full, unless a great many logs come together.
        is_last = end == len(text) and self._matches < _MATCHES_AT_ENDS
        places = (_finder_of_all() if is_last else self._finder).places(text)
        sampled = () if is_last else islice(self._flooding, None if end == len(text) else _SAMPLED_PATTERNS)
        found = {pattern: _sample(pattern, text, start, end) for pattern in sampled}
        self._flooding.rotate(_SAMPLED_PATTERNS)
        for pattern, at in places.items():
            found[pattern] = list(filter(None, map(pattern.regex.match, repeat(text), at)))
        self._matches += sum(map(len, found.values()))
        self._note_floods(places)
        specific = [pattern.regex for pattern in found if found[pattern] and _explains_its_line(pattern.signature)]
        hits = [
            Hit(pattern.signature, match)
            for pattern, matches in found.items()
            for match in matches
            if start <= match.start() < end and not (pattern.signature.catch_all and _line_matches_any(match, specific))
        ]
        return sorted(hits, key=lambda hit: hit.match.start())

    def _note_floods(self, places: dict[SignaturePattern, list[int]]) -> None:
        self._tried.update({pattern: len(at) for pattern, at in places.items()})
        most = _FULL_MATCHES if self._matches < _ALL_MATCHES else _FEW_MATCHES
        if flooding := [one for one in places if self._tried[one] >= most and one not in self._flooding]:
            self._flooding += flooding
            self._finder = _StartFinder(pattern for pattern in patterns() if pattern not in self._flooding)


def _sample(pattern: SignaturePattern, text: str, start: int, end: int) -> list[re.Match[str]]:
    """Return a block's first few matches, and its last if that is near its end."""
    first = list(islice(pattern.regex.finditer(text, start), _SAMPLED_MATCHES))
    if len(first) < _SAMPLED_MATCHES:
        return first
    near_the_end = pattern.regex.finditer(text, max(first[-1].end(), end - _LAST_MATCH_WITHIN))
    return first + [match for match in near_the_end if match.start() < end][-1:]


def _explains_its_line(signature: Signature) -> bool:
    is_context = signature.role in (Role.FACT, Role.PROGRESS) or signature.topic is Topic.TRACEBACK
    return not signature.catch_all and not is_context


def _line_matches_any(match: re.Match[str], regexes: list[re.Pattern[str]]) -> bool:
    text, at = match.string, match.start()
    before = text[max(0, at - 60) : at].rpartition("\n")[2]
    line = before + text[at : at + 600].partition("\n")[0]
    return any(regex.search(line) for regex in regexes)
