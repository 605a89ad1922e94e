"""A process's memory quota, which the kernel enforces."""

import contextlib
import resource
import sys
import threading
from pathlib import Path

import torch

from syftnode.protocol.limits import MIB

# What must stay free under the quota, so that a worker with a full store can still answer, send and delete.
RESERVE_BYTES = 48 * MIB

_STACK_BYTES = 8 * MIB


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


def volunteer_for_oom_killer() -> None:
    """If the machine runs short of memory, this process goes before the node does."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("800")
