"""A blob file is a safetensors file of byte strings: "tree" has one tree in msgpack, and "0", "1", ... its blobs.

Programs, results, published objects and deliveries between peers are blob files. This does not import torch.
"""

import json
import mmap
import os
from collections.abc import Mapping, Sequence
from typing import Any

from syftnode.protocol import limits
from syftnode.protocol.errors import ProtocolError, VersionError
from syftnode.serde.codecs import find_codec
from syftnode.serde.registry import Tree, Writer

FORMAT = "syftnode parcel 1"
_CODEC = find_codec("msgpack", limit=None)

# torch aligns its own tensors like this, and its matrix kernels round differently on others.
ALIGNMENT = 64

# safetensors' names for the dtypes that numpy and torch both have
DTYPES = {
    "bool": "BOOL",
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "complex64": "C64",
}


def header(sizes: Mapping[str, int], typed: Mapping[str, tuple[str, Sequence[int]]] | None = None) -> bytes:
    """For parts of these sizes in bytes. Those in `typed` are tensors, of a safetensors dtype and a shape."""
    entries: dict[str, Any] = {"__metadata__": {"format": FORMAT}}
    start = 0
    for name, size in sizes.items():
        dtype, shape = (typed or {}).get(name, ("U8", [size]))
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, start + size]}
        start += size
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def header_for(sizes: Sequence[int]) -> bytes:
    """For a tree and its blobs, of these sizes."""
    return header({str(number) if number >= 0 else "tree": size for number, size in enumerate(sizes, -1)})


def pack(tree: Tree, blobs: Sequence[memoryview]) -> list[Any]:
    """The pieces of the file, in order: its header, and then its parts."""
    parts = [_CODEC.encode(tree), *blobs]
    return [header_for([len(part) for part in parts]), *parts]


def pack_value(value: Any, writer: Writer | None = None) -> list[Any]:
    writer = writer or Writer(streaming=True)
    return pack(writer.value(value), writer.blobs)


def sizes_of(descriptor: int) -> tuple[int, tuple[int, ...]]:
    """Where the parts of a file that `pack` wrote begin, and their sizes."""
    length = int.from_bytes(os.pread(descriptor, 8, 0), "little")
    entries = json.loads(os.pread(descriptor, min(length, limits.FRAME_BYTES), 8))
    sizes = tuple(int(entry["shape"][0]) for name, entry in entries.items() if name != "__metadata__")
    if min(sizes) < 0 or 8 + length + sum(sizes) != os.fstat(descriptor).st_size:
        raise ProtocolError("a job's answer is damaged")
    return 8 + length, sizes


def decode_tree(part: bytes | memoryview) -> Tree:
    return _CODEC.decode(bytes(part))


def map_file(descriptor: int) -> tuple[memoryview, dict[str, Any]]:
    """A safetensors file's data, read-only, and its header. Takes over the descriptor.

    The safetensors library opens files by name, which a worker is not allowed to do.
    """
    try:
        whole = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    finally:
        os.close(descriptor)
    start = 8 + int.from_bytes(whole[:8], "little")
    return whole[start:], json.loads(bytes(whole[8:start]))


def parts(descriptor: int) -> dict[str, memoryview]:
    try:
        data, entries = map_file(descriptor)
        if entries.pop("__metadata__")["format"] != FORMAT:
            raise VersionError("this was stored by a later release of syftnode; upgrade the node")
        return {name: data[slice(*entry["data_offsets"])] for name, entry in entries.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ProtocolError("a stored or delivered object is damaged") from None


def unpack(descriptor: int) -> tuple[Tree, list[memoryview]]:
    named = parts(descriptor)
    return decode_tree(named.pop("tree", b"")), list(named.values())
