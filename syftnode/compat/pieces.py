"""How a PySyft 0.2 message crosses between the node process and the worker: in pieces, since it can be very large."""

from collections.abc import Iterator

from syftnode.protocol.limits import MIB

# One WebSocket message, which has a whole tensor or dataset in it, as hex. It is just under what the node process
# holds for one user. MNIST's training set takes a fifth of it.
MESSAGE_BYTES = 240 * MIB

# A message crosses in pieces, each after one byte: MORE follows, this is the LAST, or a NOTICE, which has the first
# two bytes of a request and then the text of an error to answer it with. PySyft clients join fragments by copying, so
# pieces are large.
PIECE_BYTES = 8 * MIB
MORE, LAST, NOTICE = b"+", b".", b"!"


def split(message: bytes) -> Iterator[bytes]:
    view = memoryview(message)
    for start in range(0, len(view) or 1, PIECE_BYTES):
        end = start + PIECE_BYTES
        yield (LAST if end >= len(view) else MORE) + view[start:end]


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
