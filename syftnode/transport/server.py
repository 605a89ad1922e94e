"""A server's WebSocket that hands over messages, and takes them, through plain calls.

The library's `recv` and `send` cost a turn of the event loop and a copy or two for every frame, which was a third of a
round trip. The handshake, pings and closing are still the library's.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from websockets.frames import Frame, Opcode
from websockets.protocol import State

from syftnode.node.auth import Arrival
from syftnode.protocol import limits
from syftnode.transport import frames

_DATA = (Opcode.BINARY, Opcode.TEXT, Opcode.CONT)

# A TLS transport is told of its end a turn late, and asyncio warns of each write in between. A dropped link is no news.
logging.getLogger("asyncio").addFilter(lambda record: record.msg != "SSL connection is closed")


class Turns:
    """Connections that share one of these take turns, and let everybody else have the event loop between turns."""

    def __init__(self) -> None:
        self.left = limits.FRAMES_PER_TURN
        self._waiting: deque[Callable[[], None]] = deque()
        self._is_due = False

    def wait(self, go_on: Callable[[], None]) -> None:
        self._waiting.append(go_on)
        self._schedule()

    def _schedule(self) -> None:
        if self._waiting and not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._next)

    def _next(self) -> None:
        self.left = limits.FRAMES_PER_TURN
        try:
            while self._waiting and self.left > 0:
                self._waiting.popleft()()
        finally:
            self._is_due = False
            self._schedule()


class Connection(Arrival):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.on_congestion: Callable[[bool], None] = lambda _: None
        self.turns = Turns()
        self._on_message: Callable[[bytes], None] | None = None
        self._splitter = frames.Splitter(masked=True)
        self._waiting: list[bytes] = []
        self._fragments = bytearray()
        self._wanted, self._awaits_turn = True, False

    def deliver_to(self, on_message: Callable[[bytes], None] | None) -> None:
        """With None, messages wait, and the socket is read no further once one does."""
        self._on_message = on_message
        if on_message and self._waiting:
            self.read(True)
            waiting, self._waiting = self._waiting, []
            for message in waiting:
                self._deliver(message)

    def read(self, on: bool) -> None:
        self._wanted = on
        if not self.transport.is_closing():
            self.transport.resume_reading() if on and not self._awaits_turn else self.transport.pause_reading()

    def write(self, message: frames.Data, text: bool) -> None:
        """Does nothing once the connection is closing."""
        if self.protocol.state is State.OPEN and not self.transport.is_closing():
            for piece in frames.framed(message, text, masked=False):
                self.transport.write(piece)

    @property
    def buffered(self) -> int:
        """The bytes that this process holds for the connection: unfinished messages, and what it has not yet read."""
        if self.transport.is_closing():
            return 0
        return self.transport.get_write_buffer_size() + len(self._splitter.buffer) + len(self._fragments)

    def data_received(self, data: bytes) -> None:
        self._splitter.buffer += data
        if not self._awaits_turn:
            self._take_turn()

    def eof_received(self) -> None:
        while self._take_one():
            pass
        super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._splitter.buffer.clear()
        self._fragments.clear()
        if self.protocol.parser_exc:
            self.protocol.parser_exc.__traceback__ = None  # It holds the last frame, in a cycle.

    def _take_turn(self) -> None:
        turns, waited = self.turns, self._awaits_turn
        while turns.left > 0 and (cost := self._take_one()):
            turns.left -= cost
        self._awaits_turn = turns.left <= 0 and bool(self._splitter.buffer)
        if self._awaits_turn:
            turns.wait(self._take_turn)
        if waited != self._awaits_turn:
            self.read(self._wanted)
        # Answers wait for a slow reader in its worker. Pongs do not, so only pings that are never read get this far.
        if self.paused and self.transport.get_write_buffer_size() > limits.FRAME_BYTES + 2 * limits.WINDOW_BYTES:
            self.transport.abort()

    def _take_one(self) -> int:
        """Act on one frame, or one line of the handshake. Returns its cost in frames, or 0 if there is none."""
        splitter, protocol = self._splitter, self.protocol
        if not splitter.buffer:
            return 0
        if protocol.parser_exc or protocol.close_rcvd or protocol.handshake_exc or protocol.state is State.CLOSED:
            splitter.buffer.clear()
            return 0
        if self.request is not None and protocol.state is State.CONNECTING:
            if self.response is None:  # No frame may come before the response, and nobody has been admitted yet.
                self.transport.abort()
            splitter.buffer.clear()
            return 0
        limit = protocol.max_message_size or limits.FRAME_BYTES
        piece = (False, splitter.line()) if self.request is None else splitter.frame(limit)
        if piece is None:
            return 0
        is_message, data = piece
        self._deliver(data) if is_message else super().data_received(data)
        return 1 + len(data) // frames.LONG

    def process_event(self, event: Any) -> None:
        if type(event) is not Frame or event.opcode not in _DATA:
            super().process_event(event)
            return
        self._fragments += event.data
        if event.fin:
            message, self._fragments = bytes(self._fragments), bytearray()
            self._deliver(message)

    def _deliver(self, message: bytes) -> None:
        if self._on_message:
            self._on_message(message)
        else:
            self._waiting.append(message)
            self.read(False)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.on_congestion(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self.on_congestion(False)
