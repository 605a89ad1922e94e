"""Follows the audit log, and gives each event to the owner's command, one at a time and oldest first.

The setting `notified` has the last entry that the command was run for, and the entries for which it failed. It is
stored after each run, so a crash can repeat an event, and cannot lose one.
"""

import asyncio
import contextlib
import json
import logging
import math
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from syftnode.node.notify import events
from syftnode.node.notify.command import Command
from syftnode.node.state import StateFolder
from syftnode.node.state.changes import Changes
from syftnode.protocol.errors import SyftError

logger = logging.getLogger("syftnode.node")

RETRY_SECONDS = (60, 300, 1800)  # After those, an event waits for the node's next start.

_SETTING = "notified"
_BATCH = 2000  # entries read at once, while nobody else can use the state folder
_CALM_SECONDS = 0.2  # between looks, since training commits hundreds of times a second
_GRACE_SECONDS = 3  # for a command that is running when the node stops


@dataclass
class _Unsent:
    need: events.Need
    failures: int = 0
    due: float = 0


class Notifier:
    """For one thread at a time."""

    def __init__(self, state: StateFolder, command: Command) -> None:
        self._state = state
        self._command = command
        stored = json.loads(state.setting(_SETTING) or '{"through": 0, "failed": []}')
        self._read = self._tried = stored["through"]
        self._unsent: dict[object, _Unsent] = {}  # by subject, in the log's order
        for number in stored["failed"]:
            self._add(number - 1, number)

    def _add(self, after: int, through: int) -> None:
        for need in events.needs(self._state, after, through):
            self._unsent.pop(need.subject, None)  # A request that has been held since is told of once, as a hold.
            self._unsent[need.subject] = _Unsent(need)

    def _catch_up(self) -> None:
        last = events.last_entry(self._state)
        while self._read < last:
            through = min(last, self._read + _BATCH)
            self._add(self._read, through)
            self._read = through

    def send_next(self) -> bool:
        """False if nothing was due."""
        self._catch_up()
        now = time.monotonic()
        unsent = next((each for each in self._unsent.values() if each.due <= now), None)
        if unsent is None:
            return False
        need, event = unsent.need, events.event(self._state, unsent.need)
        self._catch_up()
        if self._unsent[need.subject] is not unsent:  # The event may be of that later entry.
            return True
        if event and (problem := self._command.run(json.dumps(event).encode() + b"\n")):
            self._put_off(unsent, problem)
        else:
            del self._unsent[need.subject]
        if event:
            self._store(need.number)
        return True

    def _put_off(self, unsent: _Unsent, problem: str) -> None:
        is_last = unsent.failures >= len(RETRY_SECONDS) or self._command.cut_short.is_set()
        wait = math.inf if is_last else RETRY_SECONDS[unsent.failures]
        unsent.failures, unsent.due = unsent.failures + 1, time.monotonic() + wait
        logger.error(
            "The --notify command for %s %s. It is run again %s, if a decision is still needed.",
            f"request {unsent.need.request}" if unsent.need.request else f"the budget of {unsent.need.dataset}",
            problem,
            "when the node next starts" if is_last else f"in {wait:g} s",
        )

    def _store(self, number: int) -> None:
        self._tried = max(self._tried, number)
        failed = [each.need.number for each in self._unsent.values() if each.need.number <= self._tried]
        self._state.set(_SETTING, json.dumps({"through": self._tried, "failed": failed}))


async def _follow(notifier: Notifier, changes: Changes, thread: ThreadPoolExecutor) -> None:
    last_error = ""
    while True:
        change = changes.next()
        try:
            while await asyncio.wrap_future(thread.submit(notifier.send_next)):
                pass
            last_error = ""
        except Exception as error:  # Later events must still be sent.
            if last_error != repr(error):
                cause = error if isinstance(error, SyftError) else type(error).__name__
                logger.exception("The node could not keep track of its notifications: %s", cause)
            last_error = repr(error)
        await asyncio.sleep(_CALM_SECONDS)
        await change.wait()


@contextlib.asynccontextmanager
async def notifying(text: str | None, state: StateFolder, changes: Changes) -> AsyncIterator[None]:
    """While the block lasts, runs that command, if there is one. It has its own thread, and so holds nothing up."""
    if text is None:
        yield
        return
    command = Command(text)
    with ThreadPoolExecutor(1, "notify") as thread:
        following = asyncio.create_task(_follow(Notifier(state, command), changes, thread))
        try:
            yield
        finally:
            following.cancel()
            try:
                await asyncio.wait([asyncio.wrap_future(thread.submit(lambda: None))], timeout=_GRACE_SECONDS)
            finally:
                command.cut_short.set()
