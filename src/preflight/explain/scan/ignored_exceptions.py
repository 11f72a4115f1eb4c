"""Hide the exceptions that Python reports and then ignores, as those of destructors and exit handlers."""

from __future__ import annotations

from preflight.explain.signatures.signature import Signature
from preflight.explain.signatures.topics import Topic

_LONGEST_TRACEBACK = 80  # lines
_PARTS = (Topic.TRACEBACK, Topic.UNKNOWN_ERROR, Topic.EXCEPTION, Topic.ERRNO)


class IgnoredExceptions:
    """Follows one file from each "Exception ignored" to the message of that exception. Known faults stay visible."""

    def __init__(self) -> None:
        self.last_line = 0  # of what is hidden
        self._in_traceback = False

    def begin(self, number: int) -> None:
        self.last_line, self._in_traceback = number + _LONGEST_TRACEBACK, False

    def hides(self, signature: Signature, number: int) -> bool:
        """Return whether a match, in a line up to `last_line`, belongs to the ignored exception."""
        if signature.topic is Topic.TRACEBACK:
            if self._in_traceback:  # this is another exception
                self.last_line = 0
                return False
            self._in_traceback = True
        elif signature.topic is Topic.EXCEPTION:
            self.last_line = number
        return signature.topic in _PARTS
