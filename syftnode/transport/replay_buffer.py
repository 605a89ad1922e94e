"""What each end of a session keeps so that it can resume on another socket. See "Resuming" in docs/protocol.md."""

from collections import deque

from syftnode.protocol import limits
from syftnode.protocol.errors import ProtocolError
from syftnode.transport.frames import Data

# This close reason tells a client that its session cannot be resumed.
STOPPING = "the node is stopping"

# An Ack is due after the first when a message has ended, and after the second in a stream of chunks.
ACK_BYTES = 16 * limits.KIB
_STREAM_ACK_BYTES = limits.WINDOW_BYTES // 4

_FRAME_COST = 128  # what keeping a frame takes beside its bytes


class ReplayBuffer:
    """Counts frames in both directions, and keeps the sent ones. One thread may `keep` while another does the rest."""

    def __init__(self) -> None:
        self.kept: deque[Data] = deque()  # sent, and not yet acknowledged
        self.sent = self.received = 0
        self.unacknowledged = 0  # the bytes received since the last Ack
        self.released = self._kept_bytes = self._released_bytes = 0

    @property
    def size(self) -> int:
        return self._kept_bytes - self._released_bytes

    def keep(self, frame: Data) -> None:
        self.kept.append(frame)
        self._kept_bytes += len(frame) + _FRAME_COST
        self.sent += 1

    def release(self, received: int) -> None:
        """Drop the frames that the other end has acknowledged, which are the first `received`."""
        if not self.released <= received <= self.sent:
            raise ProtocolError(
                f"the other end counts {received} frames, which is not from {self.released} to {self.sent}; "
                "see Resuming in docs/protocol.md"
            )
        for _ in range(received - self.released):
            self._released_bytes += len(self.kept.popleft()) + _FRAME_COST
        self.released = received

    def count(self, frame: Data) -> bool:
        """Note a frame's arrival. True if an Ack is due."""
        self.received += 1
        self.unacknowledged += len(frame) + _FRAME_COST
        return self.unacknowledged >= (ACK_BYTES if len(frame) < limits.CHUNK_BYTES else _STREAM_ACK_BYTES)

    def acknowledge(self) -> int:
        self.unacknowledged = 0
        return self.received
