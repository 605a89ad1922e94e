"""A blocking WebSocket for one reading thread and any number of sending ones, around the library's I/O-free core.

The library's own threaded client reads and writes one OpenSSL object from two threads at once, which sometimes breaks a
TLS connection, and it hands each frame through a further thread. Here TLS runs in memory, under the protocol's lock.
"""

import contextlib
import secrets
import socket
import ssl
import struct
import threading
import time
from collections import deque
from urllib.parse import quote

from websockets.client import ClientProtocol
from websockets.frames import CloseCode, Frame, Opcode, apply_mask  # type: ignore[attr-defined]
from websockets.http11 import Response
from websockets.protocol import State

from syftnode.protocol import limits
from syftnode.protocol.links import pin_of

# How long `receive` waits before it returns with nothing.
TICK_SECONDS = 0.05

# A node that has been silent for the first is pinged, and one that stays so for the second is given up.
PING_SECONDS = 15
DEAD_SECONDS = 60

# From this length, a frame's header is its opcode, the mark of a masked 64-bit length, that length and the mask.
_LONG_FRAME, _LONG_HEADER = 2**16, struct.Struct("!BBQ4s")


class Closed(Exception):
    """The connection has ended, for the reason in the text."""


class Tls:
    def __init__(self, context: ssl.SSLContext, host: str, sock: socket.socket) -> None:
        """Does the handshake, within the socket's timeout."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                sock.sendall(self._outgoing.read())
                data = sock.recv(2**16)
                self._incoming.write(data) if data else self._incoming.write_eof()
        sock.sendall(self._outgoing.read())
        self.certificate = self._tls.getpeercert(binary_form=True)

    def encrypt(self, data: bytes) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def decrypt(self, data: memoryview) -> bytes:
        self._incoming.write(data)
        pieces = []
        with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while piece := self._tls.read(2**14):
                pieces.append(piece)
        return b"".join(pieces)


class WebSocket:
    def __init__(self, sock: socket.socket, tls: Tls | None, protocol: ClientProtocol, token: str | None) -> None:
        self._socket = sock
        self._tls = tls
        self._protocol = protocol
        self._state = threading.Lock()  # for the protocol and TLS; never held across a system call
        self._writing = threading.Lock()
        self._unsent: deque[bytes] = deque()
        self._buffer = memoryview(bytearray(2 * limits.CHUNK_BYTES))
        self._fragments: list[bytes] = []
        self._silent_ticks = 0  # Counted, not timed, so that a laptop's sleep is not taken for the node's silence.
        self.response: Response | None = None
        self.early: list[bytes] = []  # messages that came in the same read as the response

        # The kernel's own timeouts, since Python's would cost a poll before every read and write.
        sock.settimeout(None)
        for option, seconds in ((socket.SO_RCVTIMEO, TICK_SECONDS), (socket.SO_SNDTIMEO, DEAD_SECONDS)):
            sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(seconds), int(seconds % 1 * 1e6)))
        request = protocol.connect()
        if token:  # Not in the address, which proxies write to their logs.
            request.headers["Authorization"] = f"Bearer {quote(token)}"
        with self._state:
            protocol.send_request(request)
            self._collect()
        self._write(wait=True)

    def send(self, frame: bytes, text: bool) -> None:
        """A frame that cannot be sent ends the connection, and `receive` reports that."""
        with self._state:
            if self._protocol.state is not State.OPEN:
                return
            if len(frame) < _LONG_FRAME:
                (self._protocol.send_text if text else self._protocol.send_binary)(frame)
                self._collect()
            else:  # The library would copy it once more, to put its header in front.
                mask = secrets.token_bytes(4)
                self._queue(_LONG_HEADER.pack(0x80 | (Opcode.TEXT if text else Opcode.BINARY), 0xFF, len(frame), mask))
                self._queue(apply_mask(frame, mask))
        self._write(wait=True)

    def _collect(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._queue(data)

    def _queue(self, data: bytes) -> None:
        self._unsent.append(self._tls.encrypt(data) if self._tls else data)

    def _write(self, wait: bool) -> None:
        if self._unsent and self._writing.acquire(wait):
            try:
                while self._unsent:
                    self._socket.sendall(self._unsent.popleft())
            except BaseException as error:
                self.abort()  # Part of a frame may have gone.
                if not isinstance(error, OSError):
                    raise
            finally:
                self._writing.release()

    def receive(self) -> list[bytes]:
        """The messages that one read completes, which may be none. Raises `Closed` after the last."""
        if self._protocol.close_rcvd or (self.response and self._protocol.state is State.CLOSED):
            said = self._protocol.close_rcvd
            raise Closed(repr(said.reason) if said and said.reason else "the link dropped")
        try:
            size = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            self._keep_alive()
            return []
        except OSError:
            size = 0
        self._silent_ticks = 0
        with self._state:
            try:
                if not size:
                    self._protocol.receive_eof()
                elif data := self._tls.decrypt(self._buffer[:size]) if self._tls else self._buffer[:size]:
                    self._protocol.receive_data(data)  # type: ignore[arg-type]
                self._collect()
            except ssl.SSLError as error:
                raise Closed(f"TLS failed ({error.reason})") from None
            events = self._protocol.events_received()
        self._write(wait=False)
        failure = self._protocol.parser_exc or self._protocol.handshake_exc
        if not events and (failure or not size):
            raise Closed("the link dropped" if not size else f"the other end broke the protocol ({failure})")
        return [message for event in events if (message := self._assemble(event)) is not None]

    @property
    def is_quiet(self) -> bool:
        """Whether the last `receive` waited a whole tick for nothing."""
        return self._silent_ticks > 0

    def identity(self, claimed: str) -> str:
        """Which node this is. A node can claim anything, so over TLS it is the key that was verified."""
        return pin_of(self._tls.certificate) if self._tls and self._tls.certificate else f"loopback:{claimed}"

    def _assemble(self, event: object) -> bytes | None:
        if isinstance(event, Response):
            self.response = event
        elif isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
            if event.fin and not self._fragments:
                return event.data  # type: ignore[return-value]
            self._fragments.append(bytes(event.data))
            if event.fin:
                message, self._fragments = b"".join(self._fragments), []
                return message
        return None

    def _keep_alive(self) -> None:
        self._silent_ticks += 1
        if self._silent_ticks * TICK_SECONDS > DEAD_SECONDS:
            raise Closed(f"the node has been silent for {DEAD_SECONDS} seconds")
        if self._silent_ticks == int(PING_SECONDS / TICK_SECONDS):
            with self._state:
                if self._protocol.state is State.OPEN:
                    self._protocol.send_ping(b"")
                    self._collect()
        self._write(wait=False)

    def receive_until(self, deadline: float) -> list[bytes]:
        if self.early:
            return [self.early.pop(0)]
        if time.monotonic() > deadline:
            raise TimeoutError("timed out")
        return self.receive()

    def say_goodbye(self) -> None:
        """Tell the node that this client has finished, so that it need not keep its objects for a lease."""
        with self._state:
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
                self._collect()
        self._write(wait=False)

    def disown(self) -> None:
        """In a forked child: let go of the socket without touching the parent's connection."""
        self._socket.close()

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """For the reading thread to call, once it has finished."""
        self.abort()
        with self._writing:
            self._socket.close()
