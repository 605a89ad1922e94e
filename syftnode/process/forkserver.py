"""A process that has loaded torch and seen no data. Workers are forked from it, so they start in milliseconds.

The node sends the names of some modules, settings and some sockets. The child runs the first module's `main`, and all
are imported here, once for every later child. The first socket is the child's lifeline: the child is killed when the
node closes it, and its id and later how it ended are written to it. When the node itself goes, every child is killed.
"""

import contextlib
import gc
import importlib
import mmap
import os
import selectors
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from syftnode.ops import allowlist
from syftnode.process import ipc, sandbox, syscalls
from syftnode.process.confinement import confine
from syftnode.process.devices import Device
from syftnode.process.ipc import IDLE
from syftnode.protocol import limits
from syftnode.protocol.errors import SyftError
from syftnode.serde.codecs import find_codec
from syftnode.serde.registry import load_providers


class _Child(NamedTuple):
    lifeline: socket.socket
    running: mmap.mmap  # shared with the child: the operator that each of its connections is running


class _ForkServer:
    def __init__(self, node: socket.socket) -> None:
        self._node = node
        self._children: dict[int, _Child] = {}
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._selector = selectors.PollSelector()  # it has no descriptor of its own for children to inherit
        self._selector.register(node, selectors.EVENT_READ)
        self._selector.register(self._wakeup_reader, selectors.EVENT_READ)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        try:
            while True:
                for key, _ in self._selector.select():
                    if key.fileobj is self._node:
                        (modules, settings), descriptors = ipc.receive(self._node)
                        self._fork(modules, settings, descriptors)
                    elif key.fileobj is self._wakeup_reader:
                        self._wakeup_reader.recv(4096)
                    else:
                        self._selector.unregister(key.fileobj)
                        os.kill(key.data, signal.SIGKILL)
                self._reap()
        except EOFError:
            pass
        finally:
            for pid in self._children:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def _fork(self, modules: Sequence[str], settings: dict[str, Any], descriptors: list[int]) -> None:
        main = importlib.import_module(modules[0]).main
        for name in modules[1:]:
            with contextlib.suppress(Exception):  # A child that needs it fails, and says why.
                importlib.import_module(name)
        lifeline = socket.socket(fileno=descriptors[0])
        running = mmap.mmap(-1, 2 * limits.CONNECTIONS_PER_USER)
        running.write(IDLE.to_bytes(2, sys.byteorder, signed=True) * limits.CONNECTIONS_PER_USER)
        try:
            pid = os.fork()
        except OSError:
            lifeline.close()
        else:
            if pid == 0:
                lifeline.close()
                self._become_child(main, settings, descriptors[1:], running)
            self._children[pid] = _Child(lifeline, running)
            with contextlib.suppress(OSError):
                ipc.send(lifeline, pid)
            self._selector.register(lifeline, selectors.EVENT_READ, pid)
        ipc.close_all(descriptors[1:])

    def _become_child(
        self, main: Any, settings: dict[str, Any], descriptors: list[int], running: mmap.mmap
    ) -> NoReturn:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            siblings = [part for child in self._children.values() for part in child]
            for inherited in (self._node, self._wakeup_reader, self._wakeup_writer, *siblings):
                inherited.close()
            main(settings, descriptors, confine(settings["device"], settings["memory"]), memoryview(running).cast("h"))
            status = 0
        except MemoryError:
            status = ipc.EXIT_OUT_OF_MEMORY
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _reap(self) -> None:
        while self._children:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            lifeline, running = self._children.pop(pid)
            numbers = set(memoryview(running[:]).cast("h"))
            operators = sorted(allowlist.NAMES[number] for number in numbers if 0 <= number < len(allowlist.NAMES))
            with contextlib.suppress(KeyError):
                self._selector.unregister(lifeline)
            with contextlib.suppress(OSError):
                ipc.send(lifeline, (os.waitstatus_to_exitcode(status), operators))
            lifeline.close()
            running.close()


def _device_problem(device: str) -> str | None:
    """Tried in a child, since a process that has used a GPU cannot be forked."""
    if device == "cpu":
        return None
    ours, theirs = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        try:
            Device(device).check()
            ipc.send(theirs, None)
        except SyftError as error:
            ipc.send(theirs, str(error))
        finally:
            os._exit(0)
    theirs.close()
    with ours:
        try:
            return ipc.receive(ours)[0]
        except EOFError:
            return f"torch crashed when it tried the device {device!r}"
        finally:
            os.waitpid(pid, 0)


def main() -> None:
    descriptor, device, *modules = sys.argv[1:]
    node = socket.socket(fileno=int(descriptor))
    # An optimizer imports torch's compiler, which looks for a cache folder. A worker can make none, and needs none.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.dirname(__file__)
    os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"  # A process that forks must have no other thread.
    load_providers()
    for name in modules:
        importlib.import_module(name)
    find_codec("msgpack")  # This loads third parties' codecs too, from places that a worker may not read.
    syscalls.library()  # These two are worked out once, and not in every child.
    sandbox.readable_paths()
    gc.freeze()  # so that a child's collections do not copy every page of torch's modules
    gc.enable()
    with contextlib.suppress(BrokenPipeError):
        ipc.send(node, _device_problem(device))
        _ForkServer(node).serve()
    os._exit(0)  # Nothing needs torch's slow teardown.
