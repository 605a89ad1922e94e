"""How a node is run."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from syftnode.protocol.limits import GIB


def _half_the_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


@dataclass(frozen=True)
class Settings:
    id: str | None = None  # None keeps the one in the state folder, or makes one up
    host: str = "127.0.0.1"
    port: int = 8765
    device: str = "cpu"
    no_auth: bool = False
    memory: int = field(default_factory=_half_the_memory)  # each user's quota, in bytes
    disk: int = 10 * GIB  # for each user's requests, results and published objects
    job_seconds: float = 3600
    lease: float = 900  # how long the objects of a vanished client are kept
    heartbeat: float = 20  # between pings, and for the answer to one
    names: tuple[str, ...] = ()  # what clients call this machine; the first goes in links
    origins: tuple[str, ...] = ()  # the web pages that may connect
    tls: bool = False  # on loopback too
    cert: Path | None = None
    key: Path | None = None
