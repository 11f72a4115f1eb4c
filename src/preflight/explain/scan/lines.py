"""What a scan keeps of a job's logs: the first line of each kind from each node."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from preflight.explain.scan.prefixes import Writer
from preflight.explain.scan.torn_names import whole_names
from preflight.explain.signatures.signature import Role, Signature
from preflight.explain.signatures.topics import Topic

# These bound memory. The first line of a signature is always kept.
_MOST_LINES = 40_000
_MOST_PER_SIGNATURE = 10_000
_LAST_UNKNOWN_ERRORS = 16  # of each node, since the first of a burst says most


@dataclass(slots=True, eq=False)
class LogFile:
    """A log, or one run of the job in a log that holds several."""

    name: str
    is_earlier_run: bool = False
    steps: int = 0  # the lines that show work
    has_finished: bool = False  # the last of them shows the end of that work
    has_said_so: bool = False  # in words, where a counter that reaches its total may only end an epoch
    steps_at_starts: list[int] = field(default_factory=list)  # where the job starts again after some work
    last_number: int = 0  # of the last line that is not blank
    last_text: str = ""
    node_of_task: dict[str, str] = field(default_factory=dict)

    def note_start(self) -> None:
        if self.steps > max(self.steps_at_starts[-1:], default=0) and len(self.steps_at_starts) < _MOST_LINES:
            self.steps_at_starts.append(self.steps)

    @property
    def restarts(self) -> int:
        """How often the job has started again, and then worked."""
        return sum(steps < self.steps for steps in self.steps_at_starts)


@dataclass(slots=True, eq=False)
class LogLine:
    """One line that a signature matched. Later lines that say the same only move `last_number` and `last_order`."""

    signature: Signature
    groups: dict[str, str]
    file: LogFile
    number: int
    writer: Writer
    raised: bool = False  # it is the message of an exception
    is_logged: bool = False  # the program printed that message itself
    is_new: bool = True  # its text has yet to be read
    source: str = ""  # the file of NCCL's source that printed it, such as p2p.cc
    text: str = ""
    frame: str = ""  # for an exception, the innermost frame of its traceback
    continuation: str = ""  # the further lines of its message, which are never shown
    chain: list[LogLine] = field(default_factory=list)  # the exceptions that led to one another, with this one
    was_caught: bool | None = None  # its traceback does not start in the main module
    outermost_frame: str = ""
    steps: int = 0  # of its file, before it stood for the last time
    count: int = 0
    node: str = ""
    order: int = 0  # across all files
    last_number: int = 0
    last_order: int = 0

    def get(self, group: str) -> str:
        return self.groups.get(group, "")

    @property
    def topic(self) -> Topic | None:
        return self.signature.topic

    @property
    def message(self) -> str:
        return f"{self.text}\n{self.continuation}"

    @property
    def gives_up(self) -> bool:
        """Whether the operation failed for good, so that no retry follows."""
        return self.signature.role is Role.FATAL or self.raised or " WARN " in self.text


class KeptLines:
    """Collects matched lines in bounded memory."""

    def __init__(self) -> None:
        self._lines: list[LogLine] = []
        self._keys: list[object] = []
        self._by_signature: defaultdict[str, dict[object, LogLine]] = defaultdict(dict)
        self._order = 0

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, line: LogLine) -> LogLine | None:
        """Count a line, and return the kept one that stands for it. That `is_new` where it needs this line's text."""
        self._order += 1
        writer, signature = line.writer, line.signature
        if writer.node and writer.task and len(line.file.node_of_task) < _MOST_PER_SIGNATURE:
            line.file.node_of_task[writer.task] = writer.node
        alike = self._by_signature[signature.name]
        rank = writer.rank if line.raised or signature.topic is Topic.RANK_EXITED else ""
        who = writer.node or writer.task or writer.label
        slot = line.number % _LAST_UNKNOWN_ERRORS if signature.topic is Topic.UNKNOWN_ERROR else 0
        key = (line.file, who, rank, slot, line.raised, line.is_logged, line.source, *line.groups.items())
        if key not in alike:
            if alike and (len(alike) >= _MOST_PER_SIGNATURE or len(self._lines) >= _MOST_LINES):
                return None
            line.order = self._order
            alike[key] = line
            self._lines.append(line)
            self._keys.append(key)
        kept = alike[key]
        # Only the last of these matters, and of an error only what has come since the job last worked.
        is_error = signature.role in (Role.ERROR, Role.FATAL)
        if signature.topic in (Topic.UNKNOWN_ERROR, Topic.BAR) or (is_error and line.file.steps > kept.steps + 1):
            kept.number, kept.order, kept.is_new = line.number, self._order, True
        kept.last_number, kept.last_order, kept.steps = line.number, self._order, line.file.steps
        kept.count += 1
        return kept

    def forget(self, file: LogFile) -> list[LogLine]:
        """Drop the lines of the file that was read last, and return them."""
        dropped = []
        while self._lines and self._lines[-1].file is file:
            dropped.append(self._lines.pop())
            del self._by_signature[dropped[-1].signature.name][self._keys.pop()]
        return dropped

    def with_nodes(self) -> list[LogLine]:
        """Give each line its node, now that all lines that name one have been read, and return the lines."""
        for line in self._lines:
            line.node = line.writer.node or line.get("node") or line.file.node_of_task.get(line.writer.task, "")
        # Every node lists its interfaces, so such a line speaks for a name more than any other.
        whole = whole_names(
            (line.writer, line.count + 2 * (line.topic is Topic.BOOTSTRAP))
            for line in self._lines
            if line.writer.pid and line.writer.node and line.writer.node != line.writer.label
        )
        for line in self._lines:
            line.node = whole.get(line.node, line.node)
        # NCCL cuts a name at its first dot, and torchrun does not.
        names = {line.node for line in self._lines}
        nodes_in: defaultdict[LogFile, set[str]] = defaultdict(set)
        for line in self._lines:
            if not line.node and line.writer.label in names:  # as in "head: ", which only other lines show to be a node
                line.node = line.writer.label
            if (short := line.node.partition(".")[0]) in names:
                line.node = short
            if line.node:
                nodes_in[line.file].add(line.node)
        # Where lines have labels, one without a known label is the launcher's or another node's.
        labelled = {line.file for line in self._lines if line.node and line.node == line.writer.label}
        for line in self._lines:
            if not line.node and not line.writer.task and len(nodes_in[line.file]) == 1 and line.file not in labelled:
                [line.node] = nodes_in[line.file]
        return sorted(self._lines, key=lambda line: line.order)
