"""Each user's worker process, and the pipe that one connection has to it."""

import asyncio
import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from syftnode.node.processes import Child, ForkServer
from syftnode.node.state.users import User
from syftnode.protocol import limits
from syftnode.worker import ipc

# The kernel's own buffer, each way. Holding several chunks lets node and worker each run for longer at a time.
_SOCKET_BYTES = 2 * limits.MIB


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


class Pipe:
    """One connection's frames to and from its user's worker."""

    def __init__(self, worker: Worker, slot: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.worker = worker
        self.slot = slot
        self._reader, self._writer = reader, writer
        # A client that keeps to its credit never fills this, so its pings and its Cancel are always read.
        writer.transport.set_write_buffer_limits(limits.WINDOW_BYTES + limits.FRAME_BYTES + limits.MIB)

    async def send(self, frame: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(ipc.LENGTH.pack(len(frame)) + frame)
            with contextlib.suppress(ConnectionError):  # `receive` reports it.
                await self._writer.drain()

    async def receive(self) -> bytes | None:
        """The next frame, or None once the worker is of no more use."""
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            (size,) = ipc.LENGTH.unpack(await self._reader.readexactly(ipc.LENGTH.size))
            if size <= limits.FRAME_BYTES:
                return await self._reader.readexactly(size)
        return None

    def cancel(self) -> None:
        self.worker.tell("cancel", self.slot)

    def close(self) -> None:
        self.worker.tell("end", self.slot)
        self._writer.transport.abort()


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

    async def attach(self, user: User, codec: str, restarted: bool) -> Pipe:
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=limits.CHUNK_BYTES)
            try:
                worker = await self._worker(user)
            except BaseException:
                writer.close()
                raise
            pipe = Pipe(worker, worker.free_slots.popleft(), reader, writer)
            worker.pipes += 1
            worker.tell("open", pipe.slot, codec, restarted, descriptors=(theirs.fileno(),))
        return pipe

    def detach(self, user: User, pipe: Pipe) -> None:
        """Drop the connection's objects. A worker with no connection left is ended, whatever it is running."""
        worker = pipe.worker
        pipe.close()
        worker.free_slots.append(pipe.slot)
        worker.pipes -= 1
        if not worker.pipes:
            worker.child.kill()
            if self._workers.get(user) is worker:
                del self._workers[user]

    async def _worker(self, user: User) -> Worker:
        async with self._starting:
            worker = self._workers.get(user)
            if worker is None or worker.child.ended.done():
                (control, their_control), (services, their_services) = socket.socketpair(), socket.socketpair()
                with their_control, their_services:
                    child = await self._fork_server.fork(
                        self._settings, [their_control.fileno(), their_services.fileno()]
                    )
                threading.Thread(target=self._serve, args=(user, services), daemon=True).start()
                worker = self._workers[user] = Worker(child, control)
            return worker
