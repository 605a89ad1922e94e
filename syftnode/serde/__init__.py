"""Objects to trees of primitives, and trees to bytes.

`simplify(obj)` gives a primitive or `(CODE, (FIELD, ...))`, and `detail` undoes it. A codec turns a tree into a frame.
"""

from typing import Any

from syftnode.serde import builtins, messages
from syftnode.serde.codecs import Codec, find_codec
from syftnode.serde.registry import Reader, Writer, register

__all__ = ["Codec", "builtins", "deserialize", "detail", "messages", "register", "serialize", "simplify"]


def simplify(obj: Any) -> Any:
    return Writer().value(obj)


def detail(tree: Any) -> Any:
    return Reader().value(tree)


def serialize(obj: Any, codec: str = "msgpack") -> bytes:
    """`codec` is a name such as "msgpack", "json" or "msgpack+zstd"."""
    return find_codec(codec, limit=None).encode(simplify(obj))


def deserialize(data: bytes, codec: str = "msgpack") -> Any:
    return detail(find_codec(codec, limit=None).decode(data))
