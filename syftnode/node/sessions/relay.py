"""One session, from its greeting to the end of its lease. Frames pass between client and worker unread."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Coroutine
from typing import Any, Protocol

from websockets.frames import CloseCode

from syftnode.node.sessions.workers import Pipe, Workers
from syftnode.node.state.users import User
from syftnode.process.children import Child
from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError, StateError, SyftError, WorkerLostError
from syftnode.protocol.messages import Failure, Reset, Resume, Welcome
from syftnode.serde.codecs import Codec
from syftnode.transport.server import Connection
from syftnode.transport.server_session import ServerSession, UserQuota

logger = logging.getLogger("syftnode.node")

_SECRET_BYTES = 32


class Register(Protocol):
    """The other sessions, as a relay sees them."""

    def find(self, user: User, secret: bytes) -> "Relay | None": ...

    def establish(self, relay: "Relay") -> None:
        """This is a session of its own, and not a way back to another."""


class Relay:
    def __init__(
        self,
        socket: Connection,
        codec: Codec,
        user: User,
        welcome: Welcome,
        workers: Workers,
        share: UserQuota,
        register: Register,
    ) -> None:
        self.user = user
        self.on_lease = False
        self.secret = b""
        self._line = ServerSession(socket, codec, share, self._client_is_slow)
        self._welcome = welcome
        self._node = welcome.node
        self._workers = workers
        self._register = register
        self._pipe: Pipe | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._greeted = self._restarted = self._over = self._handed_over = False
        self._changed = asyncio.Event()

    async def run(self, lease: float) -> None:
        """Returns when the session has ended, or has turned out to be another's and been handed its socket."""
        line = self._line
        line.socket.connection_lost_waiter.add_done_callback(self._wake)
        line.deliver_to(self._expect_hello)
        overdue = asyncio.get_running_loop().call_later(limits.HANDSHAKE_SECONDS, self._expect_hello, b"")
        try:
            while not self._handed_over:
                if not line.socket.connection_lost_waiter.done():
                    await self._change()
                    continue
                has_lease = (self._pipe or line.is_resumable) and not (self._over or line.said_goodbye)
                if not (has_lease and await self._await_return(lease)):
                    return
        finally:
            overdue.cancel()
            self._over = True
            self._detach()
            line.release()
            for task in self._tasks:
                task.cancel()

    def _wake(self, _: object = None) -> None:
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _await_return(self, lease: float) -> bool:
        self.on_lease = True
        self._line.dropped()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(lease):
                while self.on_lease and not self._over:
                    await self._change()
        return not self.on_lease

    async def end(self, code: CloseCode, reason: str) -> None:
        """Drop the session's objects and close it, with no lease."""
        if self._handed_over:
            return
        self._stop()
        await self._line.socket.hang_up(code, reason)

    @property
    def buffered(self) -> int:
        """The bytes that the node process holds on this session's account."""
        return self._line.buffered + (self._pipe.buffered if self._pipe else 0)

    def abort(self) -> None:
        if not self._handed_over:
            self._stop()
            self._line.socket.transport.abort()

    def _stop(self) -> None:
        self._over = True
        self._wake()
        self._detach()
        self._line.deliver_to(lambda _: None)
        self._line.release()

    def _detach(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            self._workers.detach(self.user, pipe)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _client_is_slow(self, slow: bool) -> None:
        if self._pipe:
            self._pipe.read(not slow)

    def _refuse(self, error: SyftError) -> None:
        self._line.say(Failure(None, error.code, str(error)))
        self._stop()
        self._start(self.end(CloseCode.PROTOCOL_ERROR, ""))

    # The line delivers each frame to one of the next four, according to the session's state.

    def _expect_hello(self, frame: bytes) -> None:
        try:
            if self._line.greet(frame, self._welcome):
                self._line.deliver_to(self._expect_work if self._greeted else self._expect_first)
                self._greeted = True
            elif not self._greeted:  # After a Reset, frames that were on their way are dropped in silence.
                raise self._line.no_hello()
        except SyftError as error:
            self._refuse(error)

    def _expect_first(self, frame: bytes) -> None:
        try:
            if resume := self._line.read_if(frame, Code.RESUME):
                self._resume(resume)
                return
        except SyftError as error:
            self._refuse(error)
            return
        self._register.establish(self)
        self._expect_work(frame)

    def _expect_work(self, frame: bytes) -> None:
        """An idle connection costs no process and no thread."""
        self._line.deliver_to(None)
        self._start(self._work(frame))

    def _forward(self, frame: bytes) -> None:
        assert self._pipe is not None
        if len(frame) <= limits.CANCEL_BYTES:
            with contextlib.suppress(SyftError):
                if self._line.read_if(frame, Code.CANCEL) is not None:
                    self._pipe.cancel()
        self._pipe.write(frame)

    def _resume(self, resume: Resume) -> None:
        earlier = self._register.find(self.user, resume.secret) if resume.secret else None
        if earlier and not earlier._over:
            if earlier._line.codec.name != self._line.codec.name:
                raise ProtocolError("a session must be resumed in the codec that it began with")
            earlier._line.go_on_over(self._line.socket, earlier.secret, resume.received)
            earlier.on_lease, self._handed_over = False, True
            self._line.socket.connection_lost_waiter.add_done_callback(earlier._wake)
            earlier._wake()
            self._wake()
            return
        self.secret, self._restarted = secrets.token_bytes(_SECRET_BYTES), resume.secret is not None
        self._register.establish(self)
        self._line.make_resumable(self.secret)
        self._line.deliver_to(self._expect_hello if self._restarted else self._expect_work)

    async def _work(self, first: bytes) -> None:
        """Carry frames for as long as one worker lives."""
        line = self._line
        pipe = Pipe(line.write, lambda congested: line.read(not congested))
        try:
            await self._workers.attach(self.user, pipe, line.codec.name, self._restarted)
        except (SyftError, OSError) as error:
            logger.error("A worker for %s could not be started: %s", self.user.name, error)
            self._refuse(StateError(f"node {self._node!r} could not start a worker; its owner's log says why"))
            return
        self._pipe = pipe
        if self._over:
            self._detach()
            return
        self._client_is_slow(line.is_congested)
        self._forward(first)
        line.deliver_to(self._forward)
        await asyncio.shield(pipe.lost)
        if self._pipe is pipe:
            await self._report_loss(pipe.worker.child)

    async def _report_loss(self, child: Child) -> None:
        await asyncio.wait([child.ended], timeout=1)
        child.kill()
        ending = await asyncio.shield(child.ended)
        logger.warning("The worker of %s %s.", self.user.name, ending)
        if self._over or (self.on_lease and not self._line.is_resumable):
            self._stop()
            return
        self._restarted = True
        self._line.deliver_to(self._expect_hello)
        self._detach()
        text = (
            f"your worker on node {self._node!r} {ending}. The objects that it held are lost, and a fresh one serves "
            "your next call; send the data again"
        )
        self._line.say(Reset(WorkerLostError.code, text))
