"""The client's end of a session. It redials when the connection drops, and no frame is lost or repeated."""

import contextlib
import random
import threading
import time
from collections.abc import Callable

from websockets.frames import CloseCode

from syftnode.client.channel import Channel
from syftnode.client.outage import Outage, SessionLostError
from syftnode.protocol import limits
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import CertificateError, LimitError, NodeConnectionError, ProtocolError, SyftError
from syftnode.protocol.job_calls import is_job_frame
from syftnode.serde import detail, simplify
from syftnode.serde.codecs import Codec
from syftnode.serde.registry import split
from syftnode.transport.dial import exchange
from syftnode.transport.replay_buffer import ACK_BYTES, STOPPING, ReplayBuffer
from syftnode.transport.websocket import Closed, WebSocket

# A network that comes back is noticed within the sum of these.
_REDIAL_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 5

_HURRIED_SECONDS = 4
_IDLE_TICKS = 20  # After these, even a few bytes are acknowledged, so that the node keeps nothing for an idle client.
_FINAL_CLOSE_CODES = (CloseCode.PROTOCOL_ERROR, CloseCode.POLICY_VIOLATION, CloseCode.MESSAGE_TOO_BIG)
_NO_SESSION = b""  # a secret that no session has

_JITTER = random.SystemRandom()  # The user's own seed is left alone.


class ClientSession:
    """Any thread may `transmit`. One runs `listen`, which does all the reading and redialling."""

    def __init__(
        self, dial: Callable[[float], tuple[WebSocket, m.Welcome]], codec: Codec, timeout: float, patience: float
    ) -> None:
        self._dial = dial
        self._codec = codec
        self._timeout = timeout
        self._patience = patience
        self._replay = ReplayBuffer()
        self._sending = threading.RLock()
        self._ending = threading.Event()
        self._counts = (-1, -1)  # the frames that each end had received when the session was last resumed
        self._back_at = 0.0
        self._outage: Outage | None = None
        self.abandoned = False  # A finalizer sets this, so it is no Event, which would take a lock.
        self._socket, self.welcome = dial(timeout)
        self.identity = self._socket.identity(self.welcome.identity)
        self._secret = self._resume(self._socket, None, timeout).secret

    def transmit(self, frame: bytes) -> None:
        with self._sending:
            self._replay.keep(frame)
            self._socket.post(frame, self._codec.text)

    def listen(self, channel: Channel, before_goodbye: Callable[[], None]) -> None:
        reason: SyftError = ProtocolError(f"node {channel.node!r} could not be understood; connect again")
        try:
            while not self.abandoned:
                try:
                    self._receive_frames(channel)
                except Closed as why:
                    self._socket.close()
                    self._recover(channel, why)
            before_goodbye()
            self._socket.say_goodbye()
        except SyftError as error:
            reason = error
        finally:
            channel.close(reason)
            self._socket.close()

    def _receive_frames(self, channel: Channel) -> None:
        """Deliver and acknowledge frames. When nothing arrives, also send what is left in the outbox."""
        socket, replay = self._socket, self._replay
        while not self.abandoned:
            is_due = False
            for frame in socket.receive():
                may_be_ack = len(frame) <= limits.CANCEL_BYTES and not is_job_frame(frame)
                if may_be_ack and (tree := split(self._codec.decode(frame)))[0] == Code.ACK:
                    replay.release(detail(tree).received)
                else:
                    is_due |= replay.count(frame)
                    channel.deliver(frame)
            if socket.is_quiet:
                is_due = replay.unacknowledged >= (1 if socket.silent_ticks >= _IDLE_TICKS else ACK_BYTES)
                channel.flush_if_free()
            if is_due:
                socket.post(self._codec.encode(simplify(m.Ack(replay.acknowledge()))), self._codec.text)

    def _recover(self, channel: Channel, why: Closed) -> None:
        """Returns once the connection is back. Raises if it never will be."""
        ended = NodeConnectionError(f"the connection to node {channel.node!r} has ended: {why}; connect again")
        if why.code in _FINAL_CLOSE_CODES:
            raise ended
        # A connection that drops again on the same frame continues the same outage, or a call would wait for ever.
        has_moved = self._counts != (self._replay.released, self._replay.received)
        if self._outage is None or has_moved or time.monotonic() - self._back_at > 3 * limits.SILENCE_SECONDS:
            self._outage = Outage(channel.node, str(why), self._patience)
        outage = self._outage
        channel.suspend(outage)
        if why.reason == STOPPING:
            self._secret = _NO_SESSION
            channel.restart(_loss(channel.node, "is stopping"))
        while not self._ending.wait(min(outage.seconds / 5, _LONGEST_PAUSE_SECONDS) * _JITTER.uniform(0.5, 1)):
            if self.abandoned:
                return
            try:
                self._redial(channel)
            except CertificateError:
                raise
            except (NodeConnectionError, LimitError) as error:
                outage.why = str(error)
            else:
                channel.suspend(None)
                return
        raise ended

    def _redial(self, channel: Channel) -> None:
        timeout = min(self._timeout, _REDIAL_SECONDS)
        socket, welcome = self._dial(timeout)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(socket.close)
            if welcome.identity != self.welcome.identity:
                raise CertificateError(f"another node now has the address of {channel.node!r}; ask for a new link")
            resumed = self._resume(socket, self._secret, timeout)
            with self._sending:
                if resumed.secret != self._secret:
                    self._secret, self._replay = resumed.secret, ReplayBuffer()
                    channel.restart(_loss(channel.node, "was restarted, or your lease on it ran out"))
                replay = self._replay
                replay.release(resumed.received)
                self._counts = replay.released, replay.received
                self._back_at = time.monotonic()
                if self._counts == (replay.sent, resumed.sent):
                    self._outage = None
                for frame in replay.kept:
                    socket.post(frame, self._codec.text)
                self._socket = socket
            on_failure.pop_all()
        if self._ending.is_set():
            socket.say_goodbye()

    def _resume(self, socket: WebSocket, secret: bytes | None, timeout: float) -> m.Resumed:
        socket.dead_seconds, resume = limits.SILENCE_SECONDS, m.Resume(secret, self._replay.acknowledge())
        return exchange(socket, self._codec, resume, m.Resumed, timeout, f"node {self.welcome.node!r}")

    def hurry(self) -> None:
        """Find out within seconds whether the node is there."""
        self._socket.silent_ticks, self._socket.dead_seconds = 0, _HURRIED_SECONDS

    def say_goodbye(self) -> None:
        self._ending.set()
        self._socket.say_goodbye()

    def abort(self) -> None:
        self._socket.abort()

    def disown(self) -> None:
        self._sending = threading.RLock()
        self._socket.disown()


def _loss(node: str, what: str) -> SessionLostError:
    return SessionLostError(
        f"node {node!r} {what}, so the objects that it held for you are lost, and this call may or may not have been "
        "carried out. Requests, budgets and approved jobs are kept; send the data again"
    )
