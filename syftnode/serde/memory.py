"""A tensor's bytes, without copies."""

import ctypes
import mmap
import sys

import numpy as np
import torch

from syftnode.protocol.limits import MIB

if sys.byteorder != "little":
    raise ImportError("syftnode sends tensors as little-endian bytes, and does not run on big-endian machines")

_HUGE_PAGE = 2 * MIB


def address(tensor: torch.Tensor) -> int:
    """Where its first element is; 0 for a wrapper that has no memory."""
    return tensor.const_data_ptr()  # type: ignore[attr-defined]


class _Bytes:
    """Lends memory to numpy. `Tensor.numpy()` would do too, but it stops the storage from ever being resized."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "data": (address(tensor), False),
            "shape": (tensor.nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


def bytes_of(dense: torch.Tensor) -> memoryview:
    """The writable bytes of a CPU tensor whose elements fill one block of memory."""
    return np.asarray(_Bytes(dense)).data if dense.numel() else memoryview(bytearray())


def allocate(size: int) -> torch.Tensor:
    """Bytes that are about to be filled. On huge pages, filling them takes a third of the time."""
    buffer = torch.empty(size, dtype=torch.uint8, device="cpu")
    if sys.platform == "linux" and size >= 2 * _HUGE_PAGE:
        skipped = -buffer.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(buffer.data_ptr() + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)  # only advice, so a refusal does no harm
    return buffer


def is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether the elements fill one block of memory, each place once, in any order of dimensions."""
    if 0 in shape:
        return True
    expected = 1
    for stride, size in sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size != 1):
        if stride != expected:
            return False
        expected *= size
    return True


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))
