"""One connection, from its greeting to the end of its lease. Frames pass between client and worker unread."""

import asyncio
import contextlib
import logging
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from syftnode.node.state.users import User
from syftnode.node.workers import Pipe, Workers
from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError, SyftError, VersionError, WorkerLostError
from syftnode.protocol.messages import Failure, Reset, Welcome
from syftnode.serde import detail, simplify
from syftnode.serde.codecs import Codec, find_codec
from syftnode.serde.registry import Tree, split

logger = logging.getLogger("syftnode.node")

_GOODBYES = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD)


class Relay:
    def __init__(self, socket: ServerConnection, codec: Codec, user: User, node: str, workers: Workers) -> None:
        self.user = user
        self.on_lease = False
        self._socket = socket
        self._codec = codec
        self._peek = find_codec(codec.name, limits.GREETING_BYTES)
        self._node = node
        self._workers = workers
        self._pipe: Pipe | None = None
        self._returning: asyncio.Task[None] | None = None
        self._greeted = self._restarted = False
        self._over = asyncio.Event()

    async def run(self, lease: float) -> None:
        try:
            await self._greet(await self._first_frame())
            await self._forward()
        except SyftError as error:
            with contextlib.suppress(ConnectionClosed):
                await self._say(Failure(None, error.code, str(error)))
            await self._socket.close(CloseCode.PROTOCOL_ERROR)
        except ConnectionClosed as closed:
            if self._pipe and not (closed.rcvd and closed.rcvd.code in _GOODBYES):
                self.on_lease = True
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._over.wait(), lease)
        finally:
            self._detach()
            if self._returning:
                self._returning.cancel()

    async def end(self, code: CloseCode, reason: str) -> None:
        """Drop the connection's objects and close it, with no lease."""
        self._over.set()
        self._detach()
        try:
            await asyncio.wait_for(self._socket.close(code, reason), 2)
        except TimeoutError:
            self._socket.transport.abort()

    def _detach(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            self._workers.detach(self.user, pipe)

    async def _say(self, message: Any) -> None:
        await self._socket.send(self._codec.encode(simplify(message)), text=self._codec.text)

    def _read_if(self, code: Code, frame: bytes) -> Tree | None:
        if len(frame) <= limits.GREETING_BYTES:
            with contextlib.suppress(SyftError):
                tree = self._peek.decode(frame)
                return tree if split(tree)[0] == code else None
        return None

    async def _first_frame(self) -> Tree:
        with contextlib.suppress(TimeoutError):
            frame = await asyncio.wait_for(self._socket.recv(decode=False), limits.HANDSHAKE_SECONDS)
            if hello := self._read_if(Code.HELLO, frame):
                return hello
        raise ProtocolError(f"the first frame must be a Hello in the {self._codec.name} codec; see docs/protocol.md")

    async def _greet(self, hello: Tree) -> None:
        versions = detail(hello).versions
        if limits.VERSION not in versions:
            raise VersionError(
                f"node {self._node!r} speaks version {limits.VERSION} of the protocol, and the client "
                f"{list(versions)}; upgrade the older of the two"
            )
        self._greeted = True
        await self._say(Welcome(limits.VERSION, self._node, self.user.name, limits.WINDOW_BYTES))

    async def _forward(self) -> None:
        while True:
            frame = await self._socket.recv(decode=False)
            if self._over.is_set():
                continue
            if not self._greeted:
                if hello := self._read_if(Code.HELLO, frame):
                    await self._greet(hello)
                continue
            if self._pipe is None:  # An idle connection costs no process and no thread.
                self._pipe = await self._workers.attach(self.user, self._codec.name, self._restarted)
                self._returning = asyncio.create_task(self._return(self._pipe))
            if len(frame) <= limits.CANCEL_BYTES and self._read_if(Code.CANCEL, frame):
                self._pipe.cancel()
            await self._pipe.send(frame)

    async def _return(self, pipe: Pipe) -> None:
        while (frame := await pipe.receive()) is not None:
            with contextlib.suppress(ConnectionClosed):  # During the lease, work goes on and its answers are dropped.
                await self._socket.send(frame, text=self._codec.text)
        if self._pipe is not pipe:
            return
        child = pipe.worker.child
        await asyncio.wait([child.ended], timeout=1)
        child.kill()
        ending = await asyncio.shield(child.ended)
        logger.warning("The worker of %s %s.", self.user.name, ending)
        self._greeted, self._restarted = False, True
        self._detach()
        if self.on_lease:
            self._over.set()
        text = (
            f"your worker on node {self._node!r} {ending}. The objects that it held are lost, and a fresh one serves "
            "your next call; send the data again"
        )
        with contextlib.suppress(ConnectionClosed):
            await self._say(Reset(WorkerLostError.code, text))
