"""A stream of bytes to a node, carried in the messages of a WebSocket to its hub."""

import time

from syftnode.transport.hub_protocol import PIECE_BYTES
from syftnode.transport.websocket import TICK_SECONDS, Closed, WebSocket


class Tunnel:
    """Acts as the TCP socket under the client's TLS and WebSocket to the node, which know nothing of the hub."""

    def __init__(self, outer: WebSocket, deadline: float) -> None:
        self._outer = outer
        self._deadline = deadline  # for the TLS handshake, however slowly the hub lets it go
        self._unread = memoryview(b"")

    def sendall(self, data: bytes) -> None:
        for start in range(0, len(data), PIECE_BYTES):
            self._outer.send(data[start : start + PIECE_BYTES], text=False)

    def send(self, data: memoryview) -> int:
        """Like a socket's `send`, with a timeout of one tick."""
        if not self._outer.flush():
            raise BlockingIOError
        self._outer.post(data[:PIECE_BYTES], text=False)
        return min(len(data), PIECE_BYTES)

    def recv(self, size: int) -> bytes:
        while not self._unread:
            self._unread = memoryview(self._outer.next_message(self._deadline))
        return bytes(self._take(size))

    def recv_into(self, buffer: memoryview, size: int = 0, flags: int = 0) -> int:
        """Like a socket's `recv_into`, with a timeout of one tick."""
        tick_ends = time.monotonic() + TICK_SECONDS
        while not self._unread:
            try:
                self._unread = memoryview(b"".join(self._outer.receive()))
            except Closed:
                return 0
            if not self._unread and (self._outer.is_quiet or time.monotonic() > tick_ends):
                raise BlockingIOError
        piece = self._take(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def _take(self, size: int) -> memoryview:
        piece, self._unread = self._unread[:size], self._unread[size:]
        return piece

    def settimeout(self, *_: object) -> None:
        """Does nothing: the outer WebSocket has set the same timeouts on the real socket."""

    setsockopt = settimeout

    def shutdown(self, _: int) -> None:
        self._outer.abort()

    def close(self) -> None:
        self._outer.disown()
