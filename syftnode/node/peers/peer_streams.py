"""Direct links between processes on two peers. Each process gets one end of a socket pair, and its node pumps.

One node gives its user's worker a ticket. The other connects to `/link` with its own invitation, checks who has
answered, says `{"ticket"}`, and waits for an answer as for a delivery. After that the frames are those of `pump.py`.
"""

import asyncio
import contextlib
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from syftnode.node.auth import Admission
from syftnode.node.peers import deliveries
from syftnode.node.peers.handshake import StreamCipher
from syftnode.node.peers.pump import Pump
from syftnode.node.state import StateFolder, audit, peers, users
from syftnode.node.state.users import User
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, ObjectNotFoundError, SyftError
from syftnode.transport.server import Connection
from syftnode.transport.websocket import Closed, WebSocket

PATH = "/link"

# A group of parties needs one for each other member. With every window full, they hold a user's BUFFERED_BYTES.
LINKS_PER_USER = 64

# A ticket is presented within a few round trips of being issued.
_TICKET_SECONDS = 60

_SOCKET_BYTES = limits.MIB


@dataclass(eq=False)
class End:
    """This node's end of one link."""

    user: User
    holder: object  # the worker or job that it was made for
    ours: socket.socket
    ticket: str = field(default_factory=lambda: secrets.token_hex(16))
    made: float = field(default_factory=time.monotonic)
    pump: Pump | None = None
    dialled: str | None = None  # the peer's identity, if this node called
    admission: Admission | None = None  # if the peer did


class PeerStreams:
    """Any thread may use it."""

    def __init__(self, state: StateFolder, identity: str) -> None:
        self._state = state
        self._identity = identity
        self._ends: set[End] = set()
        self._lock = threading.RLock()

    def open(self, user: User, holder: object) -> tuple[End, socket.socket]:
        """An end that has yet to be joined to a peer's, and the socket for the process, which the caller closes."""
        with self._lock:
            if sum(end.user == user for end in self._ends) >= LINKS_PER_USER:
                raise LimitError(
                    f"you have {LINKS_PER_USER} links between this node and its peers, which is the limit; "
                    "drop shared tensors that you no longer need, or close a connection"
                )
            ours, theirs = socket.socketpair()
            for each in (ours, theirs):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            end = End(user, holder, ours)
            self._ends.add(end)
        return end, theirs

    def dial(self, user: User, holder: object, peer: peers.Peer, ticket: str) -> socket.socket:
        """The socket for a process whose counterpart holds the ticket on that peer. It blocks."""
        end, theirs = self.open(user, holder)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(theirs.close)
            on_failure.callback(self._cut, end)
            websocket, _ = deliveries.call(peer.link, peer.identity, PATH)
            on_failure.callback(websocket.close)
            deliveries.ask(websocket, peer.link, ticket=ticket)
            audit.record(self._state, user.name, "open link", peer=peer.name)
            self.carry_dialled(end, websocket, peer.identity)
            on_failure.pop_all()
        return theirs

    async def receive(self, connection: Connection, admission: Admission) -> None:
        async with deliveries.answering(connection, identity=self._identity) as opening:
            with self._lock:
                end = next((end for end in self._ends if end.ticket == opening.get("ticket")), None)
            if end is None:
                raise _unknown()
            await self.carry_admitted(end, connection, admission)

    def carry_dialled(self, end: End, websocket: WebSocket, identity: str, seal: StreamCipher | None = None) -> None:
        """Takes over the WebSocket, unless it raises."""
        end.dialled = identity
        pump = self._pump(end, seal, lambda frame: websocket.send(frame, text=False), websocket.abort)

        def read() -> None:
            with contextlib.suppress(Closed):
                while True:
                    for frame in websocket.receive_until(math.inf):
                        pump.arrived(frame)
            pump.end()
            websocket.close()

        pump.start()
        threading.Thread(target=read, daemon=True).start()

    async def carry_admitted(
        self, end: End, connection: Connection, admission: Admission, seal: StreamCipher | None = None, **answer: str
    ) -> None:
        """Until the link closes."""
        loop = asyncio.get_running_loop()

        def soon(*call: Any) -> None:
            with contextlib.suppress(RuntimeError):  # The node has stopped.
                loop.call_soon_threadsafe(*call)

        pump = self._pump(
            end, seal, lambda frame: soon(connection.write, frame, False), lambda: soon(connection.transport.abort)
        )
        end.admission = admission
        deliveries.answer(connection, **answer)
        pump.start()
        try:
            connection.deliver_to(pump.arrived)
            await asyncio.to_thread(audit.record, self._state, end.user.name, "accept link", peer=admission.user.name)
            await connection.wait_closed()
        finally:
            pump.end()

    def _pump(
        self, end: End, seal: StreamCipher | None, send: Callable[[bytes], None], hang_up: Callable[[], None]
    ) -> Pump:
        def done() -> None:
            with self._lock:
                self._ends.discard(end)

        with self._lock:
            if end.pump or end not in self._ends:
                raise _unknown()
            end.pump = Pump(end.ours, send, hang_up, done, seal)
            return end.pump

    def _cut(self, end: End) -> None:
        with self._lock:
            if end.pump is None:
                self._ends.discard(end)
                end.ours.close()
                return
        end.pump.cut()

    def close(self, holder: object) -> None:
        """Cut all the links of a worker or job."""
        for end in self._listed():
            if end.holder is holder:
                self._cut(end)

    def _listed(self) -> list[End]:
        with self._lock:
            return list(self._ends)

    async def cut_unwanted(self) -> None:
        """Those whose ticket was never presented, whose peer was removed, or whose peer's invitation was revoked."""
        if ends := self._listed():
            for end in await asyncio.to_thread(self._unwanted, ends):
                self._cut(end)

    def _unwanted(self, ends: list[End]) -> list[End]:
        keyring, oldest = users.Keyring(self._state), time.monotonic() - _TICKET_SECONDS

        def is_wanted(end: End) -> bool:
            if end.admission:
                return end.admission.user.number <= 0 or keyring.user(end.admission.token) == end.admission.user
            return peers.find(self._state, end.dialled) is not None if end.dialled else end.made > oldest

        return [end for end in ends if not is_wanted(end)]


def _unknown() -> SyftError:
    return ObjectNotFoundError(
        "the other node does not know that link's ticket, or it was used; share the tensor again"
    )
