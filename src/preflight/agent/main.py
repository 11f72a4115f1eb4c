"""Serve the login node's requests, and leave with everything that was started once it is gone."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import suppress

from . import cleanup
from .boot import ABANDONED_SECONDS
from .channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

BEAT_SECONDS = 2.0
_TICK_SECONDS = 0.25

_longest_pause = 0.0
_last_tick = time.monotonic()


def ping() -> float:
    """Return the longest time that this process went without running, since the last ping."""
    global _longest_pause
    pause, _longest_pause = max(_longest_pause, time.monotonic() - _last_tick - _TICK_SECONDS), 0.0
    return pause


def _beat(channel: Channel) -> None:
    global _last_tick, _longest_pause
    last_beat = _last_tick
    with suppress(OSError):
        while True:
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            _longest_pause, _last_tick = max(_longest_pause, now - _last_tick - _TICK_SECONDS), now
            if now - last_beat >= BEAT_SECONDS:
                last_beat = now
                channel.send({})


def _function(call: str) -> Any:
    """Return the public function of this package that a request names as "module.function"."""
    module, _, name = call.partition(".")
    function = getattr(__import__(f"{__package__}.{module}", fromlist=[name]), name, None)
    if name.startswith("_") or not getattr(function, "__module__", "").startswith(f"{__package__}."):
        raise LookupError(f"unknown request {call}")
    return function


def answer(channel: Channel, request: dict[str, Any], find: Callable[[str], Any]) -> None:
    """Call the function that `find` gives for a request, and send its result or its error."""
    try:
        result = find(request["call"])(**request["arguments"])
        reply = {"id": request["id"], "result": result}
    except Exception as error:
        reply = {"id": request["id"], "error": f"{type(error).__name__}: {error}"}
    with suppress(OSError):
        channel.send(reply)


def _leave(*_: object) -> NoReturn:
    try:
        # Never released: a thread whose child is killed would start the next one, which nobody would end.
        cleanup.starting_child.acquire(timeout=1)
        cleanup.run()
    finally:
        os._exit(0)  # threads may be stuck in a driver or a name look-up


def main() -> None:
    channel = Channel.from_standard_streams()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, _leave)
    # This thread never writes: a write can block for ever on a cut cable, and then nobody would leave.
    threading.Thread(target=_beat, args=(channel,), daemon=True).start()
    try:
        while True:
            request = channel.receive(ABANDONED_SECONDS)
            if request.get("call") == "job.attach":  # in this thread, which must read no further
                request["arguments"].update(channel=channel, request_id=request["id"])
                answer(channel, request, _function)
            elif request:
                try:
                    threading.Thread(target=answer, args=(channel, request, _function), daemon=True).start()
                except RuntimeError:  # the limit on threads is reached, which the facts are about to show
                    answer(channel, request, _function)
    finally:
        _leave()
