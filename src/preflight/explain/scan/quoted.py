"""Hide the errors that a report of preflight quotes in a job's log. They are indented under a line of its own."""

from __future__ import annotations

import math
import re

from preflight.explain.signatures.signature import Role, Signature
from preflight.explain.signatures.topics import Topic

_LONGEST_FINDING = 80  # lines
_HEADINGS = (Topic.REPORT_FAILURE, Topic.REPORT_TEXT, Topic.REPORT_VERDICT, Topic.GATE_VERDICT, Topic.JSON_START)
_INDENTED_TEXT = re.compile("  ")
_INDENTED_JSON = re.compile(r' {2,40}(?:"|\{"|\[["{])')


class QuotedErrors:
    """Follows the matches of one file in order."""

    def __init__(self) -> None:
        self._heading_number = 0
        self._last_number = 0.0  # of the lines that may still belong to the heading
        self._column = 0  # of the heading, after any prefix
        self._indented = _INDENTED_TEXT

    def hides(self, signature: Signature, number: int, text: str, at: int) -> bool:
        """Return whether a match is only quoted. In `text`, an escaped line break does not end a line."""
        topic = signature.topic
        if number > self._last_number and topic not in _HEADINGS:
            return False
        start = text.rfind("\n", 0, at) + 1
        is_heading = number == self._heading_number
        if is_heading or (number <= self._last_number and self._indented.match(text, start + self._column)):
            return topic not in (*_HEADINGS, Topic.JSON_END) or (is_heading and self._indented is _INDENTED_TEXT)
        if topic is Topic.JSON_START:
            self._heading_number, self._last_number = number, math.inf
            self._column, self._indented = max(0, at - start - 2), _INDENTED_JSON
        elif topic in _HEADINGS:
            length = 0 if topic is Topic.REPORT_VERDICT else _LONGEST_FINDING
            self._heading_number, self._last_number = number, number + length
            self._column, self._indented = at - start, _INDENTED_TEXT
        elif signature.role in (Role.FATAL, Role.ERROR) and self._indented is _INDENTED_TEXT:
            self._last_number = 0
        return False
