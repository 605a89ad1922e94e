"""Finds the answer to a question at the owner's endpoint, if the person who asks may have it."""

import asyncio
import contextlib
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from syftnode.node.approvals.processes import JobProcesses
from syftnode.node.console.activity import Activity
from syftnode.node.state import StateFolder
from syftnode.node.state.changes import Changes
from syftnode.node.state.users import OWNER, User
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import GetNotPermittedError
from syftnode.serde.fields import register_messages

_Function = TypeVar("_Function", bound=Callable[..., Any])

PREVIEWS = 2  # that run at one time; each may use a job's quota of memory


@dataclass(frozen=True)
class Backend:
    """The parts of a running node that its consoles share."""

    state: StateFolder
    processes: JobProcesses
    changes: Changes
    activity: Activity
    previews: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(PREVIEWS))


@dataclass(frozen=True, eq=False)
class Caller:
    """One connection of the owner's, or of a steward's."""

    node: Backend
    user: User
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    """It is closed when the connection ends."""

    @property
    def state(self) -> StateFolder:
        return self.node.state


class _Handler(NamedTuple):
    function: Callable[[Caller, Any], Any]
    for_stewards: bool


_HANDLERS: dict[type, _Handler] = {}
CODES = set[Code]()


def handler(*, for_stewards: bool) -> Callable[[_Function], _Function]:
    """For a function of a Caller and a question, whose annotation says which. Unless async, it runs in a thread."""

    def register(function: _Function) -> _Function:
        _, question, *_ = typing.get_type_hints(function).values()
        CODES.update(register_messages(question.__module__))
        _HANDLERS[question] = _Handler(function, for_stewards)
        return function

    return register


async def answer(caller: Caller, question: Any) -> Any:
    function, for_stewards = _HANDLERS[type(question)]
    if not for_stewards and caller.user != OWNER:
        raise GetNotPermittedError("a steward decides on requests, and only the node's owner can do this; ask them")
    if inspect.iscoroutinefunction(function):
        return await function(caller, question)
    return await asyncio.to_thread(function, caller, question)
