"""A server's WebSocket that hands over messages, and takes them, through plain calls.

The library's `recv` and `send` cost a turn of the event loop and a copy or two for every frame, which was a third of a
round trip. The handshake, pings and closing are still the library's.
"""

from collections.abc import Callable
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.frames import Frame, Opcode
from websockets.protocol import State

from syftnode.protocol import limits

_DATA = (Opcode.BINARY, Opcode.TEXT, Opcode.CONT)


class Connection(ServerConnection):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.on_congestion: Callable[[bool], None] = lambda _: None
        self._on_message: Callable[[bytes], None] | None = None
        self._waiting: list[bytes] = []
        self._fragments = bytearray()

    def deliver_to(self, on_message: Callable[[bytes], None] | None) -> None:
        """With None, messages wait, and the socket is read no further once one does."""
        self._on_message = on_message
        if on_message and self._waiting:
            self.read(True)
            waiting, self._waiting = self._waiting, []
            for message in waiting:
                self._deliver(message)

    def read(self, on: bool) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading() if on else self.transport.pause_reading()

    def write(self, message: bytes | memoryview, text: bool) -> None:
        """Does nothing once the connection is closing."""
        if self.protocol.state is State.OPEN and not self.transport.is_closing():
            (self.protocol.send_text if text else self.protocol.send_binary)(message)
            self.send_data()

    @property
    def buffered(self) -> int:
        """The bytes that this process holds for the connection: unfinished messages, and what it has not yet read."""
        unsent = 0 if self.transport.is_closing() else self.transport.get_write_buffer_size()
        return unsent + len(self.protocol.reader.buffer) + len(self._fragments)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # Answers wait for a slow reader in its worker. Pongs do not, so only pings that are never read get this far.
        if self.paused and self.transport.get_write_buffer_size() > limits.FRAME_BYTES + limits.WINDOW_BYTES:
            self.transport.abort()

    def process_event(self, event: Any) -> None:
        if type(event) is not Frame or event.opcode not in _DATA:
            super().process_event(event)
            return
        if event.fin and not self._fragments:
            self._deliver(event.data)  # type: ignore[arg-type]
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
