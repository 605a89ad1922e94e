"""Tensors from the files that a node lends its processes."""

import math
from typing import Any

import torch

from syftnode.serde import blob_file
from syftnode.serde.memory import allocate, bytes_of
from syftnode.serde.registry import Reader, Tree
from syftnode.serde.tensors import DTYPES

_DTYPES = {stored: DTYPES[name] for name, stored in blob_file.DTYPES.items()}


def map_dataset(descriptor: int) -> dict[str, torch.Tensor]:
    """Every process shares the same pages, and none can write to them. Takes over the descriptor."""
    data, entries = blob_file.map_file(descriptor)
    tensors = {}
    for name in entries.keys() & {"data", "targets"}:
        entry = entries[name]
        dtype, shape = _DTYPES[entry["dtype"]], entry["shape"]
        own = data[slice(*entry["data_offsets"])]
        tensors[name] = (torch.frombuffer(own, dtype=dtype) if math.prod(shape) else torch.empty(0, dtype=dtype)).view(
            shape
        )
    return tensors


class _Copied:
    def __init__(self, mapped: memoryview) -> None:
        self._mapped = mapped

    def storage(self) -> Any:
        buffer = allocate(len(self._mapped))
        bytes_of(buffer)[:] = self._mapped
        return buffer.untyped_storage()

    def view(self) -> memoryview:
        return self._mapped


class ParcelReader(Reader):
    """Reads a parcel that anybody may have written, so its references stand for nothing here."""

    follows_pointers = False

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.tree: Tree
        self.tree, blobs = blob_file.unpack(descriptor)
        self.blobs = [_Copied(blob) for blob in blobs]
