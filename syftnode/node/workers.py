"""Each user's worker process, and the pipe that one connection has to it."""

import asyncio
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


class Pipe(asyncio.Protocol):
    """One connection's frames to and from its user's worker, each after its length."""

    worker: Worker
    slot: int

    def __init__(self, on_frame: Callable[[memoryview], None], on_congestion: Callable[[bool], None]) -> None:
        self._on_frame = on_frame
        self._on_congestion = on_congestion
        self._partial = bytearray()
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        # A client that keeps to its credit never fills this, so its pings and its Cancel are always read.
        transport.set_write_buffer_limits(limits.WINDOW_BYTES + limits.FRAME_BYTES + limits.MIB)

    def connection_lost(self, _: Exception | None) -> None:
        self._on_congestion(False)
        self.lost.set_result(None)

    def data_received(self, data: bytes) -> None:
        if self._partial:
            self._partial += data
        view, start = memoryview(self._partial or data), 0
        while len(view) - start >= ipc.LENGTH.size:
            (size,) = ipc.LENGTH.unpack_from(view, start)
            end = start + ipc.LENGTH.size + size
            if size > limits.FRAME_BYTES:
                self._transport.abort()
            if end > len(view):
                break
            self._on_frame(view[end - size : end])
            start = end
        if start or not self._partial:
            self._partial = bytearray(view[start:])

    def pause_writing(self) -> None:
        self._on_congestion(True)

    def resume_writing(self) -> None:
        self._on_congestion(False)

    def write(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.writelines((ipc.LENGTH.pack(len(frame)), frame))

    def read(self, on: bool) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading() if on else self._transport.pause_reading()

    @property
    def buffered(self) -> int:
        return len(self._partial) + (0 if self._transport.is_closing() else self._transport.get_write_buffer_size())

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
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            await asyncio.get_running_loop().create_unix_connection(lambda: pipe, sock=ours)
            try:
                pipe.worker = worker = await self._worker(user)
            except BaseException:
                pipe.close()
                raise
            pipe.slot = worker.free_slots.popleft()
            worker.pipes += 1
            worker.tell("open", pipe.slot, codec, restarted, descriptors=(theirs.fileno(),))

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
