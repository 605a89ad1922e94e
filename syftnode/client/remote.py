"""A node across a WebSocket."""

import asyncio
import atexit
import contextlib
import os
import sys
import threading
import weakref
from typing import Any, Self

from syftnode.client.base import BaseWorker
from syftnode.client.channel import Channel
from syftnode.client.dial import Authority, dial
from syftnode.client.socket import Closed, WebSocket
from syftnode.protocol.errors import NodeConnectionError, ProtocolError, SyftError
from syftnode.protocol.links import Link, is_loopback
from syftnode.serde.codecs import find_codec

# How long an exiting program waits to learn whether its last operations failed.
_EXIT_SECONDS = 10
_GOODBYE_SECONDS = 2

_OPEN: weakref.WeakSet["RemoteWorker"] = weakref.WeakSet()


def _listen(socket: WebSocket, channel: Channel, abandoned: list[bool]) -> None:
    """The connection's own thread. It also sends what is left in the outbox when the program goes quiet."""
    reason: SyftError = ProtocolError(f"node {channel.node!r} could not be understood; connect again")
    try:
        while not abandoned:
            for frame in socket.receive():
                channel.deliver(frame)
            if socket.is_quiet:
                channel.flush_if_free()
        _warn_of_failures(channel)
        socket.say_goodbye()
    except Closed as why:
        reason = NodeConnectionError(f"the connection to node {channel.node!r} has ended: {why}; connect again")
    except SyftError as error:
        reason = error
    finally:
        channel.close(reason)
        socket.close()


def _warn_of_failures(channel: Channel) -> None:
    try:
        channel.raise_trouble()
    except NodeConnectionError:
        pass
    except SyftError as error:
        print(f"syftnode: a failure was never raised: {error}", file=sys.stderr)


class RemoteWorker(BaseWorker):
    """A connection to a node. Make one with `sy.connect(link)`."""

    def __init__(
        self, link: str, *, codec: str = "msgpack", verbose: bool = False, timeout: float = 30, ca: Authority = None
    ) -> None:
        wire = find_codec(codec)
        address = Link.parse(link)
        socket, welcome = dial(address, wire, timeout, ca)
        super().__init__(welcome.node, wire, lambda frame: socket.send(frame, wire.text), welcome.window)
        if is_loopback(address.host):
            self.channel.share_cores()
        self.identity = socket.identity(welcome.identity)
        self.user = welcome.user
        self.verbose = verbose
        self._socket = socket
        abandoned: list[bool] = []
        weakref.finalize(self, abandoned.append, True).atexit = False
        self._listener = threading.Thread(
            target=_listen, args=(socket, self.channel, abandoned), name=f"syftnode-{self.id}", daemon=True
        )
        self._listener.start()
        _OPEN.add(self)

    def _disconnect(self) -> None:
        if self not in _OPEN:
            return
        _OPEN.discard(self)
        self._socket.say_goodbye()
        self._listener.join(_GOODBYE_SECONDS)
        self._socket.abort()
        self._listener.join()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        await asyncio.to_thread(self._close, kind is None)


def _disown_after_fork() -> None:
    for worker in list(_OPEN):
        worker.channel.disown()
        worker._socket.disown()
    _OPEN.clear()


os.register_at_fork(after_in_child=_disown_after_fork)


@atexit.register
def _close_at_exit() -> None:
    for worker in list(_OPEN):
        with contextlib.suppress(TimeoutError):
            worker.channel.settle(_EXIT_SECONDS)
        _warn_of_failures(worker.channel)
        worker._close(wait=False)


def connect(link: str, **options: Any) -> RemoteWorker:
    """Connect to the node that a link names. It blocks, and works inside a running event loop and from any thread.

    Options: `codec` (such as "json" or "msgpack+zstd"), `verbose`, `timeout` in seconds for the connecting, and `ca`,
    a file with a private certificate authority to trust.
    """
    return RemoteWorker(link, **options)


async def aconnect(link: str, **options: Any) -> RemoteWorker:
    """`connect`, without blocking the event loop."""
    return await asyncio.to_thread(RemoteWorker, link, **options)
