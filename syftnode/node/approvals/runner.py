"""Job processes: one reviews each request as it is filed, and one runs it once it is approved."""

import asyncio
import contextlib
import logging
import os
import socket
import sqlite3
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import IO, Any

from syftnode.node.state import StateFolder, requests, restored
from syftnode.node.state.users import User
from syftnode.process import ipc
from syftnode.process.children import Child, ForkServer
from syftnode.protocol import errors
from syftnode.protocol.errors import LimitError, OperationError, RequestDeniedError, StateError, SyftError
from syftnode.serde import blob_file

logger = logging.getLogger("syftnode.node")

# Approved jobs at one time: a short one need not wait for a long one, and together they fit two quotas.
_AT_ONCE = 2

# A user's requests are reviewed one at a time, even those of a worker that has ended.
_REVIEW_WAIT_SECONDS = 30

# Waits until a request may run. Its block then has a slot, and the descriptors of the job's links to other nodes.
Turn = Callable[[requests.Job], contextlib.AbstractAsyncContextManager[Sequence[int]]]


class Jobs:
    def __init__(self, state: StateFolder, fork_server: ForkServer, settings: dict[str, Any], seconds: float) -> None:
        """`settings` has the node's name, its device, and the memory for a job."""
        self._state = state
        self._fork_server = fork_server
        self._settings = settings
        self.seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._reviewing: dict[User, threading.Lock] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self.slots = asyncio.Semaphore(_AT_ONCE)

    async def start(self, settings: dict[str, Any], descriptors: Sequence[int]) -> tuple[Child, socket.socket]:
        """A job process, and the socket on which it answers. `settings` names its task."""
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(ours.close)
            child = await self._fork_server.fork({**self._settings, **settings}, [theirs.fileno(), *descriptors])
            on_failure.pop_all()
        return child, ours

    async def process(self, settings: dict[str, Any], descriptors: Sequence[int]) -> Any:
        """The answer of a job process that has one thing to do."""
        child, sock = await self.start(settings, descriptors)
        with sock:
            try:
                return await answer_from(child, sock, self.seconds)
            finally:
                child.kill()

    def _private(self) -> dict[str, Any]:
        hosted = restored.served(self._state).values()
        return {each.name: {**each.about, "version": each.file} for each in hosted if not each.public}

    def review(self, user: User, program: Path, **kind: Any) -> dict[str, Any]:
        """What the owner will be shown of a program. Call it from any thread but the event loop's."""
        turn = self._reviewing.setdefault(user, threading.Lock())
        if not turn.acquire(timeout=_REVIEW_WAIT_SECONDS):
            raise LimitError("the node is still checking another request of yours; file this one again later")
        with contextlib.ExitStack() as stack, program.open("rb") as file, open(os.devnull, "wb") as nothing:
            stack.callback(turn.release)
            settings = {"task": "review", "datasets": self._private(), **kind}
            reviewing = self.process(settings, [nothing.fileno(), file.fileno()])
            return asyncio.run_coroutine_threadsafe(reviewing, self._loop).result()

    @contextlib.asynccontextmanager
    async def files_of(self, request: requests.Job) -> AsyncIterator[tuple[dict[str, Any], list[int]]]:
        """What is known of the request's datasets, and descriptors of its program and then of those."""
        if request.program_file is None:
            raise StateError(f"request {request.id} is {request.status}, and its program is gone")
        await asyncio.to_thread(restored.refuse_waiting, self._state, request.review["datasets"])
        with contextlib.ExitStack() as stack:

            def opened(file: str) -> IO[bytes]:
                return stack.enter_context((self._state.files / file).open("rb"))

            program = opened(request.program_file)
            if await asyncio.to_thread(requests.digest_of, program) != request.digest:
                raise StateError(
                    f"the program of request {request.id} was changed after it was filed, so it is not run"
                )
            private = await asyncio.to_thread(self._private)
            readings = request.review["datasets"].items()
            about = {
                name: private[name] for name, was in readings if private.get(name, {}).get("version") == was["version"]
            }
            yield about, [file.fileno() for file in (program, *(opened(each["version"]) for each in about.values()))]

    async def perform(self, task: str, request: requests.Job, output: IO[bytes], links: Sequence[int] = ()) -> None:
        """Have a job process "run", "preview" or "print" the request's program, and write to `output`."""
        async with self.files_of(request) as (about, files):
            settings = {"task": task, "is_job": request.is_job, "datasets": about}
            if joint := request.review.get("joint"):
                settings["member"] = joint["members"][joint["seat"]]
            await self.process(settings, [output.fileno(), *files, *links])

    async def start_approved(self, joint_turn: Turn) -> None:
        """Also stops the jobs that the owner has denied since, and restarts those that a crash cut short."""
        waiting = await asyncio.to_thread(requests.to_run, self._state)
        for request_id, task in list(self._running.items()):
            if task.done():
                del self._running[request_id]
            elif request_id not in waiting:
                task.cancel()
        for request_id in waiting:
            if request_id not in self._running:
                self._running[request_id] = asyncio.create_task(self._run(request_id, joint_turn))

    async def stop(self) -> None:
        """What is running now runs again at the next start."""
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    @contextlib.asynccontextmanager
    async def _own_turn(self, _: requests.Job) -> AsyncIterator[Sequence[int]]:
        async with self.slots:
            yield ()

    async def _run(self, request_id: str, joint_turn: Turn) -> None:
        try:
            try:
                request = await asyncio.to_thread(requests.get, self._state, request_id)
                async with (joint_turn if request.is_joint else self._own_turn)(request) as links:
                    await self._produce(await asyncio.to_thread(requests.begin, self._state, request_id), links)
            except SyftError as error:
                if isinstance(error.__cause__, OSError | sqlite3.Error):
                    raise
                await asyncio.to_thread(requests.fail, self._state, request_id, str(error))
                logger.warning("Request %s failed. See why with `syftnode requests show %s`.", request_id, request_id)
        except RequestDeniedError:  # It is no longer wanted.
            pass
        except (SyftError, OSError) as error:  # The disk is full, or worse. The approval stands.
            logger.error("Request %s will be tried again: %s", request_id, error)
            await asyncio.sleep(10)

    async def _produce(self, request: requests.Job, links: Sequence[int]) -> None:
        sizes = {str(output["id"]): output["bytes"] for output in request.review["outputs"]}
        header = blob_file.header(sizes)
        with self._state.adding_file(".safetensors") as path:
            with self._state.writing(path) as draft, draft.open("wb") as result:
                # The job writes to a pipe, so that it can put nothing in the file but the bytes that were approved.
                result.write(header)
                reading, writing = os.pipe()
                copying = asyncio.create_task(asyncio.to_thread(_copy, reading, result, sum(sizes.values())))
                try:
                    with os.fdopen(writing, "wb") as output:
                        await self.perform("run", request, output, links)
                finally:
                    exact = await _to_the_end(copying)
                if not exact:
                    raise OperationError("the job's result is not of the size that was approved")
            await _to_the_end(asyncio.to_thread(requests.finish, self._state, request.id, path))


async def _to_the_end(work: Awaitable[Any]) -> Any:
    """For work on a thread, which a cancellation cannot stop: its files must stay until it has ended."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.exception()
        raise


def _copy(descriptor: int, target: IO[bytes], size: int) -> bool:
    """Whether the pipe held exactly that many bytes."""
    with os.fdopen(descriptor, "rb") as source:
        while size and (piece := source.read(min(size, 2**20))):
            target.write(piece)
            size -= len(piece)
        target.flush()
        os.fsync(target.fileno())
        return not size and not source.read(1)


async def answer_from(child: Child, sock: socket.socket, seconds: float, asides: Sequence[str] = ()) -> Any:
    """A job process's next record: an error's code and text, which is raised, or None or an aside, and a value."""
    try:
        async with asyncio.timeout(seconds):
            await readable(sock)
        sock.settimeout(5)
        (failure, answer), received = await asyncio.to_thread(ipc.receive, sock)
    except TimeoutError:
        raise LimitError(f"the job ran past its limit of {seconds:g} seconds (--job-seconds)") from None
    except EOFError:
        child.kill()
        raise OperationError(f"the job's process {await asyncio.shield(child.ended)}") from None
    ipc.close_all(received)
    if failure and failure not in asides:
        raise errors.from_code(failure, answer)
    return answer


async def readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor := sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
