"""The node's side of one upload: its file in the state folder, and the child process that reads it."""

import asyncio
import contextlib
import os
import shutil
import sys
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from syftnode.node.approvals.threads import entered, to_the_end
from syftnode.node.state import StateFolder
from syftnode.node.uploads.orders import NewDataset, Order, Outcome, Reading
from syftnode.process.children import Ending
from syftnode.protocol import errors
from syftnode.protocol.errors import DatasetError, LimitError, OperationError, StateError
from syftnode.protocol.limits import GIB, MIB

MAX_BYTES = 8 * GIB
READING_SECONDS = 3600
_COPIES = 5  # on the disk at one time: the upload, and up to two each while it is read and as it is stored
_SPARE_BYTES = 16 * MIB
_LONGEST_SUFFIX = 16


def check_room(folder: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise LimitError(
            f"this has {size:,} bytes, and the limit for an upload is {MAX_BYTES // GIB} GiB; "
            "split it, or host it on the node's machine with `syftnode data add`"
        )
    needed, free = _COPIES * size + _SPARE_BYTES, shutil.disk_usage(folder).free
    if needed > free:
        raise LimitError(
            f"reading and storing this takes up to {-(-needed // MIB):,} MiB, and the node's disk has "
            f"{free // MIB:,} MiB free; make room there first"
        )


def _suffix(name: str) -> str:
    """All that is used of a file's name. It picks the reader."""
    suffix = PurePosixPath(name).suffix.lower()
    is_plain = suffix.isascii() and suffix[1:].isalnum() and len(suffix) <= _LONGEST_SUFFIX
    return f".upload{suffix * is_plain}"


class Upload:
    """`keep` must run for as long as it is needed. Cancelling that kills its child and deletes its files."""

    def __init__(self, state: StateFolder, name: str, size: int) -> None:
        if not size:
            raise DatasetError("the file is empty; choose another")
        check_room(state.files, size)
        self._state, self._suffix, self._size = state, _suffix(name), size
        self._accepted = self._written = 0
        self._child: asyncio.Task[Any] | None = None
        self._is_hosting = False
        self.path: asyncio.Future[Path] = asyncio.get_running_loop().create_future()

    async def keep(self) -> None:
        try:
            async with entered(self._state.adding_file(self._suffix)) as path:
                path.touch(0o600)
                self.path.set_result(path)
                try:
                    await asyncio.Event().wait()
                finally:
                    if self._child:
                        self._child.cancel()
                        await to_the_end(asyncio.wait([self._child]))
        except (StateError, OSError) as error:
            if not self.path.done():
                self.path.set_exception(error)

    async def write(self, offset: int, data: bytes) -> None:
        if offset != self._accepted or offset + len(data) > self._size:
            raise StateError("this piece does not continue the upload; upload the file again")
        self._accepted += len(data)
        await asyncio.to_thread(_write_at, self.path.result(), offset, data)
        self._written += len(data)

    async def read(self, reading: Reading, hosts: bool = False, dataset: NewDataset | None = None) -> Any:
        """It ends a preview that is still under way, whose settings the owner has since changed."""
        if self._written != self._size:
            raise StateError("the upload is not complete; wait for it, or upload the file again")
        if self._child and not self._child.done() and self._is_hosting:
            raise StateError("the upload is being hosted; wait for that")
        order = Order(os.fsencode(self._state.path.absolute()), self.path.result().name, reading, hosts, dataset)
        self._child = child = asyncio.create_task(_perform(order, self._child))
        self._is_hosting = hosts
        await asyncio.wait([child])
        if child.cancelled():
            raise StateError("reading the upload was stopped, since it was dropped or is being read again")
        return child.result()


def _write_at(path: Path, offset: int, data: bytes) -> None:
    try:
        with path.open("r+b") as file:  # This does not create the file again once it is deleted.
            file.seek(offset)
            file.write(data)
    except OSError as error:
        raise StateError(f"the node cannot store the upload ({error.strerror}); check its disk's free space") from None


async def _perform(order: Order, earlier: asyncio.Task[Any] | None) -> Any:
    if earlier and earlier.cancel():
        await to_the_end(asyncio.wait([earlier]))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "syftnode.node.uploads.child"),
        stdin=asyncio.subprocess.PIPE,  # It stays open, and the child ends when it closes.
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,  # A library's warning could quote a cell.
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )
    assert process.stdin
    assert process.stdout
    try:
        async with asyncio.timeout(READING_SECONDS):
            process.stdin.write(msgspec.json.encode(order) + b"\n")
            answer, status = await process.stdout.read(), await process.wait()
    except TimeoutError:
        raise LimitError(
            f"reading the file took over {READING_SECONDS:,} seconds, which is the limit; split it"
        ) from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await to_the_end(process.communicate())
    if status:
        raise OperationError(f"the process that read the file {Ending(status)}")
    outcome = msgspec.json.decode(answer, type=Outcome)
    if outcome.failure:
        raise errors.from_code(*outcome.failure)
    return outcome.value
