"""A tensor in torch's legacy save format, read and written by hand.

The format is five pickles and then raw data. Nothing is unpickled: the bytes must be, opcode by opcode, the one
sequence that torch writes for a plain tensor.
"""

import math
import struct

import torch

from syftnode.protocol import limits
from syftnode.protocol.errors import ProtocolError, QuotaError, SerializationError
from syftnode.serde.memory import bytes_of, row_major
from syftnode.serde.tensors import compact

# The start of the names of torch 1.4's storage and tensor classes.
KINDS = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}
_DTYPES = {f"{kind}Storage".encode(): dtype for kind, dtype in KINDS.items()}
_STORAGES = {dtype: name for name, dtype in _DTYPES.items()}

_PROTOCOL = b"\x80\x02"
_PREAMBLE = bytes.fromhex("8002 8a0a 6cfc9c46f9206aa85019 2e 8002 4de903 2e 8002 7d")  # magic, version, a dict's start
_REBUILD = b"ctorch._utils\n_rebuild_tensor_v2\n"
_HOOKS = b"ccollections\nOrderedDict\n"
_TRUE, _FALSE = b"\x88", b"\x89"
_INTEGER_BYTES = {b"K": 1, b"M": 2, b"J": 4}
_TUPLE_ENDS = (b")", b"\x85", b"\x86", b"\x87")
_PLATFORM_OPCODES = 32  # torch's dict of platform facts has 19
_MOST_ELEMENTS = 2**60


def _malformed(why: str) -> ProtocolError:
    return ProtocolError(f"a tensor's payload {why}; only plain, dense tensors can be sent")


class _Cursor:
    """Reads opcodes, and skips the memo mark that may follow each."""

    __slots__ = ("at", "data")

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def _move_to(self, end: int) -> None:
        if end > len(self.data):
            raise _malformed("is cut short")
        self.at = end + 2 if self.data[end : end + 1] == b"q" else end

    def takes(self, opcodes: bytes) -> bool:
        if not self.data.startswith(opcodes, self.at):
            return False
        self._move_to(self.at + len(opcodes))
        return True

    def expect(self, *runs: bytes) -> None:
        for opcodes in runs:
            if not self.takes(opcodes):
                raise _malformed(f"is not what torch writes, at byte {self.at}")

    def text(self) -> bytes | None:
        if not self.data.startswith(b"X", self.at):
            return None
        start = self.at + 5
        end = start + int.from_bytes(self.data[start - 4 : start], "little")
        self._move_to(end)
        return self.data[start:end]

    def count(self) -> int | None:
        opcode, start = self.data[self.at : self.at + 1], self.at + 1
        size = _INTEGER_BYTES.get(opcode)
        if opcode == b"\x8a":
            size, start = int.from_bytes(self.data[start : start + 1]), start + 1
        if size is None:
            return None
        self._move_to(start + size)
        value = int.from_bytes(self.data[start : start + size], "little", signed=opcode not in b"KM")
        if not 0 <= value < _MOST_ELEMENTS:
            raise _malformed("has a size, stride or offset that is out of range")
        return value

    def counts(self) -> tuple[int, ...]:
        is_marked = self.takes(b"(")
        items: list[int] = []
        while len(items) <= limits.DIMENSIONS and (item := self.count()) is not None:
            items.append(item)
        if len(items) > (limits.DIMENSIONS if is_marked else 3):
            raise _malformed("has too many dimensions")
        self.expect(b"t" if is_marked else _TUPLE_ENDS[len(items)])
        return tuple(items)

    def dtype(self) -> torch.dtype:
        self.expect(b"ctorch\n")
        end = self.data.find(b"\n", self.at, self.at + 20)
        if (dtype := _DTYPES.get(self.data[self.at : max(end, 0)])) is None:
            raise _malformed("has an unknown kind of storage")
        self._move_to(end + 1)
        return dtype

    def skip_platform(self) -> None:
        for _ in range(_PLATFORM_OPCODES):
            if self.text() is None and self.count() is None:
                opcode = self.data[self.at : self.at + 1]
                self.expect(opcode if opcode in (b"(", b"}", b"u", b"s", _TRUE) else b".")  # A false is big-endian.
                if opcode == b".":
                    return
        raise _malformed("has an unknown header")


def read(payload: bytes) -> torch.Tensor:
    """The tensor, in memory of its own. Raises nothing but a SyftError."""
    cursor = _Cursor(payload)
    cursor.expect(_PREAMBLE)
    cursor.skip_platform()
    cursor.expect(_PROTOCOL + _REBUILD, b"((", _text(b"storage"))
    dtype, key, device, stored = cursor.dtype(), cursor.text(), cursor.text(), cursor.count()
    cursor.expect(b"Nt", b"Q")
    offset, shape, strides = cursor.count(), cursor.counts(), cursor.counts()
    requires_grad = cursor.takes(_TRUE)
    cursor.expect(*(() if requires_grad else (_FALSE,)), _HOOKS, b")R", b"t", b"R", b"." + _PROTOCOL + b"]")
    if key is None or device is None or stored is None or offset is None or cursor.text() != key:
        raise _malformed("does not name one storage")
    start = cursor.at + 10
    if payload[cursor.at : start] != b"a." + struct.pack("<q", stored):
        raise _malformed("disagrees with itself about its storage's size")
    if len(payload) - start != stored * dtype.itemsize:
        raise _malformed("has more or less data than its storage")
    if len(shape) != len(strides) or math.prod(max(size, 1) for size in shape) >= _MOST_ELEMENTS:
        raise _malformed("has sizes that do not fit its strides, or any memory")
    span = 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if span and offset + span > stored:
        raise _malformed("reaches outside its storage")
    if requires_grad and not dtype.is_floating_point:
        raise _malformed("asks for the gradient of integers")
    start += offset * dtype.itemsize
    data = memoryview(payload)[start : start + span * dtype.itemsize]
    if dtype is torch.bool and bytes(data).translate(None, b"\0\1"):
        raise _malformed("has a bool that is neither 0 nor 1")
    try:
        tensor = torch.empty_strided(shape, strides if span else row_major(shape), dtype=dtype, device="cpu")
    except RuntimeError:
        raise QuotaError("a tensor needs more memory than your quota has left; delete pointers that you can") from None
    bytes_of(tensor if tensor.is_contiguous() else tensor.as_strided((span,), (1,)))[:] = data
    return tensor.requires_grad_() if requires_grad else tensor


def _text(text: bytes) -> bytes:
    return b"X" + struct.pack("<I", len(text)) + text


def _count(value: int) -> bytes:
    if value < 2**8:
        return b"K" + value.to_bytes(1)
    return b"J" + struct.pack("<i", value) if value < 2**31 else b"\x8a\x08" + struct.pack("<q", value)


def write(tensor: torch.Tensor) -> bytes:
    """The tensor's own elements, and none of the rest of its storage."""
    if tensor.dtype not in _STORAGES:
        raise SerializationError(f"torch 1.4 has no {tensor.dtype} tensors; convert it on the node first")
    dense, key = compact(tensor.detach()), _text(b"0")
    return b"".join(
        (
            *(_PREAMBLE, b".", _PROTOCOL, _REBUILD, b"((", _text(b"storage"), b"ctorch\n", _STORAGES[dense.dtype]),
            *(b"\n", key, _text(b"cpu"), _count(dense.numel()), b"NtQ", _count(0)),
            *(b"(", *map(_count, dense.shape), b"t(", *map(_count, dense.stride()), b"t"),
            *(_TRUE if tensor.requires_grad else _FALSE, _HOOKS, b")RtR.", _PROTOCOL, b"]", key, b"a."),
            *(struct.pack("<q", dense.numel()), bytes_of(dense)),
        )
    )
