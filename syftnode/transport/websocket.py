"""A blocking WebSocket for one reading thread and any number of sending ones, around the library's I/O-free core.

The library's own threaded client reads and writes one OpenSSL object from two threads at once, which sometimes breaks a
TLS connection, and it hands each frame through a further thread. Here TLS runs in memory, under the protocol's lock.
"""

import contextlib
import socket
import ssl
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import cast
from urllib.parse import quote

from websockets.client import ClientProtocol
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State

from syftnode.protocol import limits
from syftnode.protocol.url import pin_of
from syftnode.transport import frames

# How long a read or a write waits before it returns with nothing done.
TICK_SECONDS = 0.05

# The other end is given up when it has been silent, or has taken nothing, for this long. It is pinged at a quarter.
DEAD_SECONDS = 60

# A long message's read also takes in the header that follows it, so a stream of them is never copied.
_NEXT_HEADER = 10

# Each ping queues a pong. A live end sends the next only once it has read the last.
_UNREAD_PONGS = 1000


class Closed(Exception):
    """The connection has ended, for the reason in the text. `code` and `reason` are the other end's, if it gave any."""

    def __init__(self, text: str, code: int | None = None, reason: str = "") -> None:
        super().__init__(text)
        self.code, self.reason = code, reason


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

    def encrypt(self, data: frames.Data) -> bytes:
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
        self._unsent: deque[frames.Data] = deque()
        self._is_stalled = False  # A write has run out of time, and left the rest to the reading thread.
        self._written = 0
        self._buffer = memoryview(bytearray(2 * frames.LONG))
        self._splitter = frames.Splitter(masked=False)
        self._long: bytearray | None = None  # a long message, read straight into its own memory
        self._filled = 0
        self._unread_pongs = 0
        self.address = ""  # tells this node from others that have the same certificate
        self.silent_ticks = 0  # Counted, not timed, so that a laptop's sleep is not taken for the node's silence.
        self.dead_seconds: float = DEAD_SECONDS
        self.response: Response | None = None
        self._unread: list[bytes] = []  # messages that came in the same read as one that was waited for

        # The kernel's own timeouts, since Python's would cost a poll before every read and write.
        sock.settimeout(None)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", 0, int(TICK_SECONDS * 1e6)))
        request = protocol.connect()
        if token:  # Not in the address, which proxies write to their logs.
            request.headers["Authorization"] = f"Bearer {quote(token)}"
        with self._state:
            protocol.send_request(request)
            self._collect()
        self.flush()

    def send(self, frame: frames.Data, text: bool) -> None:
        """Waits until the frame has gone. One that cannot be sent ends the connection, and `receive` reports that."""
        self.post(frame, text)
        written, since = self._written, time.monotonic()
        while not self.flush():
            if written != self._written:
                written, since = self._written, time.monotonic()
            elif time.monotonic() - since > self.dead_seconds:
                self.abort()

    def post(self, frame: frames.Data, text: bool) -> None:
        """Waits for a tick or two at most, and leaves the rest to the reading thread. The caller bounds how much."""
        with self._state:
            if self._protocol.state is not State.OPEN:
                return
            for piece in frames.framed(frame, text, masked=True):
                self._queue(piece)
        if not self._is_stalled:
            self.flush()

    def _collect(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._queue(data)

    def _queue(self, data: frames.Data) -> None:
        self._unsent.append(self._tls.encrypt(data) if self._tls else data)

    def flush(self) -> bool:
        """Write for about a tick. True if nothing is left."""
        unsent = self._unsent
        if unsent and self._writing.acquire(timeout=TICK_SECONDS):
            try:
                tick_ends = time.monotonic() + TICK_SECONDS
                while unsent and time.monotonic() < tick_ends:
                    size = self._socket.send(unsent[0])
                    self._written += size
                    if size < len(unsent[0]):
                        unsent[0] = memoryview(unsent[0])[size:]
                    else:
                        unsent.popleft()
            except BlockingIOError:
                pass
            except BaseException as error:
                self.abort()  # Nobody knows how much of a frame has gone.
                unsent.clear()
                if not isinstance(error, OSError):
                    raise
            finally:
                self._writing.release()
        self._is_stalled = bool(unsent)
        return not self._is_stalled

    def receive(self) -> list[bytes]:
        """The messages that one read completes, which may be none. Raises `Closed` after the last."""
        if self._unread:
            unread, self._unread = self._unread, []
            return unread
        self._check_open()
        written, was_stalled = self._written, self._is_stalled
        flags = socket.MSG_DONTWAIT if self._unsent and not self.flush() else 0  # The tick has been spent on writing.
        if was_stalled and written != self._written:
            self.silent_ticks = 0  # A slow network is taking our bytes, and a ping would wait behind them.
        target = self._buffer if self._long is None else memoryview(self._long)[self._filled :]
        try:
            size = self._socket.recv_into(target, 0, flags)
        except BlockingIOError:
            self._keep_alive()
            return []
        except OSError:
            size = 0
        self.silent_ticks = 0
        with self._state:
            if not size:
                self._protocol.receive_eof()
                for event in self._protocol.events_received():  # A response may end where its connection does.
                    self._assemble(event)
                return []
            if self._long is None:
                self._splitter.buffer += self._decrypted(target[:size])
                messages = self._split()
            else:
                target.release()
                messages = self._extend_long(self._long, size)
        if self._unsent and not self._is_stalled:
            self.flush()
        return messages

    def _check_open(self) -> None:
        if close := self._protocol.close_rcvd:
            raise Closed(repr(close.reason) if close.reason else "the connection dropped", close.code, close.reason)
        if self._protocol.state is State.CLOSED:
            raise Closed("the connection dropped")
        if failure := self._protocol.parser_exc or self._protocol.handshake_exc:
            raise Closed(f"the other end broke the protocol ({failure})")

    def _decrypted(self, data: memoryview) -> frames.Data:
        try:
            return self._tls.decrypt(data) if self._tls else data
        except ssl.SSLError as error:
            raise Closed(f"TLS failed ({error.reason})") from None

    def _split(self) -> list[bytes]:
        protocol, splitter, messages = self._protocol, self._splitter, []
        while splitter.buffer and not (protocol.close_rcvd or protocol.parser_exc or protocol.handshake_exc):
            piece = splitter.frame(limits.FRAME_BYTES) if self.response else (False, splitter.line())
            if piece is None:
                if not self._tls and (begun := splitter.hand_over()):
                    self._long, self._filled = bytearray(begun[0] + _NEXT_HEADER), len(begun[1])
                    self._long[: self._filled] = begun[1]
                break
            if piece[0]:
                messages.append(piece[1])
            else:
                protocol.receive_data(piece[1])
                self._collect()
                messages += [each for each in map(self._assemble, protocol.events_received()) if each is not None]
        return messages

    def _extend_long(self, message: bytearray, size: int) -> list[bytes]:
        self._filled += size
        end = len(message) - _NEXT_HEADER
        if self._filled < end:
            return []
        self._long = None
        self._splitter.buffer += message[end : self._filled]
        del message[end:]
        return [cast(bytes, message), *self._split()]

    @property
    def is_quiet(self) -> bool:
        """Whether the last `receive` waited a whole tick for nothing."""
        return self.silent_ticks > 0

    def identity(self, claimed: str) -> str:
        """Which node this is: over TLS the key that was verified, and on loopback what the node claims."""
        if self._tls and self._tls.certificate:
            return pin_of(self._tls.certificate) + self.address
        return f"loopback:{claimed}"

    def _assemble(self, event: object) -> bytes | None:
        if isinstance(event, Response):
            self.response = event
        elif isinstance(event, Frame) and event.opcode is Opcode.PING:
            self._unread_pongs = self._unread_pongs + 1 if self._is_stalled else 0
            if self._unread_pongs > _UNREAD_PONGS:
                raise Closed("the other end sends pings, and reads nothing")
        return self._splitter.assemble(event)

    def _keep_alive(self) -> None:
        self.silent_ticks += 1
        if self.silent_ticks * TICK_SECONDS > self.dead_seconds:
            raise Closed(f"it has been silent for {self.dead_seconds:g} seconds")
        if self.silent_ticks == int(self.dead_seconds / 4 / TICK_SECONDS):
            with self._state:
                if self._protocol.state is State.OPEN:
                    self._protocol.send_ping(b"")
                    self._collect()

    def next_message(self, deadline: float) -> bytes:
        """Waits for one message, until that `time.monotonic()`."""
        self._read_until(lambda: self._unread, deadline)
        return self._unread.pop(0)

    def await_response(self, deadline: float) -> None:
        self._read_until(lambda: self.response, deadline)

    def _read_until(self, is_done: Callable[[], object], deadline: float) -> None:
        while not is_done():
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
            self._unread = self.receive()

    def say_goodbye(self) -> None:
        """Tell the node that this client has finished, so that it need not keep its objects for a lease."""
        with self._state:
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
                self._collect()
        self.flush()

    def disown(self) -> None:
        """In a forked child: let go of the socket without touching the parent's connection."""
        self._socket.close()

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """For the reading thread to call, once it has finished."""
        self.abort()
        with self._state:
            self._protocol.receive_eof()  # Later frames are dropped, and not queued.
        with self._writing:
            self._unsent.clear()
            self._socket.close()
