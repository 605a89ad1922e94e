"""The node's end of a session's frames. Once it is resumable, it outlives its socket and loses or repeats nothing."""

import contextlib
from collections.abc import Callable
from typing import Any

from websockets.frames import CloseCode

from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import SyftError
from syftnode.protocol.messages import Ack, Ping, Resumed
from syftnode.serde import detail, simplify
from syftnode.serde.codecs import Codec, find_codec
from syftnode.serde.registry import split
from syftnode.transport.frames import Data
from syftnode.transport.replay_buffer import ACK_BYTES, ReplayBuffer
from syftnode.transport.server import Connection, Turns

_GOODBYES = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD)


def _ignore(_: object) -> None:
    pass


def _let_go(socket: Connection) -> None:
    socket.deliver_to(_ignore)
    socket.on_congestion = _ignore


class UserQuota:
    """What all of one user's connections have between them."""

    def __init__(self) -> None:
        self.turns = Turns()
        self.kept = 0  # the bytes of answers that they have not acknowledged


class ServerSession:
    def __init__(
        self, socket: Connection, codec: Codec, share: UserQuota, on_congestion: Callable[[bool], None]
    ) -> None:
        self.socket = socket
        self.codec = codec
        self._peek = find_codec(codec.name, limits.GREETING_BYTES)
        self._share = share
        self._on_congestion = on_congestion
        self._on_frame: Callable[[bytes], None] | None = None
        self._ledger: ReplayBuffer | None = None
        self._counted = 0  # towards the share
        self._reading, self._socket_is_full = True, False
        self.is_congested = False
        socket.on_congestion = self._socket_filled

    @property
    def is_resumable(self) -> bool:
        return self._ledger is not None

    @property
    def said_goodbye(self) -> bool:
        said = self.socket.protocol.close_rcvd
        return bool(said and said.code in _GOODBYES and self.socket.protocol.close_rcvd_then_sent)

    @property
    def buffered(self) -> int:
        return self.socket.buffered + self._counted

    def deliver_to(self, on_frame: Callable[[bytes], None] | None) -> None:
        self._on_frame = on_frame
        self.socket.deliver_to(self._arrive if on_frame else None)

    def read(self, on: bool) -> None:
        self._reading = on
        self.socket.read(on)

    def write(self, frame: Data) -> None:
        self.socket.write(frame, self.codec.text)
        if self._ledger:
            self._ledger.keep(frame)
            self._weigh()

    def say(self, message: Any) -> None:
        self.write(self.codec.encode(simplify(message)))

    def read_if(self, frame: bytes, *codes: Code) -> Any:
        """The message, if the frame is a small one with such a code. Raises if it is one and its fields are wrong."""
        tree = None
        if len(frame) <= limits.GREETING_BYTES:
            with contextlib.suppress(SyftError):
                tree = split(self._peek.decode(frame))
        return detail(tree) if tree and tree[0] in codes else None

    def make_resumable(self, secret: bytes) -> None:
        self._say_aside(Resumed(secret, 0, 0))
        self._ledger = ReplayBuffer()

    def go_on_over(self, socket: Connection, secret: bytes, received: int) -> None:
        """Raises, and changes nothing, if the client's count is not one to go on from."""
        ledger, old = self._ledger, self.socket
        assert ledger is not None
        ledger.release(received)
        _let_go(old)
        old.transport.abort()
        self.socket, self._socket_is_full, socket.on_congestion = socket, False, self._socket_filled
        self._say_aside(Resumed(secret, ledger.acknowledge(), ledger.sent))
        for frame in ledger.kept:
            socket.write(frame, self.codec.text)
        self.deliver_to(self._on_frame)
        self.read(self._reading)
        self._weigh()

    def dropped(self) -> None:
        """Queued work goes on. Its answers are kept, up to a window of them, if anybody can come back for them."""
        self._socket_filled(False)

    def release(self) -> None:
        """The session has ended. No cycle of references is left, so its memory is freed now."""
        self._ledger, self._on_frame, self._on_congestion = None, _ignore, _ignore
        self._weigh()
        if self.socket.connection_lost_waiter.done():
            _let_go(self.socket)

    def _say_aside(self, message: Any) -> None:
        self.socket.write(self.codec.encode(simplify(message)), self.codec.text)

    def _arrive(self, frame: bytes) -> None:
        assert self._on_frame is not None
        if len(frame) <= limits.CANCEL_BYTES and self._take_aside(frame):
            return
        if self._ledger and self._ledger.count(frame):
            self._say_aside(Ack(self._ledger.acknowledge()))
        self._on_frame(frame)

    def _take_aside(self, frame: bytes) -> bool:
        """An Ack or a Ping is for this process. One that is not valid goes on, to be refused like any such frame."""
        try:
            message = self.read_if(frame, Code.ACK, Code.PING)
            if type(message) is Ping:
                self._say_aside(message)
            elif message and self._ledger:
                self._ledger.release(message.received)
                self._weigh()
            else:
                return False
        except SyftError:
            return False
        return True

    def _socket_filled(self, is_full: bool) -> None:
        self._socket_is_full = is_full
        self._weigh()

    def _weigh(self) -> None:
        """A user who is past their share still gets a frame at a time, since a client acknowledges that much."""
        size = self._ledger.size if self._ledger else 0
        self._share.kept += size - self._counted
        self._counted = size
        most = limits.WINDOW_BYTES if self._share.kept <= limits.REPLAY_BYTES else ACK_BYTES
        if self.is_congested != (self._socket_is_full or size > most):
            self.is_congested = not self.is_congested
            self._on_congestion(self.is_congested)
