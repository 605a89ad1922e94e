"""Hosting a file that the owner sends in pieces. An upload belongs to one connection, and ends with it."""

import asyncio
import secrets
import weakref
from typing import Any, NamedTuple

from syftnode.node.console.handlers import Caller, handler
from syftnode.node.uploads.orders import NewDataset, Reading, parsed
from syftnode.node.uploads.upload import Upload
from syftnode.protocol.errors import LimitError, ProtocolError, StateError

_UPLOADS = 4  # on one connection; a page has one


class BeginUpload(NamedTuple):
    name: str
    size: int


class ContinueUpload(NamedTuple):
    upload: str
    offset: int
    data: bytes | memoryview


class DropUpload(NamedTuple):
    upload: str


class PreviewUpload(NamedTuple):
    upload: str
    reading: str  # a Reading, as JSON


class HostUpload(NamedTuple):
    upload: str
    reading: str
    dataset: str | None = None  # a NewDataset, as JSON, unless it replaces one


_OPEN = weakref.WeakKeyDictionary[Caller, dict[str, tuple[Upload, asyncio.Task[None]]]]()
_KEEPING = set[asyncio.Task[None]]()  # Each outlives its connection, until its files are deleted.


def _find(caller: Caller, key: str) -> Upload:
    if found := _OPEN.get(caller, {}).get(key):
        return found[0]
    raise StateError("the node no longer has this upload; upload the file again")


async def _drop(caller: Caller, key: str) -> None:
    if found := _OPEN.get(caller, {}).pop(key, None):
        found[1].cancel()
        await asyncio.wait([found[1]])


@handler(for_stewards=False)
async def begin(caller: Caller, asked: BeginUpload) -> str:
    uploads = _OPEN.setdefault(caller, {})
    if len(uploads) >= _UPLOADS:
        raise LimitError(f"{_UPLOADS} uploads are open on this connection, which is the limit; host or drop one")
    key, upload = secrets.token_hex(8), Upload(caller.state, asked.name, asked.size)
    keeping = asyncio.create_task(upload.keep())
    uploads[key] = upload, keeping
    _KEEPING.add(keeping)
    keeping.add_done_callback(_KEEPING.discard)
    keeping.add_done_callback(lambda _: uploads.pop(key, None))
    caller.cleanup.callback(keeping.cancel)
    await asyncio.shield(upload.path)
    return key


@handler(for_stewards=False)
async def write(caller: Caller, asked: ContinueUpload) -> None:
    await _find(caller, asked.upload).write(asked.offset, bytes(asked.data))


@handler(for_stewards=False)
async def drop(caller: Caller, asked: DropUpload) -> None:
    await _drop(caller, asked.upload)


@handler(for_stewards=False)
async def preview(caller: Caller, asked: PreviewUpload) -> dict[str, Any]:
    return await _find(caller, asked.upload).read(parsed(asked.reading, Reading))


@handler(for_stewards=False)
async def host(caller: Caller, asked: HostUpload) -> list[str]:
    reading = parsed(asked.reading, Reading)
    dataset = None if asked.dataset is None else parsed(asked.dataset, NewDataset)
    if (dataset is None) == (reading.replaces is None):
        raise ProtocolError("an upload is either a new dataset or the next version of one; say which")
    sentences = await _find(caller, asked.upload).read(reading, hosts=True, dataset=dataset)
    await _drop(caller, asked.upload)
    return sentences
