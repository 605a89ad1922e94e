"""A stream of bytes to a node, carried in the messages of a WebSocket to its hub."""

import time

from syftnode.protocol.url import HUB_PIECE_BYTES
from syftnode.transport.websocket import TICK_SECONDS, Closed, WebSocket


class Tunnel:
    """Stands in for the TCP socket beneath the TLS and the WebSocket that run from end to end."""

    def __init__(self, outer: WebSocket, deadline: float) -> None:
        self._outer = outer
        self._deadline = deadline  # for the TLS handshake, however slowly the hub lets it go
        self._unread = memoryview(b"")

    def sendall(self, data: bytes) -> None:
        for start in range(0, len(data), HUB_PIECE_BYTES):
            self._outer.send(data[start : start + HUB_PIECE_BYTES], text=False)

    def send(self, data: memoryview) -> int:
        """As a socket does whose writes time out after a tick."""
        if not self._outer.flush():
            raise BlockingIOError
        self._outer.post(data[:HUB_PIECE_BYTES], text=False)
        return min(len(data), HUB_PIECE_BYTES)

    def recv(self, size: int) -> bytes:
        while not self._unread:
            self._unread = memoryview(b"".join(self._outer.receive_until(self._deadline)))
        return bytes(self._take(size))

    def recv_into(self, buffer: memoryview, size: int = 0, flags: int = 0) -> int:
        """As a socket does whose reads time out after a tick."""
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
        """The real socket has the timeouts that a WebSocket wants, since the outer one has set them."""

    setsockopt = settimeout

    def shutdown(self, _: int) -> None:
        self._outer.abort()

    def close(self) -> None:
        self._outer.disown()
