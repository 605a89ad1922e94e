"""The one table of this node's deliveries and streams, each under a random ticket that can be redeemed once.

A node gives a ticket to its user, whose client takes it to a peer. The peer presents it when it calls.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator
from typing import ClassVar, TypeVar

from syftnode.node.state import StateFolder
from syftnode.node.state.users import User
from syftnode.protocol.errors import ObjectNotFoundError


class TicketEntry:
    """A delivery or a stream, from the issue of its ticket until it ends."""

    seconds: ClassVar[float]  # how long it may go untouched
    advice: ClassVar[str]  # for a user whose ticket is refused

    def __init__(self, user: User) -> None:
        self.user = user
        self.ticket = secrets.token_hex(16)
        self.touched = time.monotonic()
        self.is_redeemed = False

    def is_stale(self, state: StateFolder) -> bool:
        return time.monotonic() - self.touched > self.seconds

    def close(self) -> None:
        """Free what it holds, now that it has left the table."""


_Kind = TypeVar("_Kind", bound=TicketEntry)


class Tickets:
    """Any thread may use it. Hold `lock` to check a limit and act on it in one step."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._entries: dict[str, TicketEntry] = {}

    def add(self, entry: TicketEntry) -> str:
        with self.lock:
            self._entries[entry.ticket] = entry
        return entry.ticket

    def listed(self, kind: type[_Kind], user: User | None = None) -> list[_Kind]:
        """Oldest first."""
        with self.lock:
            return [each for each in self._entries.values() if isinstance(each, kind) and user in (None, each.user)]

    @contextlib.contextmanager
    def redeeming(self, kind: type[_Kind], ticket: str) -> Iterator[_Kind]:
        """The block runs under the lock, and the ticket is used up unless the block raises."""
        with self.lock:
            entry = self._entries.get(ticket)
            if not isinstance(entry, kind) or entry.is_redeemed:
                raise ObjectNotFoundError(f"the other node does not know that ticket, or it was used; {kind.advice}")
            yield entry
            entry.is_redeemed = True

    def drop(self, entry: TicketEntry) -> None:
        with self.lock:
            if self._entries.pop(entry.ticket, None):
                entry.close()

    def drop_stale(self, state: StateFolder) -> None:
        """It may read the state folder, so it blocks."""
        for entry in self.listed(TicketEntry):
            if entry.is_stale(state):
                self.drop(entry)
