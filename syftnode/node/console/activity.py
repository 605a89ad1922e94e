"""What a running node is doing just now, for its owner: who is connected, the memory in use, and what was refused."""

import asyncio
import os
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

from syftnode.node.sessions.registry import Registry
from syftnode.node.sessions.workers import Workers


class Activity:
    def __init__(self, registry: Registry, workers: Workers, quota: int) -> None:
        self.refusals: Counter[int] = Counter()  # of handshakes and pages, by HTTP status
        self._registry = registry
        self._workers = workers
        self._quota = quota
        self._started = time.time()

    async def now(self) -> dict[str, Any]:
        """Times are in seconds since 1970, and memory is in bytes, or None where the system does not tell."""
        connections, pids = self._registry.sessions(), self._workers.pids()
        own, *sizes = await asyncio.to_thread(lambda: [_memory(pid) for pid in (os.getpid(), *pids.values())])
        return {
            "time": time.time(),
            "started": self._started,
            "connections": connections,
            "memory": own,
            "quota": self._quota,
            "workers": [{"user": user.name, "memory": size} for user, size in zip(pids, sizes, strict=True)],
            "refusals": {str(int(status)): count for status, count in sorted(self.refusals.items())},
        }


def _memory(pid: int) -> int | None:
    """What ending the process would free: not code, mapped datasets, or the copy of torch that workers share."""
    try:
        found = re.search(rb"Private_Dirty: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_bytes())
    except OSError:  # It has just ended, or this is not Linux.
        return None
    return int(found[1]) * 1024 if found else None
