"""The C allocator's habits, where they cost time or memory. It does not import torch."""

import ctypes

from syftnode.protocol.limits import MIB

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_PERTURB, _M_ARENA_MAX = -1, -2, -3, -6, -8


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back at once, so each frame and activation faults its pages in anew."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 256 * MIB)
        mallopt(_M_TOP_PAD, 4 * MIB)


def clear_new_memory() -> None:
    """From now on, have the allocator fill each block with zeros as it hands it out."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_PERTURB, 0xFF)  # New blocks get this byte's complement.


def return_freed_memory() -> None:
    """glibc keeps a pool for each thread, so what one connection's thread received would stay resident once freed."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(0)
