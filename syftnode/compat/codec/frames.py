"""Messages as trees: a header byte for the compression, then msgpack, and all of it in hex unless the frame is raw."""

import binascii
import zlib

import lz4.frame
import msgpack

from syftnode.protocol.errors import LimitError, ProtocolError, QuotaError, SyftError
from syftnode.protocol.limits import MIB
from syftnode.serde.formats import Msgpack
from syftnode.serde.registry import Tree

# One message, after decompression. It holds a whole tensor or dataset: MNIST as floats is 180 MiB.
BODY_BYTES = 512 * MIB

_PLAIN, _LZ4, _ZLIB = b"\x28", b"\x29", b"\x2a"
_STEP_BYTES = 8 * MIB
_COMPRESSED_FROM = 400  # The client checks each byte of a reply in Python, so a shorter one is a quicker one.
_MSGPACK = Msgpack()


def too_large() -> LimitError:
    return LimitError(f"a message is past the limit of {BODY_BYTES:,} bytes; send or get the tensor in slices")


def is_hex(message: bytes) -> bool:
    return message[:2] == b"b'"


def _unlz4(data: memoryview) -> bytes:
    if lz4.frame.get_frame_info(data)["content_size"] > BODY_BYTES:
        raise too_large()
    context, parts, size, ended = lz4.frame.create_decompression_context(), [], 0, False
    step = min(_STEP_BYTES, 16 * len(data))  # The library allocates as much as it is allowed to give.
    while not ended:
        part, used, ended = lz4.frame.decompress_chunk(context, data, max_length=step)
        if not (part or used or ended):
            raise ValueError("the frame is cut short")
        parts.append(part)
        data, size = data[used:], size + len(part)
        if size > BODY_BYTES:
            raise too_large()
    if data:
        raise ValueError("more than one frame")
    return b"".join(parts)


def _unzlib(data: memoryview) -> bytes:
    decompressor = zlib.decompressobj()
    body = decompressor.decompress(data, BODY_BYTES + 1)
    if len(body) > BODY_BYTES:
        raise too_large()
    if not decompressor.eof or decompressor.unused_data:
        raise ValueError("not exactly one stream")
    return body


def decode(message: bytes) -> Tree:
    """Raises nothing but a SyftError."""
    try:
        if is_hex(message):
            if message[-1:] != b"'":
                raise ValueError("no closing quote")
            message = binascii.unhexlify(memoryview(message)[2:-1])
        unpack = {_PLAIN: bytes, _LZ4: _unlz4, _ZLIB: _unzlib}[bytes(message[:1])]
        return _MSGPACK.decode(unpack(memoryview(message)[1:]))  # type: ignore[operator]
    except SyftError:
        raise
    except MemoryError:
        raise QuotaError("the message needs more memory than your quota has left; send it in slices") from None
    except Exception as error:  # Each library has errors of its own, and their text may quote the frame.
        raise ProtocolError(
            "this is not a PySyft 0.2.9 message; other clients must offer a WebSocket subprotocol, see docs/protocol.md"
        ) from error


def encode(tree: Tree, as_hex: bool) -> bytes:
    header, body = _PLAIN, msgpack.packb(tree)
    if len(body) >= _COMPRESSED_FROM and len(compressed := lz4.frame.compress(body)) < len(body):
        header, body = _LZ4, compressed
    return b"".join((b"b'", binascii.hexlify(header), binascii.hexlify(body), b"'")) if as_hex else header + body
