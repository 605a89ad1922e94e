"""Reads the value in a blob file. Unlike `blob_file`, it needs torch."""

from typing import Any

from syftnode.serde import blob_file
from syftnode.serde.memory import allocate, bytes_of
from syftnode.serde.registry import Reader, Tree


class _Copied:
    def __init__(self, mapped: memoryview) -> None:
        self._mapped = mapped

    def storage(self) -> Any:
        buffer = allocate(len(self._mapped))
        bytes_of(buffer)[:] = self._mapped
        return buffer.untyped_storage()

    def view(self) -> memoryview:
        return self._mapped


class BlobFileReader(Reader):
    """Reads a blob file that anybody may have written, so its references stand for nothing here."""

    follows_pointers = False

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.tree: Tree
        self.tree, blobs = blob_file.unpack(descriptor)
        self.blobs = [_Copied(blob) for blob in blobs]


def read_value(descriptor: int) -> Any:
    """Takes over the descriptor."""
    reader = BlobFileReader(descriptor)
    return reader.value(reader.tree)
