"""What a running node is doing just now, for its owner: who is connected, the memory in use, and what was refused."""

import asyncio
import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

from syftnode.node.sessions import Sessions
from syftnode.node.workers import Workers


class Activity:
    def __init__(self, sessions: Sessions, workers: Workers, quota: int) -> None:
        self.refusals: Counter[int] = Counter()  # of handshakes and pages, by HTTP status
        self._sessions = sessions
        self._workers = workers
        self._quota = quota
        self._started = time.time()

    async def now(self) -> dict[str, Any]:
        """Times are in seconds since 1970, and memory is in bytes, or None where the system does not tell."""
        connections = [{**each._asdict(), "user": each.user.name} for each in self._sessions.listed()]
        pids = self._workers.pids()
        own, added = await asyncio.to_thread(lambda: (_memory(os.getpid()), [_added(pid) for pid in pids.values()]))
        return {
            "time": time.time(),
            "started": self._started,
            "connections": connections,
            "memory": own,
            "quota": self._quota,
            "workers": [{"user": user.name, "memory": size} for user, size in zip(pids, added, strict=True)],
            "refusals": {str(int(status)): count for status, count in sorted(self.refusals.items())},
        }


def _status(pid: int, field: str) -> int | None:
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:  # It has just ended, or this is not Linux.
        return None
    return next((int(line.split()[1]) for line in lines if line.startswith(field.encode() + b":")), None)


def _memory(pid: int) -> int | None:
    """Resident, and backed by no file: neither code nor mapped datasets count."""
    kibibytes = _status(pid, "RssAnon")
    return None if kibibytes is None else kibibytes * 1024


def _added(pid: int) -> int | None:
    """What a worker holds beyond the copy of torch that it shares with the fork server."""
    whole, parent = _memory(pid), _status(pid, "PPid")
    inherited = _memory(parent) if parent else None
    return None if whole is None or inherited is None else max(whole - inherited, 0)
