"""Put Python's tracebacks together from the lines of ranks that write at once."""

from __future__ import annotations

import re
from itertools import islice

from preflight.explain.scan.lines import LogLine
from preflight.explain.scan.prefilter import Hit
from preflight.explain.scan.prefixes import Writer, writer_of
from preflight.explain.signatures.context import EXCEPTION

LONGEST_TRACEBACK = 12_000  # characters
_LONGEST_MESSAGE, _MOST_LINES, _MOST_WRITERS = 1000, 8, 10_000
_HEADING = "Traceback (most recent call last)"
_LINE = re.compile(r"[^\n]+")
_FRAME = re.compile(r'File "[^"\n]{1,300}", line \d{1,7}(?:, in \S{1,80})?')
_OUTERMOST = re.compile(r", in (?:<module>|_run_module_as_main|_run_code)")
_MESSAGE = re.compile(r"\w(?:Error|Exception): ")
# Most names end in Error or Exception, and have a signature. These are the others, such as StopIteration.
_OTHER_TYPE = re.compile(r"(?P<words>(?:[a-z_]\w*\.)*[A-Z][a-z]\w*|socket\.timeout|\w+\.error)(?:: |$)", re.MULTILINE)
_HAS_SIGNATURE = re.compile(
    r"Error: (?!\d*\.\d|\d+(?:$|\s[^a-z]))|Exception: |KeyboardInterrupt"
    r"|SystemExit|ChildFailed|(?:Assertion|Memory)Error"
)
_ANOTHER_MESSAGE = re.compile(
    r'Traceback \(|above exception|File "|Exception (?:raised|ignored)|frame #|\b[IWE]\d{4} \d|\[[IWE]\d{0,4} '
    r"|\d\d:\d\d:\d\d|NCCL (?:INFO|WARN)|srun: |slurmstepd|wandb: |Warning|WARNING|ERROR:"
)


def _process(writer: Writer) -> object:
    return writer.node, writer.task, writer.rank


def _is_by(writer: Writer, line: str) -> bool:
    own = writer_of(line[:300], line[:300])
    return (own.task, own.rank) == (writer.task, writer.rank) and (not writer.node or own.node == writer.node)


def exception_of_another_type(heading: re.Match[str]) -> Hit | None:
    """Return the line that ends a traceback, unless a signature finds it. It is the first that is not indented."""
    text, start = heading.string, heading.start()
    prefix = text[max(0, start - 300) : start].rpartition("\n")[2]
    has_frame = False
    for line in _LINE.finditer(text, start, start + LONGEST_TRACEBACK):
        if line.start() == start or not line[0].startswith(prefix):
            continue
        at = line.start() + len(prefix)
        if text.startswith(" ", at):
            has_frame = True
        elif _HAS_SIGNATURE.search(line[0]) or _HEADING in line[0]:
            return None
        elif has_frame and (match := _OTHER_TYPE.match(text, at)):
            return (
                Hit(EXCEPTION, match)
                if "." in match["words"] or match["words"][1:].lower() != match["words"][1:]
                else None
            )
    return None


def innermost_frame(text: str, at: int, writer: Writer) -> str:
    """Return the last frame that the same process printed before a place."""
    lines = reversed(text[max(0, at - 3000) : at].split("\n"))
    return next((frame[-1] for line in lines if (frame := _FRAME.findall(line)) and _is_by(writer, line)), "")


def continuation(text: str, at: int, writer: Writer) -> str:
    """Return the lines in which the message at a place goes on."""
    lines = []
    # A logger repeats its prefix, with the time and the level, before each of them.
    before = text[max(0, at - 300) : at].rpartition("\n")[2]
    for line in islice(_LINE.findall(text, at, at + 2 * _LONGEST_MESSAGE), 1, _MOST_LINES):
        if _is_by(writer, line):
            shared = next((n for n, (a, b) in enumerate(zip(before, line, strict=False)) if a != b), len(before))
            if _ANOTHER_MESSAGE.search(line, shared):
                break
            lines.append(line)
    return "\n".join(lines)[:_LONGEST_MESSAGE]


class Tracebacks:
    """Follows each process of one file from the heading of a traceback to its exception, and along a chain."""

    def __init__(self) -> None:
        self._outermost: dict[object, str] = {}
        self._last: dict[object, LogLine] = {}
        self._goes_on: set[object] = set()

    def begin(self, writer: Writer, text: str, at: int) -> None:
        """Note how a traceback starts. One that ends the process starts in its main module."""
        if len(self._outermost) < _MOST_WRITERS:
            frame = _FRAME.search(text, at, at + 2000)
            # Where the heading has no frames, the next ones belong to another traceback.
            has_own = frame and not _MESSAGE.search(text, at, frame.start())
            self._outermost[_process(writer)] = frame[0] if frame and has_own else ""

    def link(self, writer: Writer) -> None:
        if _process(writer) in self._last:
            self._goes_on.add(_process(writer))

    def end(self, line: LogLine) -> None:
        """Take in the message of an exception. Several signatures may bring the same line."""
        process = _process(line.writer)
        last = self._last.get(process)
        if last and last.last_number == line.last_number:
            line.was_caught, line.outermost_frame, line.chain = last.was_caught, last.outermost_frame, last.chain
            line.chain.append(line)
            return
        if (outermost := self._outermost.pop(process, None)) is not None:
            line.was_caught, line.outermost_frame = not _OUTERMOST.search(outermost), outermost
        elif line.is_logged:
            line.was_caught = True
        line.chain = last.chain if last and process in self._goes_on else []
        line.chain.append(line)
        del line.chain[_MOST_LINES:-1]
        if line.was_caught is False:  # only the last traceback of a chain reaches the main module
            for earlier in line.chain:
                earlier.was_caught = False
        self._goes_on.discard(process)
        if len(self._last) < _MOST_WRITERS or process in self._last:
            self._last[process] = line
