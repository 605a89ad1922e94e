"""The node's end of a session. Once it is resumable it outlives its socket, and no frame is lost or repeated."""

import contextlib
from collections.abc import Callable
from typing import Any

from websockets.frames import CloseCode

from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError, SyftError, VersionError
from syftnode.protocol.messages import Ack, Ping, Resumed, Welcome
from syftnode.serde import detail, simplify
from syftnode.serde.codecs import Codec, find_codec
from syftnode.serde.registry import split
from syftnode.transport.async_websocket import Turns, discard
from syftnode.transport.frames import Data
from syftnode.transport.replay_buffer import ACK_BYTES, ReplayBuffer
from syftnode.transport.server import Connection

_GOODBYES = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD)


def _unhook(socket: Connection) -> None:
    socket.deliver_to(discard)
    socket.on_congestion = discard


class UserQuota:
    """The limits that apply to all of one user's connections together."""

    def __init__(self) -> None:
        self.turns = Turns()
        self.kept = 0  # the bytes of answers that the user's clients have not acknowledged


class ServerSession:
    def __init__(
        self, socket: Connection, codec: Codec, quota: UserQuota, on_congestion: Callable[[bool], None]
    ) -> None:
        self.socket = socket
        self.codec = codec
        self._peek = find_codec(codec.name, limits.GREETING_BYTES)
        self._quota = quota
        self._on_congestion = on_congestion
        self._on_frame: Callable[[bytes], None] | None = None
        self._replay: ReplayBuffer | None = None
        self._counted = 0  # towards the user's quota
        self._reading, self._socket_is_full = True, False
        self.is_congested = False
        socket.on_congestion = self._socket_filled

    @property
    def is_resumable(self) -> bool:
        return self._replay is not None

    @property
    def said_goodbye(self) -> bool:
        close = self.socket.protocol.close_rcvd
        return bool(close and close.code in _GOODBYES and self.socket.protocol.close_rcvd_then_sent)

    @property
    def buffered(self) -> int:
        return self.socket.buffered + self._counted

    def deliver_to(self, on_frame: Callable[[bytes], None] | None) -> None:
        self._on_frame = on_frame
        self.socket.deliver_to(self._receive if on_frame else None)

    def read(self, on: bool) -> None:
        self._reading = on
        self.socket.read(on)

    def write(self, frame: Data) -> None:
        self.socket.write(frame, self.codec.text)
        if self._replay:
            self._replay.keep(frame)
            self._update_congestion()

    def say(self, message: Any) -> None:
        self.write(self.codec.encode(simplify(message)))

    def read_if(self, frame: bytes, *codes: Code) -> Any:
        """The message, if the frame is a small one with such a code. Raises if it is one and its fields are wrong."""
        tree = None
        if len(frame) <= limits.GREETING_BYTES:
            with contextlib.suppress(SyftError):
                tree = split(self._peek.decode(frame))
        return detail(tree) if tree and tree[0] in codes else None

    def greet(self, frame: bytes, welcome: Welcome) -> bool:
        """Answer a Hello with `welcome`, in the latest version that both ends speak. False for any other frame."""
        if not (hello := self.read_if(frame, Code.HELLO)):
            return False
        common = [version for version in range(limits.VERSION, welcome.version + 1) if version in hello.versions]
        if not common:
            raise VersionError(
                f"node {welcome.node!r} speaks version {welcome.version} of the protocol, and the client "
                f"{list(hello.versions)}; upgrade the older of the two"
            )
        self.say(welcome._replace(version=common[-1]))
        return True

    def no_hello(self) -> ProtocolError:
        return ProtocolError(f"the first frame must be a Hello in the {self.codec.name} codec; see docs/protocol.md")

    def make_resumable(self, secret: bytes) -> None:
        self._send_uncounted(Resumed(secret, 0, 0))
        self._replay = ReplayBuffer()

    def resume_on(self, socket: Connection, secret: bytes, received: int) -> None:
        """Resume on a new socket. Raises, and changes nothing, if the client's count of frames is impossible."""
        replay, earlier = self._replay, self.socket
        assert replay is not None
        replay.release(received)
        _unhook(earlier)
        earlier.transport.abort()
        self.socket, self._socket_is_full, socket.on_congestion = socket, False, self._socket_filled
        self._send_uncounted(Resumed(secret, replay.acknowledge(), replay.sent))
        for frame in replay.kept:
            socket.write(frame, self.codec.text)
        self.deliver_to(self._on_frame)
        self.read(self._reading)
        self._update_congestion()

    def dropped(self) -> None:
        """The socket is gone, and queued work goes on. A resumable session keeps up to a window of its answers."""
        self._socket_filled(False)

    def release(self) -> None:
        """The session has ended. No cycle of references is left, so its memory is freed now."""
        self._replay, self._on_frame, self._on_congestion = None, discard, discard
        self._update_congestion()
        if self.socket.connection_lost_waiter.done():
            _unhook(self.socket)

    def _send_uncounted(self, message: Any) -> None:
        self.socket.write(self.codec.encode(simplify(message)), self.codec.text)

    def _receive(self, frame: bytes) -> None:
        assert self._on_frame is not None
        if len(frame) <= limits.CANCEL_BYTES and self._handle_control(frame):
            return
        if self._replay and self._replay.count(frame):
            self._send_uncounted(Ack(self._replay.acknowledge()))
        self._on_frame(frame)

    def _handle_control(self, frame: bytes) -> bool:
        """Handle an Ack or a Ping in this process. False for any other frame, or an invalid one, which is passed on."""
        try:
            message = self.read_if(frame, Code.ACK, Code.PING)
            if type(message) is Ping:
                self._send_uncounted(message)
            elif message and self._replay:
                self._replay.release(message.received)
                self._update_congestion()
            else:
                return False
        except SyftError:
            return False
        return True

    def _socket_filled(self, is_full: bool) -> None:
        self._socket_is_full = is_full
        self._update_congestion()

    def _update_congestion(self) -> None:
        """A user past `REPLAY_BYTES` still gets a frame at a time, since a client acknowledges `ACK_BYTES`."""
        size = self._replay.size if self._replay else 0
        self._quota.kept += size - self._counted
        self._counted = size
        most = limits.WINDOW_BYTES if self._quota.kept <= limits.REPLAY_BYTES else ACK_BYTES
        if self.is_congested != (self._socket_is_full or size > most):
            self.is_congested = not self.is_congested
            self._on_congestion(self.is_congested)
