"""What every command does around a survey: it times the run, and lets a signal end it early."""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timezone
from typing import TypeVar

from preflight.advice.assess import Assessment
from preflight.model.report import Report
from preflight.report.build import build_report

T = TypeVar("T")


class Stopwatch:
    def __init__(self) -> None:
        self._started, self._clock = datetime.now(timezone.utc).isoformat(timespec="seconds"), time.monotonic()

    def report(self, assessment: Assessment) -> Report:
        """Build the report of a run that began with this stopwatch."""
        return build_report(assessment, self._started, time.monotonic() - self._clock)


def until_signal(work: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """Run `work` in the main thread, with an event that Ctrl-C, SIGTERM and a hang-up set."""

    async def main() -> T:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        return await work(stop)

    return asyncio.run(main())
