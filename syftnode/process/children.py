"""The node's side of the fork server: starting its children, killing them, and learning how they ended."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from syftnode.process import ipc
from syftnode.protocol.errors import StateError

WORKER_MAIN, JOB_MAIN = "syftnode.worker.main", "syftnode.jobs.main"
# Collecting while torch loads would free nothing, and take a tenth of the time.
_FORK_SERVER = "import gc; gc.disable(); from syftnode.process.forkserver import main; main()"


class Ending(NamedTuple):
    status: int | None  # an exit status, minus a signal's number, or None if it is not known
    operators: tuple[str, ...] = ()  # what it was running

    def __str__(self) -> str:
        during = f" while running {', '.join('aten.' + name for name in self.operators)}" if self.operators else ""
        if self.status == ipc.EXIT_CANCELLED:
            return f"was stopped{during}, because you interrupted it"
        if self.status == ipc.EXIT_OUT_OF_MEMORY:
            return f"ran past its memory quota{during}"
        if self.status == -signal.SIGKILL:
            return f"was killed{during}, perhaps because the machine ran out of memory"
        if self.status is not None and self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)}){during}"
        return f"ended unexpectedly{during}"


class Child:
    def __init__(self, lifeline: socket.socket) -> None:
        self._lifeline = lifeline
        self.pid: int | None = None  # until the fork server has reported it
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Ending] = self._loop.create_future()
        self._loop.add_reader(lifeline, self._read_lifeline)

    def _read_lifeline(self) -> None:
        try:
            record = ipc.receive(self._lifeline)[0]
        except (EOFError, OSError):
            record = (None,)
        if isinstance(record, int):
            self.pid = record
            return
        self._loop.remove_reader(self._lifeline)
        self._lifeline.close()
        self.ended.set_result(Ending(*record))

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)


class ForkServer:
    def __init__(self, device: str) -> None:
        self._device = device
        self._starting = asyncio.Lock()
        self._launch()

    def _launch(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._ready = False
        # The owner's environment may hold secrets, so a worker gets only what configures Python, torch and threads.
        kept = ("PATH", "LANG", "LC_", "LD_", "DYLD_", "PYTHON", "OMP_", "MKL_", "OPENBLAS_", "KMP_", "GOMP_", "CUDA_")
        kept += ("NVIDIA_", "TORCH", "PYTORCH_", "ATEN_", "ONEDNN_", "DNNL_")  # type: ignore[assignment]
        environment = {name: value for name, value in os.environ.items() if name.startswith(kept)}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _FORK_SERVER, str(theirs.fileno()), self._device, WORKER_MAIN, JOB_MAIN],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={**environment, "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)},
                start_new_session=True,  # Ctrl-C in the owner's terminal is for the node alone.
            )

    async def ready(self) -> None:
        """Wait until torch is loaded, starting the server again if it has died."""
        async with self._starting:
            if self._ready and self._process.poll() is not None:
                self._socket.close()
                self._launch()
            if not self._ready:
                try:
                    problem, _ = await asyncio.to_thread(ipc.receive, self._socket)
                except EOFError:
                    problem = "the process that runs torch did not start; the node's standard error says why"
                self._ready = True
                if problem:
                    raise StateError(problem)

    async def fork(self, modules: Sequence[str], settings: dict[str, Any], descriptors: Sequence[int]) -> Child:
        """The child runs the first module's `main`. The others are only imported."""
        await self.ready()
        lifeline, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):  # If the server has just died, the child is seen to have ended.
            ipc.send(self._socket, (modules, settings), [theirs.fileno(), *descriptors])
        return Child(lifeline)

    def stop(self) -> None:
        """It kills its children, and waits for them, before it ends."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if not self._ready:
            self._process.kill()
        self._process.wait()
        self._socket.close()
