"""One connection to the owner's endpoint: a greeting, and then Calls, each answered as soon as it can be."""

import asyncio
import logging
from typing import Any

from websockets.frames import CloseCode

from syftnode.node.console import handlers, questions  # noqa: F401 (importing the questions registers them)
from syftnode.node.console.handlers import Caller
from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import LimitError, ProtocolError, StateError, SyftError
from syftnode.protocol.messages import Credit, Failure, Id, Reply, Welcome
from syftnode.serde import detail, fields, simplify
from syftnode.serde.codecs import Codec, find_codec
from syftnode.serde.registry import Tree, split
from syftnode.transport.async_websocket import discard
from syftnode.transport.server import Connection
from syftnode.transport.server_session import ServerSession, UserQuota
from syftnode.transport.tasks import BackgroundTasks

logger = logging.getLogger("syftnode.node")

_FRAME_BYTES = limits.MIB  # The longest question is a piece of an upload.
_CALLS = 64  # at one time; a page has a handful


class AdminSession:
    def __init__(self, socket: Connection, codec: Codec, welcome: Welcome, caller: Caller) -> None:
        self._socket = socket
        self._session = ServerSession(socket, codec, UserQuota(), lambda slow: socket.read(not slow))
        self._reader = find_codec(codec.name, _FRAME_BYTES)
        self._welcome = welcome
        self._caller = caller
        self._tasks = BackgroundTasks()
        self._received = self._credited = 0

    async def run(self) -> None:
        self._overdue = asyncio.get_running_loop().call_later(limits.HANDSHAKE_SECONDS, self._greet, b"")
        self._session.deliver_to(self._greet)
        try:
            await self._socket.wait_closed()
        finally:
            self._overdue.cancel()
            self._session.release()
            self._tasks.cancel()
            self._caller.cleanup.close()

    def _encode(self, message: Any) -> bytes:
        return self._session.codec.encode(simplify(message))

    def _greet(self, frame: bytes) -> None:
        self._overdue.cancel()
        try:
            if not self._session.greet(frame, self._welcome):
                raise self._session.no_hello()
            self._session.deliver_to(self._receive)
        except SyftError as error:
            self._session.deliver_to(discard)
            self._session.say(Failure(None, error.code, str(error)))
            self._tasks.start(self._socket.hang_up(CloseCode.PROTOCOL_ERROR))

    def _receive(self, frame: bytes) -> None:
        self._received += len(frame)
        if self._received - self._credited >= self._welcome.window // 8:
            self._credited = self._received
            self._session.say(Credit(self._received))
        request = None
        try:
            code, parts = split(self._reader.decode(bytes(frame)))
            if code != Code.CALL or not 1 <= len(parts) <= 2:
                raise ProtocolError("the owner's endpoint takes only Calls, each in its own frame")
            request = fields.identifier(parts[0])
            question = _question(parts[1] if parts[1:] else None)
            if len(self._tasks) >= _CALLS:
                raise LimitError(f"{_CALLS} calls are under way on this connection, which is the limit; wait for one")
        except SyftError as error:
            self._session.say(Failure(request, error.code, str(error)))
        else:
            self._tasks.start(self._answer(request, question))

    async def _answer(self, request: Id, question: Any) -> None:
        try:
            value = None if question is None else await handlers.answer(self._caller, question)
            frame = await asyncio.to_thread(lambda: self._encode(Reply(request, _sendable(value))))
        except SyftError as error:
            frame = self._encode(Failure(request, error.code, _sendable(str(error))))
        except Exception:
            logger.exception("The console's %s failed.", type(question).__name__)
            frame = self._encode(Failure(request, StateError.code, "the node could not answer; its log says why"))
        self._session.write(frame)


def _question(tree: Tree) -> Any:
    """The code is checked first, since reading just any value could load torch into the node."""
    if tree is not None and split(tree)[0] not in handlers.CODES:
        raise ProtocolError("that is not one of the owner's questions; tensors and datasets are at the node's link")
    return detail(tree)


def _sendable(value: Any) -> Any:
    """A command line can put half of a surrogate pair in the state folder, and the wire takes only whole text."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_sendable(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    return value
