"""WebSocket framing for whole messages, which is nearly all traffic. The library is left the rest.

It would copy each frame twice more, and it parses all that it is given at once, however many frames that is.
"""

import secrets
import struct

from websockets.frames import Frame, Opcode, apply_mask  # type: ignore[attr-defined]

from syftnode.protocol.job_calls import is_job_frame

Data = bytes | bytearray | memoryview

# From this length a frame is worth a system call of its own, rather than a copy behind its header.
LONG = 2**16

_FINAL, _RESERVED, _CONTROL, _MASKED = 0x80, 0x70, 0x08, 0x80
_TEXT, _BINARY = 0x81, 0x82
_SHORT, _MEDIUM, _LARGE = struct.Struct("!BB"), struct.Struct("!BBH"), struct.Struct("!BBQ")


def framed(message: Data, text: bool, masked: bool) -> tuple[Data, ...]:
    """What to write for one message. A job frame is binary, whatever the session's codec."""
    size, first, flag = len(message), _TEXT if text and not is_job_frame(message) else _BINARY, _MASKED * masked
    if size < 126:
        header = _SHORT.pack(first, flag | size)
    else:
        header = _MEDIUM.pack(first, flag | 126, size) if size < 2**16 else _LARGE.pack(first, flag | 127, size)
    if masked:
        mask = secrets.token_bytes(4)
        header, message = header + mask, apply_mask(message, mask)
    return (header + message,) if size < LONG else (header, message)


class Splitter:
    """Cuts what has been added to `buffer` into lines, during the HTTP handshake, and then into frames."""

    def __init__(self, masked: bool) -> None:
        self.buffer = bytearray()
        self._flag = _MASKED * masked
        self._in_fragments = False
        self.fragments = bytearray()

    def line(self) -> bytes:
        return self._take(self.buffer.find(b"\n") + 1 or len(self.buffer))

    def frame(self, limit: int) -> tuple[bool, bytes] | None:
        """True and a whole message, False and a frame for the library, or None if more must come first."""
        if not (extent := self._extent()):
            return None
        buffer, (start, end) = self.buffer, extent
        first = buffer[0]
        if end - start > limit or first & _RESERVED or buffer[1] & _MASKED != self._flag:
            return False, self._take(start)  # The library refuses it on its header.
        if len(buffer) < end:
            return None
        if not self._is_message():
            if not first & _CONTROL:
                self._in_fragments = not first & _FINAL
            return False, self._take(end)
        with memoryview(buffer)[start:end] as view:
            message = apply_mask(view, bytes(buffer[start - 4 : start])) if self._flag else bytes(view)
        del buffer[:end]
        return True, message

    def assemble(self, event: object) -> bytes | None:
        """Given what the library has parsed: the message, if this is its last fragment."""
        if isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
            self.fragments += event.data
            if event.fin:
                message, self.fragments = bytes(self.fragments), bytearray()
                return message
        return None

    def hand_over(self) -> tuple[int, bytes] | None:
        """After `frame` gave None: the size and the start of a long message, for the caller to finish by itself."""
        extent = self._extent()
        if not extent or extent[1] < LONG or not self._is_message():
            return None
        return extent[1] - extent[0], self._take(len(self.buffer))[extent[0] :]

    def _is_message(self) -> bool:
        return self.buffer[0] in (_TEXT, _BINARY) and not self._in_fragments

    def _extent(self) -> tuple[int, int] | None:
        """Where the first frame's payload starts and ends."""
        buffer = self.buffer
        if len(buffer) < 2:
            return None
        size, start = buffer[1] & 0x7F, 2
        if size >= 126:
            start = 4 if size == 126 else 10
            size = int.from_bytes(buffer[2:start])
        if buffer[1] & _MASKED:
            start += 4
        return (start, start + size) if len(buffer) >= start else None

    def _take(self, size: int) -> bytes:
        with memoryview(self.buffer)[:size] as view:
            piece = bytes(view)
        del self.buffer[:size]
        return piece
