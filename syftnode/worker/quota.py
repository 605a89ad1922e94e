"""A process's memory: the quota that the kernel enforces, and the allocator's habits."""

import ctypes
import resource
import sys
import threading
from pathlib import Path

import torch

from syftnode.protocol.limits import MIB

_STACK_BYTES = 8 * MIB
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8


def limit_memory(quota: int, threads: int) -> None:
    """Let this process allocate `quota` bytes more. Past that an allocation fails, and the process lives on.

    The limit counts writable private memory, so a mapped dataset is free. Only Linux enforces it.
    """
    threading.stack_size(_STACK_BYTES)
    if sys.platform != "linux":
        return
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    used = int(status["VmData"].split()[0]) * 1024
    limit = used + quota + (threads + 2 * torch.get_num_threads()) * _STACK_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash must not leave anybody's data in a file.
    Path("/proc/self/oom_score_adj").write_text("800")  # If the machine runs short, this goes before the node does.


def tune_allocator() -> None:
    """Keep freed activations for the next step. By default glibc returns them, and every step faults them in again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 256 * MIB)
        mallopt(_M_TOP_PAD, 4 * MIB)
