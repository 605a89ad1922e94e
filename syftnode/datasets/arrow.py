"""Between numpy and Arrow, by their buffers.

pyarrow's own conversions, and any Python value that is passed to one of its kernels, import pandas wherever that is
installed. That takes longer than reading most tables.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa


def _bits(buffer: Any, array: Any) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def to_numpy(values: Any, dtype: Any, gap: Any = 0) -> np.ndarray:
    """A copy of an array, chunked or not, whose type has the layout of `dtype`. Each null becomes `gap`."""
    result, start = np.empty(len(values), dtype), 0
    for chunk in filter(len, getattr(values, "chunks", [values])):
        valid, data = chunk.buffers()[:2]
        part, start = result[start : start + len(chunk)], start + len(chunk)
        if result.dtype == bool:
            part[:] = _bits(data, chunk)
        else:
            part[:] = np.frombuffer(data, dtype, len(chunk), chunk.offset * result.itemsize)
        if chunk.null_count:
            part[~_bits(valid, chunk)] = gap
    return result


def _packed(flags: np.ndarray) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_numpy(values: np.ndarray, gaps: np.ndarray | None = None) -> Any:
    """An Arrow array with a null wherever `gaps` is true."""
    valid = _packed(~gaps) if gaps is not None and gaps.any() else None
    data = _packed(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def strings(texts: Iterable[str]) -> Any:
    """An Arrow array of text, with a null for each empty one."""
    encoded = [text.encode(errors="replace") for text in texts]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    offsets = np.concatenate([[0], lengths.cumsum()])
    buffers = [_packed(lengths > 0), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
