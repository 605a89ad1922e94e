"""Tells a running node at once that its state folder has changed, whichever process changed it.

The message is an empty datagram to a socket in Linux's abstract namespace, so it leaves nothing in the folder. Where
it cannot arrive, as on another system or from another container, the node notices at its next periodic look.
"""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

# Without a datagram, a change is noticed within this time.
_LOOK_SECONDS = 0.2


def _address(folder: Path) -> str:
    found = folder.stat()
    return f"\0syftnode-{found.st_dev}-{found.st_ino}"


def announce(folder: Path) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(b"", socket.MSG_DONTWAIT, _address(folder))


class Changes:
    """For the node's event loop."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def next(self) -> asyncio.Event:
        """Set at the next change, or the next periodic look. Take it before reading the state, to miss none."""
        return self._next

    def wake(self) -> None:
        waking, self._next = self._next, asyncio.Event()
        waking.set()

    @contextlib.contextmanager
    def listening(self, folder: Path) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def hear() -> None:
            with contextlib.suppress(OSError):
                sock.recv(1)
            self.wake()

        async def look() -> None:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                self.wake()

        looking = asyncio.create_task(look())
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            if sys.platform == "linux":
                with contextlib.suppress(OSError):
                    sock.bind(_address(folder))
            loop.add_reader(sock.fileno(), hear)
            try:
                yield
            finally:
                looking.cancel()
                loop.remove_reader(sock.fileno())
