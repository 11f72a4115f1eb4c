"""Stream the blocks of a log through the signatures, in bounded memory however long its lines are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from preflight.errors import InputError
from preflight.explain.logs import JobLogs
from preflight.explain.scan.ignored_exceptions import IgnoredExceptions
from preflight.explain.scan.last_words import GIVING_UP, STILL_WAITING, last_words
from preflight.explain.scan.lines import KeptLines, LogFile, LogLine
from preflight.explain.scan.prefilter import Hit, Prefilter
from preflight.explain.scan.prefixes import writer_of
from preflight.explain.scan.progress import Counters, Losses, counters_at_the_end
from preflight.explain.scan.quoted import QuotedErrors
from preflight.explain.scan.tracebacks import Tracebacks, continuation, exception_of_another_type, innermost_frame
from preflight.explain.signatures.context import EXCEPTION
from preflight.explain.signatures.progress import COUNTER, FINISHED, PREPARATION, RATE
from preflight.explain.signatures.signature import Role, Signature
from preflight.explain.signatures.topics import Topic
from preflight.redaction import hide_secrets_in
from preflight.text import printable

_LONGEST_MATCH = 4096
_LOOK_BACK = 400
_SHORT_BLOCK = 65_536  # the last piece takes one in, so that it holds enough of the log's end
_TRACEBACK_LOOK_BACK = 3000
_LONGEST_QUOTE = 400
# These bound time and memory. Of a file's runs, the first ones and the last are kept.
_MOST_RUNS, _MOST_TRACEBACKS, _MOST_MESSAGES, _MOST_UNQUOTED = 64, 32, 10_000, 4000
_ENDS = (Topic.FIRST_EXIT, Topic.JOB_ENDED, Topic.STOPPED, Topic.OUT_OF_HOST_MEMORY, Topic.SIGNALLED)
_STARTS = (Topic.NEW_RUN, Topic.JOB_STARTED, Topic.START_STEP, Topic.JOINING, Topic.VERSION, Topic.BOOTSTRAP)
_MEASURED = re.compile(r"[1-9][\d.,]*[kKM]? ?[a-z]+/s|/s[\w/)]*[:= ]+[0.]*[1-9]")  # a rate above zero
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
# How JSON log drivers and web pages spell a log. An escaped line break ends a message but not a numbered line.
_ESCAPES = {"\\u001b": "\x1b", "\\u003c": "<", "\\u003e": ">", "\\n": "\r", "&lt;": "<", "&gt;": ">", "&#39;": "'"}
# One pattern for each first character, since looking for a single character is much faster than any pattern.
_ESCAPED = {first: re.compile("|".join(re.escape(one) for one in _ESCAPES if one[0] == first)) for first in "\\&"}
_RAISED = re.compile(r"Error: (?<=\wError: )|Exception: (?<=\wException: )|gaierror: |what\(\): ")
_EXCUSED = re.compile(r"warn|ignor|retry|skip|caught|fall(?:ing)? ?back")
# Python puts nothing before the exception that ends a process. A program that logs one adds a level or some words.
_LOGGED = re.compile(r"\b(?:ERROR|CRITICAL|INFO|DEBUG)\b|[A-Za-z]{2} [\w ]{2,80}[:,] [\w.]*$")
_NEVER_QUOTED = (Topic.WORKING, Topic.CLOSED, Topic.DEBUG_OUTPUT, Topic.MODEL_TEXT, Topic.ANSWERED)
_AT_ANY_LEVEL = (GIVING_UP, STILL_WAITING)
_INFORMS = re.compile(r"INFO|\[I\]|\bI\d{4} ")
_SUMMARY_AT_EXIT = "wandb: "  # it repeats the last loss, even after a crash
_NCCL_SOURCE = re.compile(r"\b(\w{1,40}\.\w{1,3}):\d{1,5} (?:\(\w{1,60}\) )?(?:NCCL )?WARN ")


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
        self._losses, self._counters, self._tracebacks = Losses(), Counters(), Tracebacks()
        self._files: list[LogFile] = []
        self._has_ended = False  # a launcher or a scheduler has reported the end of the run that is being read
        self._last_step: object = None
        self._unquoted: dict[LogLine, tuple[str, str]] = {}  # hiding secrets is slow, and many lines are soon replaced

    def scan(self, name: str, blocks: Iterable[str]) -> None:
        report, ignored = QuotedErrors(), IgnoredExceptions()
        self._files.append(LogFile(name))
        self._reset_run()
        number, first_run = 1, len(self._files)
        for piece in _pieces(blocks):
            text, start, end = piece
            counted, end_of_model_text = start, 0
            for hit in self._hits(piece):
                at = hit.match.start()
                number += text.count("\n", counted, at)
                counted = at
                shown_at, shown_number = at, number
                if "quoted" in hit.match.re.groupindex:
                    shown_at = hit.match.start("quoted")
                    shown_number += text.count("\n", at, shown_at)
                if report.hides(hit.signature, shown_number, text, shown_at) or at < end_of_model_text:
                    continue
                if hit.signature.topic is Topic.MODEL_TEXT:
                    end_of_model_text = at + len(text[at : hit.match.end()].partition("\n")[0])
                if hit.signature.topic is Topic.IGNORED_EXCEPTION:
                    ignored.begin(number)
                elif number <= ignored.last_line and ignored.hides(hit.signature, number):
                    continue
                if self._has_ended and (hit.signature.topic in _STARTS or self._counters.has_resumed):
                    self._begin_run(number, keep_last=len(self._files) - first_run < _MOST_RUNS)
                if hit.signature.topic in _STARTS:
                    self._files[-1].note_start()
                if hit.signature.topic in _ENDS:
                    self._has_ended = True
                    self._counters.watch_for_a_resume(has_ended=True)
                self._keep(hit, shown_at, shown_number)
            if (length := len(text.rstrip())) > start:
                self._files[-1].last_number = number + text.count("\n", counted, length)
                self._files[-1].last_text = text[max(0, length - _LOOK_BACK) : length].rpartition("\n")[2]
            number += text.count("\n", counted, end)

    def logs(self) -> JobLogs:
        """Return what has been found in the logs."""
        self._quote_all()
        return JobLogs(self._kept.with_nodes(), [file for file in self._files if file.last_number])

    def _hits(self, piece: _Piece) -> list[Hit]:
        text = piece.text.replace("\r", "\n")
        hits = self._prefilter.hits(text, piece.start, piece.end)
        headings = (hit.match for hit in hits if hit.signature.topic is Topic.TRACEBACK)
        hits += list(filter(None, map(exception_of_another_type, islice(headings, _MOST_TRACEBACKS))))
        if piece.end == len(text):
            hits += counters_at_the_end(text)
            hits += list(last_words(text, hits))
        return sorted(
            (hit for hit in hits if piece.start <= hit.match.start() < piece.end), key=lambda h: h.match.start()
        )

    def _quote_all(self) -> None:
        for line, (before, after) in self._unquoted.items():
            line.text = _quote(before, after)
        self._unquoted.clear()

    def _begin_run(self, number: int, *, keep_last: bool) -> None:
        last = self._files[-1]
        last.is_earlier_run, last.last_number, last.last_text = True, number - 1, ""
        if not keep_last:
            for line in self._kept.forget(self._files.pop()):
                self._unquoted.pop(line, None)
        self._files.append(LogFile(last.name, node_of_task=last.node_of_task))
        self._reset_run()

    def _reset_run(self) -> None:
        self._tracebacks, self._has_ended = Tracebacks(), False
        self._counters.watch_for_a_resume(has_ended=False)

    def _keep(self, hit: Hit, at: int, number: int) -> None:
        signature, text, file = hit.signature, hit.match.string, self._files[-1]
        before = text[max(0, at - _LOOK_BACK) : at].rpartition("\n")[2]
        after = text[at : at + 2 * _LONGEST_QUOTE].partition("\n")[0]
        groups = hit.match.groupdict()
        if signature.topic in (Topic.WORKING, Topic.BAR):
            if not self._moves(signature, groups, before, after):
                return
            if signature.topic is Topic.WORKING:
                self._count_step(signature, groups, (number, at - len(before)))
            groups = {}
        line = LogLine(
            signature=signature,
            groups={name: printable(value).strip() for name, value in groups.items() if value and name != "quoted"},
            file=file,
            number=number,
            writer=writer_of(before if len(before) < _LOOK_BACK else "", before + after[:1]),
            steps=file.steps,
        )
        if signature.topic is Topic.TRACEBACK:
            self._tracebacks.begin(line.writer, text, at)
        elif signature.topic is Topic.CHAIN:
            self._tracebacks.link(line.writer)
        elif signature.role in (Role.FATAL, Role.ERROR):
            excused = _EXCUSED.search(before[-160:].lower()) is not None
            if excused and signature.topic is Topic.EXCEPTION:
                return
            is_remark = (excused or _INFORMS.search(before)) and signature not in _AT_ANY_LEVEL
            if is_remark and signature.topic is Topic.UNKNOWN_ERROR:
                return
            line.raised = not excused and (signature is EXCEPTION or _RAISED.search(before + after[:20]) is not None)
            line.is_logged = line.raised and _LOGGED.search(before[-160:]) is not None
            line.source = next(reversed(_NCCL_SOURCE.findall(before[-120:] + after[:10])), "")
        kept = self._kept.add(line)
        if kept and kept.is_new and signature.topic not in _NEVER_QUOTED:
            kept.is_new, self._unquoted[kept] = False, (before, after)
            if len(self._unquoted) > _MOST_UNQUOTED:
                self._quote_all()
            if kept.raised and signature.topic is not Topic.UNKNOWN_ERROR:
                kept.frame = innermost_frame(text, at, kept.writer)
            if signature.topic in (Topic.EXCEPTION, Topic.GRPC_STATUS) and len(self._kept) < _MOST_MESSAGES:
                kept.continuation = continuation(text, at, kept.writer)
        if kept and kept.raised and signature.topic is not Topic.UNKNOWN_ERROR:
            self._tracebacks.end(kept)

    def _moves(self, signature: Signature, groups: dict[str, str], before: str, after: str) -> bool:
        """Return whether a line shows that the job has come further."""
        if _SUMMARY_AT_EXIT in before:
            return False
        if loss := groups.get("loss"):
            return self._losses.is_measured(loss, before, after)
        if signature in (COUNTER, RATE) and PREPARATION.search(before[-120:]):
            return False
        if count := groups.get("count"):
            return self._counters.advances((signature.name, after[0]), int(count), before)
        return signature is not RATE or _MEASURED.search(before[-24:] + after[:40]) is not None

    def _count_step(self, signature: Signature, groups: dict[str, str], row: object) -> None:
        """Count each line once. Scripts announce the end whatever happened, so that is no step."""
        file = self._files[-1]
        is_last = signature is FINISHED or (groups.get("count") or "") == groups.get("total")
        if row != self._last_step and signature is not FINISHED:
            file.steps, self._last_step = file.steps + 1, row
            file.has_finished = file.has_said_so = False
        file.has_said_so |= signature is FINISHED
        file.has_finished |= is_last


def _unescape(text: str) -> str:
    for first_character, escaped in _ESCAPED.items():
        if first_character in text:
            text = escaped.sub(lambda found: _ESCAPES[found[0]], text)
    text = text.replace("\xa0", " ").replace("\0", "")
    return _COLOURS.sub("", text) if "\x1b" in text else text


def _pieces(blocks: Iterable[str]) -> Iterator[_Piece]:
    """Overlap the blocks, so that each match is seen once, with the text before and after it."""
    text, start, has_line_feeds = "", 0, False
    try:
        for block in blocks:
            # Where lines end in CR alone, it is no progress bar's return to the start of its line.
            has_line_feeds = has_line_feeds or "\n" in block.rstrip()
            block = block if has_line_feeds else block.replace("\r\n", "\n").replace("\r", "\n")
            if len(text) > 4 * _LONGEST_MATCH and max(len(block), len(text) // 16) > _SHORT_BLOCK:
                yield _Piece(text, start, len(text) - _LONGEST_MATCH)
                text, start = text[-_LONGEST_MATCH - _TRACEBACK_LOOK_BACK :], _TRACEBACK_LOOK_BACK
            text = _unescape(text + block)  # together, as an escape may straddle the two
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
