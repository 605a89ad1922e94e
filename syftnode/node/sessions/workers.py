"""Each user's worker process, and the pipe that one connection has to it."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from syftnode.node.state.users import User
from syftnode.process import ipc
from syftnode.process.children import WORKER_MAIN, Child, ForkServer
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, StateError, SyftError
from syftnode.transport.frames import LONG

logger = logging.getLogger("syftnode.node")

# The kernel's own buffer, each way. Holding several chunks lets node and worker each run for longer at a time.
_SOCKET_BYTES = 2 * limits.MIB

# Short frames are read here, many at a time. A longer one is read into memory of its own, and never copied.
_SCRATCH_BYTES = 16 * limits.KIB


class Worker:
    def __init__(self, child: Child, control: socket.socket) -> None:
        self.child = child
        self.pipes = 0
        self.free_slots = deque(range(limits.CONNECTIONS_PER_USER))
        self._control = control
        control.setblocking(False)
        child.ended.add_done_callback(lambda _: control.close())

    def tell(self, *command: Any, descriptors: tuple[int, ...] = ()) -> None:
        try:
            ipc.send(self._control, command, descriptors)
        except OSError:
            self.child.kill()  # It has ended, or is thousands of commands behind; the event loop waits for neither.


class Pipe(asyncio.BufferedProtocol):
    """One connection's frames to and from its user's worker, each after its length."""

    worker: Worker
    slot: int

    def __init__(self, on_frame: Callable[[memoryview], None], on_congestion: Callable[[bool], None]) -> None:
        self._on_frame = on_frame
        self._on_congestion = on_congestion
        self._buffer = self._scratch = memoryview(bytearray(_SCRATCH_BYTES))
        self._filled = 0
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        # A client that keeps to its credit never fills this, so its pings and its Cancel are always read.
        transport.set_write_buffer_limits(limits.WINDOW_BYTES + limits.FRAME_BYTES + limits.MIB)

    def connection_lost(self, _: Exception | None) -> None:
        self._on_congestion(False)
        self.lost.set_result(None)

    def get_buffer(self, _: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, more: int) -> None:
        buffer, filled, start, needed = self._buffer, self._filled + more, 0, 0
        while filled - start >= ipc.LENGTH.size:
            (size,) = ipc.LENGTH.unpack_from(buffer, start)
            end = start + ipc.LENGTH.size + size
            if size > limits.FRAME_BYTES:
                self._transport.abort()
                return
            if end > filled:
                needed = size + 2 * ipc.LENGTH.size  # with the next frame's length, which saves a read
                break
            frame, start = buffer[end - size : end], end
            self._on_frame(memoryview(bytes(frame)) if buffer is self._scratch else frame)
        self._filled = filled - start
        if start or needed > len(buffer):
            self._buffer = self._scratch if needed <= _SCRATCH_BYTES else np.empty(needed, np.uint8).data
            self._buffer[: self._filled] = buffer[start:filled]

    def pause_writing(self) -> None:
        self._on_congestion(True)

    def resume_writing(self) -> None:
        self._on_congestion(False)

    def write(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            length = ipc.LENGTH.pack(len(frame))
            for piece in (length + frame,) if len(frame) < LONG else (length, frame):
                self._transport.write(piece)

    def read(self, on: bool) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading() if on else self._transport.pause_reading()

    @property
    def buffered(self) -> int:
        return len(self._buffer) + (0 if self._transport.is_closing() else self._transport.get_write_buffer_size())

    def cancel(self) -> None:
        self.worker.tell("cancel", self.slot)

    def close(self) -> None:
        self._transport.abort()


class Workers:
    def __init__(
        self, fork_server: ForkServer, settings: dict[str, Any], serve: Callable[[User, socket.socket], None]
    ) -> None:
        """`serve` answers a worker's questions, on a thread that it may keep."""
        self._fork_server = fork_server
        self._settings = settings
        self._serve = serve
        self._workers: dict[User, Worker] = {}
        self._starting = asyncio.Lock()

    async def attach(self, user: User, pipe: Pipe, codec: str, restarted: bool) -> None:
        """Connect the pipe to the user's worker, which is started if need be. Raises StateError if that fails."""
        try:
            ours, theirs = socket.socketpair()
            with theirs, contextlib.ExitStack() as on_failure:
                for end in (ours, theirs):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
                await asyncio.get_running_loop().create_unix_connection(lambda: pipe, sock=ours)
                on_failure.callback(pipe.close)
                pipe.worker = worker = await self._worker(user)
                if not worker.free_slots:
                    raise LimitError(f"{user.name} has {limits.CONNECTIONS_PER_USER} sessions, which is the limit")
                on_failure.pop_all()
                pipe.slot = worker.free_slots.popleft()
                worker.pipes += 1
                worker.tell("open", pipe.slot, codec, restarted, descriptors=(theirs.fileno(),))
        except (SyftError, OSError) as error:
            logger.error("A worker for %s could not be started: %s", user.name, error)
            node = self._settings["node"]
            raise StateError(f"node {node!r} could not start a worker; its owner's log says why") from None

    async def explain_loss(self, user: User, pipe: Pipe) -> str:
        """After the worker has closed the pipe: make sure that it has ended, and say how, for its user."""
        child = pipe.worker.child
        await asyncio.wait([child.ended], timeout=1)
        child.kill()
        ending = await asyncio.shield(child.ended)
        logger.warning("The worker of %s %s.", user.name, ending)
        return (
            f"your worker on node {self._settings['node']!r} {ending}. The objects that it held are lost, and a fresh "
            "one serves your next call; send the data again"
        )

    def detach(self, user: User, pipe: Pipe) -> None:
        """Drop the connection's objects. A worker with no connection left is ended, whatever it is running."""
        worker = pipe.worker
        worker.tell("end", pipe.slot)
        pipe.close()
        worker.free_slots.append(pipe.slot)
        worker.pipes -= 1
        if not worker.pipes:
            worker.child.kill()
            if self._workers.get(user) is worker:
                del self._workers[user]

    def pids(self) -> dict[User, int]:
        children = {user: worker.child for user, worker in self._workers.items()}
        return {user: child.pid for user, child in children.items() if child.pid and not child.ended.done()}

    async def _worker(self, user: User) -> Worker:
        async with self._starting:
            worker = self._workers.get(user)
            if worker is None or worker.child.ended.done():
                (control, their_control), (services, their_services) = socket.socketpair(), socket.socketpair()
                with their_control, their_services:
                    child = await self._fork_server.fork(
                        [WORKER_MAIN], self._settings, [their_control.fileno(), their_services.fileno()]
                    )
                threading.Thread(target=self._serve, args=(user, services), daemon=True).start()
                worker = self._workers[user] = Worker(child, control)
            return worker
