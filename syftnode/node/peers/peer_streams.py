"""Byte streams between a process here and one on a peer. Each gets a socket to its own node, which forwards the bytes.

One node issues a ticket to its user's worker, and the other calls `/link` with it. After the answer, the frames are
those of `pump.py`.
"""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from syftnode.node.peers.calls import Answer, IncomingCall, Opening, OutgoingCall
from syftnode.node.peers.handshake import StreamCipher
from syftnode.node.peers.pump import Pump
from syftnode.node.peers.tickets import TicketEntry, Tickets
from syftnode.node.state import StateFolder, audit, peers
from syftnode.node.state.users import User
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError
from syftnode.transport.websocket import Closed

# A group of parties needs one for each other member. With every window full, they hold a user's BUFFERED_BYTES.
STREAMS_PER_USER = 64

_SOCKET_BYTES = limits.MIB


class StreamOpening(Opening):
    path = "/link"
    ticket: str


class PeerStream(TicketEntry):
    """This node's end of one stream."""

    seconds = 60  # A ticket is presented within a few round trips.
    advice = "share the tensor again"

    def __init__(self, user: User, holder: object, local: socket.socket) -> None:
        super().__init__(user)
        self.holder = holder  # the worker or job that it was made for
        self.local = local
        self.pump: Pump | None = None
        self.dialled: str | None = None  # the peer's identity, if this node called

    def is_stale(self, state: StateFolder) -> bool:
        """Nobody has presented its ticket, or the owner has removed the peer. The registry checks invitations."""
        if self.dialled:
            return peers.find(state, self.dialled) is None
        return not self.is_redeemed and super().is_stale(state)

    def close(self) -> None:
        self.pump.cut() if self.pump else self.local.close()


class PeerStreams:
    """Any thread may use it."""

    def __init__(self, tickets: Tickets, state: StateFolder) -> None:
        self._tickets = tickets
        self._state = state

    def open(self, user: User, holder: object) -> tuple[PeerStream, socket.socket]:
        """A stream that is not yet connected to a peer, and the socket for the process, which the caller closes."""
        with self._tickets.lock:
            if len(self._tickets.listed(PeerStream, user)) >= STREAMS_PER_USER:
                raise LimitError(
                    f"you have {STREAMS_PER_USER} streams between this node and its peers, which is the limit; "
                    "drop shared tensors that you no longer need, or close a connection"
                )
            ours, theirs = socket.socketpair()
            for each in (ours, theirs):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            self._tickets.add(stream := PeerStream(user, holder, ours))
        return stream, theirs

    def close(self, holder: object) -> None:
        """Cut all the streams of a worker or job."""
        for stream in self._tickets.listed(PeerStream):
            if stream.holder is holder:
                self._tickets.drop(stream)

    def dial(self, user: User, holder: object, peer: peers.Peer, ticket: str) -> socket.socket:
        """The socket for a process whose counterpart got the ticket from that peer. It blocks."""
        stream, theirs = self.open(user, holder)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(theirs.close)
            on_failure.callback(self._tickets.drop, stream)
            call = on_failure.enter_context(contextlib.closing(OutgoingCall(peer, StreamOpening.path)))
            call.open(StreamOpening(str(ticket)))
            self.forward_outgoing(stream, call)
            on_failure.pop_all()
        return theirs

    async def receive(self, call: IncomingCall) -> None:
        await self.forward_incoming((await call.opening(StreamOpening)).ticket, call, Answer())

    def forward_outgoing(
        self, stream: PeerStream, call: OutgoingCall, cipher: StreamCipher | None = None, **audited: str
    ) -> None:
        """Takes over the call, unless it raises."""
        audit.record(self._state, stream.user.name, "open link", peer=call.peer.name, **audited)
        websocket, stream.dialled = call.websocket, call.peer.identity
        _, pump = self._redeem(stream.ticket, partial(websocket.send, text=False), websocket.abort, cipher)

        def read() -> None:
            with contextlib.suppress(Closed):
                while True:
                    for frame in websocket.receive():
                        pump.arrived(frame)
            pump.end()
            websocket.close()

        pump.start()
        threading.Thread(target=read, daemon=True).start()

    async def forward_incoming(
        self, ticket: str, call: IncomingCall, answer: Answer, cipher: StreamCipher | None = None
    ) -> None:
        """Redeem the ticket, send the answer, and forward until the connection closes."""
        loop, connection = asyncio.get_running_loop(), call.connection

        def soon(*callback: Any) -> None:
            with contextlib.suppress(RuntimeError):  # The node has stopped.
                loop.call_soon_threadsafe(*callback)

        stream, pump = self._redeem(
            ticket, lambda frame: soon(connection.write, frame, False), lambda: soon(connection.transport.abort), cipher
        )
        call.send(answer)
        pump.start()
        try:
            connection.deliver_to(pump.arrived)
            record = partial(audit.record, self._state, stream.user.name, "accept link", peer=call.caller.name)
            await asyncio.shield(asyncio.to_thread(record))
            await connection.wait_closed()
        except asyncio.CancelledError:  # The caller's invitation was revoked, so the process gets no more of its data.
            pump.cut()
            raise
        finally:
            pump.end()

    def _redeem(
        self, ticket: str, send: Callable[[bytes], None], hang_up: Callable[[], None], cipher: StreamCipher | None
    ) -> tuple[PeerStream, Pump]:
        with self._tickets.redeeming(PeerStream, ticket) as stream:
            stream.pump = Pump(stream.local, send, hang_up, partial(self._tickets.drop, stream), cipher)
            return stream, stream.pump
