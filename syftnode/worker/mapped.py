"""Maps a safetensors file from a descriptor. Every process shares the same pages, and none can write to them.

The safetensors library opens files by name, which a worker is not allowed to do.
"""

import json
import math
import mmap
import os

import torch

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


def map_tensors(descriptor: int) -> dict[str, torch.Tensor]:
    """Takes over the descriptor."""
    try:
        memory = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    finally:
        os.close(descriptor)
    start = 8 + int.from_bytes(memory[:8], "little")
    tensors = {}
    for name, entry in json.loads(memory[8:start]).items():
        if name != "__metadata__":
            dtype, shape = _DTYPES[entry["dtype"]], entry["shape"]
            count, offset = math.prod(shape), start + entry["data_offsets"][0]
            flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=offset) if count else torch.empty(0)
            tensors[name] = flat.to(dtype).view(shape)
    return tensors
