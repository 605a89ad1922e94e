"""Which thread's messages the node is running, so that a failure without a request id is raised in it.

Where one thread's messages end and another's begin, an empty Call goes between them. The node answers in order, so a
failure that comes before that answer is the first thread's. A connection that one thread uses sends none.
"""

from collections import deque
from threading import Thread
from typing import NamedTuple

from syftnode.protocol.messages import Id


class Turn(NamedTuple):
    """Consecutive messages from one thread."""

    thread: Thread
    request: Id  # the empty Call that follows its messages


class Senders:
    """The thread that holds the channel's lock calls `note`, and the thread that receives calls the rest."""

    def __init__(self) -> None:
        self.latest: Thread | None = None
        self._turns: deque[tuple[int, Turn]] = deque()

    def note(self, ended: list[Turn], latest: Thread | None, epoch: int) -> None:
        """A frame with the ends of these turns is about to be sent."""
        self._turns.extend((epoch, turn) for turn in ended)
        self.latest = latest

    def unfinished(self, epoch: int) -> list[Thread]:
        """The threads whose messages may not all have run, in order. The node is running the first one's."""
        latest = self.latest  # It is read first, since `note` writes it last.
        threads = [turn.thread for sent, turn in self._turns.copy() if sent == epoch]
        return [*threads, latest] if latest else threads

    def answered(self, request: Id, epoch: int) -> None:
        turns = self._turns
        while turns and (turns[0][0] != epoch or turns[0][1].request == request):
            turns.popleft()
