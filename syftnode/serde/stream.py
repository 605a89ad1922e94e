"""Long data travels ahead of its message, in chunks, straight into the memory that will hold it."""

from collections.abc import Iterator
from typing import Any

import torch

from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError, QuotaError
from syftnode.serde import fields
from syftnode.serde.codecs import Codec
from syftnode.serde.memory import allocate, bytes_of
from syftnode.serde.registry import Blob, Tree

_CHUNK = int(Code.CHUNK)


def chunk_frames(codec: Codec, blobs: list[memoryview]) -> Iterator[bytes]:
    for number, blob in enumerate(blobs):
        for offset in range(0, len(blob), limits.CHUNK_BYTES):
            piece = blob[offset : offset + limits.CHUNK_BYTES]
            yield codec.encode((_CHUNK, (number, len(blob), offset, piece)))


class _IncomingBlob:
    def __init__(self, size: int) -> None:
        self.size = size
        self.filled = 0
        self._buffer: torch.Tensor | None
        try:
            self._buffer = allocate(size)
        except (RuntimeError, MemoryError):
            self._buffer = None  # The chunks are dropped, and the message that needs them fails.
        else:
            self._view = bytes_of(self._buffer)

    def add(self, data: bytes | memoryview) -> None:
        if self._buffer is not None:
            self._view[self.filled : self.filled + len(data)] = data
        self.filled += len(data)

    def _complete(self) -> torch.Tensor:
        if self._buffer is None:
            raise QuotaError(f"there is no room for {self.size:,} more bytes; delete pointers that you no longer need")
        if self.filled != self.size:
            raise ProtocolError(f"a message came after only {self.filled:,} of its blob's {self.size:,} bytes")
        return self._buffer

    def storage(self) -> Any:
        return self._complete().untyped_storage()

    def view(self) -> memoryview:
        self._complete()
        return self._view


class Assembler:
    """Gathers the chunks that belong to the next message."""

    def __init__(self) -> None:
        self._blobs: list[_IncomingBlob] = []

    def add(self, chunk: Tree) -> None:
        if len(chunk) != 4:
            raise ProtocolError("a Chunk has four fields; see docs/protocol.md")
        number, size, offset = map(fields.count, chunk[:3])
        data = chunk[3] if type(chunk[3]) is memoryview else fields.exactly(bytes, chunk[3])
        if offset == 0:
            if number == 0:
                self._blobs = []  # The sender may have given up on the message before.
            self._blobs.append(_IncomingBlob(size))
        last = self._blobs[-1] if self._blobs else None
        if last is None or (number, size, offset) != (len(self._blobs) - 1, last.size, last.filled):
            raise ProtocolError("chunks must come in order, with no gap")
        if offset + len(data) > size:
            raise ProtocolError("a chunk runs past the end of its blob")
        last.add(data)

    def take(self) -> list[Blob | None]:
        blobs, self._blobs = self._blobs, []
        return list(blobs)
