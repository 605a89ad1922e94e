"""The job processes that train on private data. The node counts every round before its process sees it."""

import asyncio
import contextlib
import logging
import os
import socket
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import IO, Any

from syftnode.node.approvals.runner import Jobs, answer_from, readable
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder, budgets, curves, training
from syftnode.node.state.datasets import Hosted
from syftnode.node.state.requests import Job
from syftnode.node.state.users import User
from syftnode.privacy.accounting import Cost
from syftnode.process import ipc
from syftnode.process.children import Child
from syftnode.protocol.errors import (
    LimitError,
    OperationError,
    RequestFailedError,
    StateError,
    SyftError,
    TrainingError,
)

logger = logging.getLogger("syftnode.node")

_COUNTED = ("round", "evaluate")  # Every other step only hands over what one of these computed.
_LAST = ("collect", "reveal", "evaluate")
_MID_ROUND_SECONDS = 7 * 86_400
_IDLE_SECONDS = 900  # A site holds nothing between rounds, so its process can go and come back.
_AT_ONCE_PER_USER = 4  # Further steps and queries wait their turn, and pay only when it comes.
_WAITING_PER_USER = 64
# A process that holds an update takes no turn, since its coordinator may be waiting for a turn at another site.
_MID_ROUND_PER_USER = 16

# The node's key also proves it to its peers, so a job may have only the statements of a secure sum signed.
_SIGNABLE = b"syftnode secure sum 1\0"

Answer = tuple[Any, list[int]]


class _Process:
    def __init__(self, user: User) -> None:
        self.user = user
        self.lock = asyncio.Lock()
        self.used = time.monotonic()
        self.mid_round = False  # It holds an update, while the coordinator waits for slower sites.
        self.running: tuple[Child, socket.socket] | None = None

    @property
    def is_idle(self) -> bool:
        allowed = _MID_ROUND_SECONDS if self.mid_round else _IDLE_SECONDS
        return not self.lock.locked() and time.monotonic() - self.used > allowed

    def stop(self) -> None:
        if self.running:
            self.running[0].kill()
            if not self.lock.locked():
                self.running[1].close()
        self.running = None


class Trainers:
    def __init__(self, state: StateFolder, jobs: Jobs, signer: Signer) -> None:
        self._state = state
        self._jobs = jobs
        self._signer = signer
        self._loop = asyncio.get_running_loop()
        self._processes: dict[str, _Process] = {}
        self._busy = Counter[User]()
        self._turns = defaultdict[User, asyncio.Semaphore](lambda: asyncio.Semaphore(_AT_ONCE_PER_USER))
        self._coordinators: dict[str, object] = {}

    def start(self) -> None:
        self._give_back(None)  # No coordinator is connected yet.

    def _give_back(self, job_id: str | None) -> None:
        try:
            budgets.release(self._state, job_id)
        except StateError as error:
            logger.error("Reserved budget was not given back: %s", error)

    # These are called from a worker's services thread.

    def hold(self, job_id: str, coordinator: object) -> None:
        """The job's process and its reserved budget are kept for this worker."""
        self._coordinators[job_id] = coordinator

    def release(self, job_id: str) -> None:
        self._coordinators.pop(job_id, None)
        self._give_back(job_id)
        with contextlib.suppress(RuntimeError):  # The node is stopping.
            self._loop.call_soon_threadsafe(self._stop, job_id)

    def release_all(self, coordinator: object) -> None:
        for job_id, holder in list(self._coordinators.items()):
            if holder is coordinator:
                self.release(job_id)

    def step(self, user: User, job_id: str, step: str, given: IO[bytes], digest: str) -> int:
        """Takes over `given`. Returns a socket on which the answer will come."""
        return self._later(user, lambda: self._step(user, job_id, step, given, digest), given)

    def query(self, user: User, dataset: Hosted, cost: Cost, query: Any) -> int:
        return self._later(user, lambda: self._query(user, dataset, cost, query), contextlib.nullcontext())

    def _later(self, user: User, work: Callable[[], Awaitable[Answer]], holding: Any) -> int:
        ours, theirs = socket.socketpair()

        async def answer() -> None:
            self._busy[user] += 1
            try:
                if self._busy[user] > _WAITING_PER_USER:
                    raise LimitError(f"you may have {_WAITING_PER_USER} rounds or queries waiting; wait for one")
                async with self._turns[user]:
                    value, descriptors = await work()
                outcome = None, value
            except SyftError as error:
                outcome, descriptors = (error.code, str(error)), []  # type: ignore[assignment]
            except OSError as error:
                outcome, descriptors = (StateError.code, f"the node cannot use its disk ({error.strerror})"), []  # type: ignore[assignment]
            finally:
                self._busy[user] -= 1
            with contextlib.suppress(OSError):
                ours.setblocking(False)
                ipc.send(ours, outcome, descriptors)
            ipc.close_all(descriptors)

        async def until_hung_up() -> None:
            with ours, holding:
                answering, hung_up = asyncio.create_task(answer()), asyncio.create_task(readable(ours))
                await asyncio.wait((answering, hung_up), return_when=asyncio.FIRST_COMPLETED)
                for task in (answering, hung_up):
                    task.cancel()
                for outcome in await asyncio.gather(answering, hung_up, return_exceptions=True):
                    if isinstance(outcome, Exception):
                        logger.error("A step for %s failed.", user.name, exc_info=outcome)

        asyncio.run_coroutine_threadsafe(until_hung_up(), self._loop)
        return theirs.detach()

    async def _query(self, user: User, dataset: Hosted, cost: Cost, query: Any) -> Answer:
        await asyncio.to_thread(budgets.charge_query, self._state, user, dataset, cost)
        with (self._state.files / dataset.file).open("rb") as file:
            settings = {"task": "query", "query": query, "charged": cost.epsilon}
            return await self._jobs.process(settings, [file.fileno()]), []

    async def _step(self, user: User, job_id: str, step: str, given: IO[bytes], digest: str) -> Answer:
        request = await asyncio.to_thread(training.get, self._state, user, job_id)
        training.check_active(request)
        process = self._processes.setdefault(job_id, _Process(user))
        async with process.lock:
            running = await self._ready(process, request, step)
            with tempfile.TemporaryFile(dir=self._state.files) as output:
                if step in _COUNTED:
                    await asyncio.to_thread(training.begin_round, self._state, user, job_id, digest)
                try:
                    began = time.monotonic()
                    measures = await self._converse(*running, step, [given.fileno(), output.fileno()])
                except BaseException as error:
                    process.stop()
                    running[1].close()
                    if not isinstance(error, SyftError):
                        raise
                    training.check_active(await asyncio.to_thread(training.get, self._state, user, job_id))
                    if self._processes.get(job_id) is not process:  # The node ended it, so no row is to blame.
                        raise TrainingError(f"job {job_id} was closed during this step, by another call") from None
                    await asyncio.to_thread(
                        training.fail_round, self._state, job_id, str(error), not isinstance(error, TrainingError)
                    )
                    raise RequestFailedError(
                        f"the step {step[:20]!r} of job {job_id} failed. The cause could reveal private values, so "
                        "only the owner sees it; rehearse on the dataset's .mock, or ask them"
                    ) from None
                if step in _COUNTED and measures:
                    await self._keep(job_id, time.monotonic() - began, measures)
                process.used, process.mid_round = time.monotonic(), step not in _LAST
                training.check_active(await asyncio.to_thread(training.get, self._state, user, job_id))
                return None, [os.dup(output.fileno())]

    async def _ready(self, process: _Process, request: Job, step: str) -> tuple[Child, socket.socket]:
        """A process that has just answered, so that no round is counted for one that ended while it was idle."""
        if process.running and await self._is_there(process):
            return process.running
        if step not in _COUNTED:
            raise TrainingError("this site has no round under way, or its process has ended since; start one")
        self._make_room(process)
        process.running = await self._start(request, process.user)
        if not await self._is_there(process) or not process.running:
            raise RequestFailedError(
                f"the process for job {request.id} did not start, and no round was counted; try again"
            )
        return process.running

    async def _is_there(self, process: _Process) -> bool:
        assert process.running is not None
        child, sock = process.running
        try:
            await self._converse(child, sock, "", [])
        except BaseException as error:
            process.stop()
            sock.close()
            process.mid_round = False
            if not isinstance(error, SyftError | OSError):
                raise
            logger.warning("A job's process ended before its step: %s", error)
            return False
        return True

    def _make_room(self, process: _Process) -> None:
        others = {
            name: each for name, each in self._processes.items() if each.user == process.user and each is not process
        }
        if sum(each.mid_round or each.lock.locked() for each in others.values()) >= _MID_ROUND_PER_USER:
            raise LimitError(f"you may have {_MID_ROUND_PER_USER} rounds under way at once; wait for one to end")
        idle = [name for name, each in others.items() if not (each.mid_round or each.lock.locked())]
        idle.sort(key=lambda name: others[name].used)
        for name in idle[: max(0, len(others) + 1 - _AT_ONCE_PER_USER)]:
            self._stop(name)

    async def _start(self, request: Job, user: User) -> tuple[Child, socket.socket]:
        (version,) = (reading["version"] for reading in request.review["datasets"].values())
        sealing = self._signer.derive(f"sealing {user.number} {version}")
        dataset = await asyncio.to_thread(training.dataset_of, self._state, request.review)
        async with self._jobs.files_of(request) as (about, files):
            settings = {"task": "train", "datasets": about, "signer": self._signer.public, "sealing": sealing}
            dp = request.review["job"]["dp"]
            settings |= {"rare_labels": dataset.rare_labels, "noise": dp and dp["noise"]}
            return await self._jobs.start(settings, files)

    async def _converse(self, child: Child, sock: socket.socket, step: str, descriptors: list[int]) -> Any:
        """Signs what the process asks to have signed. Returns what it measured for the owner, if anything."""
        measures = None
        with contextlib.suppress(OSError):  # If it has ended, the wait for its answer says how.
            ipc.send(sock, step, descriptors)
        while (aside := await answer_from(child, sock, self._jobs.seconds, asides=("sign", "measures"))) is not None:
            if type(aside) is dict:
                measures = aside
            elif type(aside) is bytes and aside.startswith(_SIGNABLE):
                with contextlib.suppress(OSError):
                    ipc.send(sock, self._signer.sign(aside))
            else:
                raise OperationError("the job's process asked the node to sign what is no part of a secure sum")
        return measures

    async def _keep(self, job_id: str, seconds: float, measures: dict[str, Any]) -> None:
        try:
            await asyncio.to_thread(curves.record, self._state, job_id, seconds, measures)
        except StateError as error:  # The round stands, and its requester must not learn how the measures fared.
            logger.error("A round of job %s is missing from its curve: %s", job_id, error)

    def _stop(self, job_id: str) -> None:
        if process := self._processes.pop(job_id, None):
            process.stop()

    async def stop_unwanted(self) -> None:
        """Those that their owner has stopped, and those that have long been idle."""
        if self._processes:
            known = list(self._processes)
            active = await asyncio.to_thread(training.active, self._state)
            for job_id in known:
                process = self._processes.get(job_id)
                if process and (job_id not in active or process.is_idle):
                    self._stop(job_id)
