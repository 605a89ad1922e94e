"""An array with one entry for each row, which is read a block of rows at a time and so need not fit in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

BLOCK_BYTES = 1 << 23


def block_rows(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return max(1, BLOCK_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))


def as_matrix(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))


@dataclass(frozen=True, eq=False)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[], Iterator[np.ndarray]]
    """Each call starts again from the first row. The blocks are C-contiguous, and in native byte order."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Array":
        dtype = values.dtype.newbyteorder("=")
        return cls.by_rows(values.shape, dtype, lambda rows: np.ascontiguousarray(values[rows], dtype))

    @classmethod
    def by_rows(cls, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[slice], np.ndarray]) -> "Array":
        rows, step = shape[0], block_rows(shape, dtype)
        return cls(shape, dtype, lambda: (read(slice(at, min(at + step, rows))) for at in range(0, rows, step)))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def column(self, at: int) -> "Array":
        """Of a matrix."""
        return Array(self.shape[:1], self.dtype, lambda: (block[:, at].copy() for block in self.blocks()))

    def whole(self) -> np.ndarray:
        """All of it, in memory."""
        values, start = np.empty(self.shape, self.dtype), 0
        for block in self.blocks():
            values[start : start + len(block)], start = block, start + len(block)
        return values
