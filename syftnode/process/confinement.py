"""What every child of the fork server does to itself before it is a worker or a job process."""

import gc
import os
import sys
import warnings

import torch

from syftnode.process import allocator, quota, sandbox
from syftnode.process.devices import Device

_SPARE_THREADS = 8  # Stacks for more connections than this come out of the user's quota.


def _silence_warnings() -> None:
    """They would put users' text on the owner's terminal, or fill the log. Kernels write theirs to descriptor 2."""
    warnings.simplefilter("ignore")
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)  # for this process's own tracebacks
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)


def confine(device_name: str, memory: int) -> Device:
    _silence_warnings()
    torch.seed()
    gc.set_threshold(20_000)  # Each frame makes hundreds of tuples, and none of them is in a cycle.
    allocator.keep_freed_memory(memory)
    quota.volunteer_for_oom_killer()
    device = Device(device_name)
    sandbox.enter(with_gpu=not device.is_cpu)
    device.prepare(memory)
    quota.limit_memory(memory + quota.RESERVE_BYTES, _SPARE_THREADS)
    return device
