"""The agent of one node, to which the calls of model/calls.py are sent."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any, TypeVar

from preflight.causes import access, incomplete
from preflight.model.call import Call, Request
from preflight.model.observations import Gap
from preflight.options import Options
from preflight.survey.connection import CallFailed, Connection
from preflight.transport.pipe import NodeLost

T = TypeVar("T")


class ReaderFailed(Exception):
    """A check could not be made, and the node is otherwise still usable."""

    def __init__(self, gap: Gap) -> None:
        super().__init__(gap.error)
        self.gap = gap


def require_one_each(answers: object, questions: object) -> None:
    """Raise NodeLost unless a list of answers is as long as the list of questions."""
    assert isinstance(answers, Sized) and isinstance(questions, Sized)
    if len(answers) != len(questions):
        raise NodeLost(access.AGENT_STUCK, f"it gave {len(answers)} answers to {len(questions)} questions")


class Agent:
    def __init__(self, node: str, index: int, connection: Connection, options: Options, token: str) -> None:
        self.node, self.index, self.connection = node, index, connection
        self.options, self.token = options, token

    async def send(self, call: Call[Any, T], request: Request) -> T:
        """Return the reply. Raises NodeLost when the node is gone, and ReaderFailed when only this call went wrong."""
        try:
            reply = await self.connection.call(call.name, call.reply, request.seconds, **request.arguments)
        except CallFailed as error:
            if call.subject.essential:
                raise NodeLost(incomplete.READER_FAILED, f"reading {call.subject.text}: {error}") from None
            raise ReaderFailed(Gap(self.node, call.subject.text, call.subject.column, str(error))) from None
        if call.one_each:
            require_one_each(reply, request.arguments[call.one_each])
        return reply
