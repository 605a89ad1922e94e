"""The registry of protocols other than the node's own, and how their messages cross between node and worker.

It imports neither torch nor any dialect, so the node process can use it.
"""

import importlib
from collections.abc import Iterator
from typing import Any

from syftnode.protocol.limits import MIB

PYSYFT, PYSYFT_COURIER = "pysyft02", "pysyft02.courier"
SESSIONS = {
    PYSYFT: ("syftnode.compat.worker.session", "Session"),
    PYSYFT_COURIER: ("syftnode.compat.worker.moves", "Courier"),
}

# One WebSocket message, which has a whole tensor or dataset in it, as hex. It is just under what the node process
# holds for one user. MNIST's training set takes a fifth of it.
MESSAGE_BYTES = 240 * MIB

# A message crosses in pieces, each after one byte: MORE follows, this is the LAST, or a NOTICE, which has the first
# two bytes of a request and then the text of an error to answer it with. Old clients join fragments by copying, so
# pieces are large.
PIECE_BYTES = 8 * MIB
MORE, LAST, NOTICE = b"+", b".", b"!"


def pieces(message: bytes) -> Iterator[bytes]:
    view = memoryview(message)
    for start in range(0, len(view) or 1, PIECE_BYTES):
        end = start + PIECE_BYTES
        yield (LAST if end >= len(view) else MORE) + view[start:end]


def open_session(name: str, store: Any, emit: Any, device: Any, running: Any, restarted: bool) -> Any:
    """Like a native session, it has `receive(frame)`, `close()` and `running`, and answers through `emit(frame)`."""
    module, kind = SESSIONS[name]
    return getattr(importlib.import_module(module), kind)(store, emit, device, running, restarted)


class Joiner:
    """Puts messages together from their pieces."""

    def __init__(self) -> None:
        self._parts: list[bytes] | None = []  # None once there has been no room for one

    @property
    def is_between_messages(self) -> bool:
        return self._parts == []

    def add(self, piece: bytes) -> bytes | None:
        """The message, if this piece ends it. Only then does it raise MemoryError, so that there is one answer."""
        if piece[:1] == LAST:
            parts, self._parts = self._parts, []
            if parts is None:
                raise MemoryError
            return b"".join((*parts, memoryview(piece)[1:]))
        try:
            if self._parts is not None:
                bytes(2 * PIECE_BYTES)  # room for the next piece to arrive in
                self._parts.append(piece[1:])
        except MemoryError:
            self._parts = None
        return None
