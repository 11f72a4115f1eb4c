"""Stream the blocks of a log through the signatures, in bounded memory however long its lines are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from preflight.errors import InputError
from preflight.explain.logs import JobLogs
from preflight.explain.scan.ignored_exceptions import IgnoredExceptions
from preflight.explain.scan.last_words import failure_in
from preflight.explain.scan.lines import KeptLines, LogFile, LogLine
from preflight.explain.scan.losses import Losses
from preflight.explain.scan.prefilter import Hit, Prefilter
from preflight.explain.scan.prefixes import writer_of
from preflight.explain.scan.quoted import QuotedErrors
from preflight.explain.signatures.signature import Role
from preflight.explain.signatures.topics import Topic
from preflight.redaction import hide_secrets_in
from preflight.text import printable

_LONGEST_MATCH = 4096
_LOOK_BACK = 400
_TRACEBACK_LOOK_BACK = 1000
_LONGEST_QUOTE = 400
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
# How JSON log drivers and web pages spell a log, by the first character of each spelling.
# An escaped line break ends a message but not a numbered line.
_ESCAPES = {
    "\\": {"\\u001b": "\x1b", "\\u003c": "<", "\\u003e": ">", "\\n": "\r"},
    "&": {"&lt;": "<", "&gt;": ">", "&#39;": "'"},
    "\xa0": {"\xa0": " "},
    "\0": {"\0": ""},
}
_RAISED = re.compile(r"Error: (?<=\wError: )|Exception: (?<=\wException: )|gaierror: |what\(\): ")
_EXCUSED = re.compile(r"warn|ignor|retry|skip|caught|fall(?:ing)? ?back")
_SUMMARY_AT_EXIT = "wandb: "  # it repeats the last loss, even after a crash
_NCCL_SOURCE = re.compile(r"\b(\w{1,40}\.\w{1,3}):\d{1,5} (?:\(\w{1,60}\) )?(?:NCCL )?WARN ")
_FRAME = re.compile(r'File "[^"\n]{1,300}", line \d{1,7}(?:, in \S{1,80})?')


class _Piece(NamedTuple):
    """Text to match. Only matches from `start` to `end` count, as the rest is shared with its neighbours."""

    text: str
    start: int
    end: int


class Scanner:
    """Reads the logs of one job, one after another."""

    def __init__(self) -> None:
        self._kept = KeptLines()
        self._prefilter = Prefilter()
        self._losses = Losses()
        self._files: list[LogFile] = []

    def scan(self, name: str, blocks: Iterable[str]) -> None:
        file, report, ignored = LogFile(name), QuotedErrors(), IgnoredExceptions()
        self._files.append(file)
        number, last_known = 1, 0
        for text, start, end in _pieces(blocks):
            counted = start
            for hit in self._prefilter.hits(text.replace("\r", "\n"), start, end):
                at = hit.match.start()
                number += text.count("\n", counted, at)
                counted = at
                shown_at, shown_number = at, number
                if "quoted" in hit.match.re.groupindex:
                    shown_at = hit.match.start("quoted")
                    shown_number += text.count("\n", at, shown_at)
                is_quoted = report.hides(hit.signature, shown_number, text, shown_at)
                if is_quoted or hit.signature.role is not Role.FACT or hit.signature.topic is Topic.JSON_START:
                    last_known = number
                if is_quoted:
                    continue
                if hit.signature.topic is Topic.IGNORED_EXCEPTION:
                    ignored.begin(number)
                elif number <= ignored.last_line and ignored.hides(hit.signature, number):
                    continue
                self._keep(hit, shown_at, file, shown_number)
            if (length := len(text.rstrip())) > start:
                file.last_number = number + text.count("\n", counted, length)
                file.last_text = text[max(0, length - _LOOK_BACK) : length].rpartition("\n")[2]
            number += text.count("\n", counted, end)
        words = failure_in(file.last_text) if file.last_number > last_known else None
        if words and not report.hides(words.signature, file.last_number, file.last_text, words.match.start()):
            self._keep(words, words.match.start(), file, file.last_number)

    def logs(self) -> JobLogs:
        """Return what has been found in the logs."""
        return JobLogs(self._kept.with_nodes(), [file for file in self._files if file.last_number])

    def _keep(self, hit: Hit, at: int, file: LogFile, number: int) -> None:
        signature, text = hit.signature, hit.match.string
        before = text[max(0, at - _LOOK_BACK) : at].rpartition("\n")[2]
        after = text[at : at + 2 * _LONGEST_QUOTE].partition("\n")[0]
        if signature.role is Role.PROGRESS and _SUMMARY_AT_EXIT in before:
            return
        groups = hit.match.groupdict()
        if (loss := groups.pop("loss", None)) and not self._losses.is_measured(loss, before, after):
            return
        line = LogLine(
            signature=signature,
            groups={name: printable(value).strip() for name, value in groups.items() if value and name != "quoted"},
            file=file,
            number=number,
            writer=writer_of(before if len(before) < _LOOK_BACK else "", before + after[:1]),
        )
        if signature.role in (Role.FATAL, Role.ERROR):
            excused = _EXCUSED.search(before[-160:].lower()) is not None
            if excused and signature.topic is Topic.EXCEPTION:
                return
            if signature.topic is Topic.UNKNOWN_ERROR and (excused or "INFO" in before):
                return
            around_start = (before[-1:] if signature.topic is Topic.EXCEPTION else before) + after[:20]
            line.raised = not excused and _RAISED.search(around_start) is not None
            line.source = next(reversed(_NCCL_SOURCE.findall(before[-120:] + after[:10])), "")
        kept = self._kept.add(line)
        if kept and signature.topic not in (Topic.WORKING, Topic.CLOSED, Topic.DEBUG_OUTPUT):
            kept.text = _quote(before, after)  # hiding secrets is slow, and those lines are never quoted
            if kept.raised:
                kept.frame = next(reversed(_FRAME.findall(text, max(0, at - _TRACEBACK_LOOK_BACK), at)), "")


def _unescape(text: str) -> str:
    for first_character, spellings in _ESCAPES.items():
        if first_character in text:
            for escaped, plain in spellings.items():
                text = text.replace(escaped, plain)
    return _COLOURS.sub("", text) if "\x1b" in text else text


def _pieces(blocks: Iterable[str]) -> Iterator[_Piece]:
    """Overlap the blocks, so that each match is seen once, with the text before and after it."""
    text, start = "", 0
    try:
        for block in blocks:
            text = _unescape(text + block)  # together, as an escape may straddle the two
            if len(text) > 4 * _LONGEST_MATCH:
                yield _Piece(text, start, len(text) - _LONGEST_MATCH)
                text, start = text[-_LONGEST_MATCH - _TRACEBACK_LOOK_BACK :], _TRACEBACK_LOOK_BACK
    except InputError:
        yield _Piece(text, start, len(text))  # the last words of a damaged file may be the ones that matter
        raise
    yield _Piece(text, start, len(text))


def _quote(before: str, after: str) -> str:
    """Return the line without its secrets, or where that is long, the part around the match."""
    line = hide_secrets_in(before + after)
    if len(line) > _LONGEST_QUOTE:
        if (lead := len(hide_secrets_in(before))) > 160:
            line = "..." + line[lead - 100 :]
        if len(line) > _LONGEST_QUOTE:
            line = line[:_LONGEST_QUOTE] + "..."
    return printable(line).strip()
