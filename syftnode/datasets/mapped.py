"""Tensors from the files that a node lends its processes."""

import math

import torch

from syftnode.serde import blob_file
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
        flat = torch.frombuffer(own, dtype=dtype) if math.prod(shape) else torch.empty(0, dtype=dtype)
        tensors[name] = flat.view(shape)
    return tensors
