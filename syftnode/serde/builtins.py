"""Python's own types."""

from collections import OrderedDict
from collections.abc import Callable
from types import EllipsisType
from typing import Any

from syftnode.protocol.codes import Code
from syftnode.serde.fields import VALUE, exactly, pair
from syftnode.serde.registry import Reader, Tree, Writer, register

_ITEM = pair(VALUE, VALUE)


def _collection(code: Code, kind: Callable[..., Any], simplify: Callable[[Writer, Any], Any]) -> None:
    assert isinstance(kind, type)
    register(code, kind, simplify, lambda reader, *items: kind(reader.values(items)))


def _unordered(writer: Writer, items: Any) -> list[Tree]:
    # Sorted, so that equal sets give equal bytes in every process.
    return sorted(writer.values(items), key=repr)


def _mapping(code: Code, kind: type) -> None:
    register(
        code,
        kind,
        lambda writer, mapping: [_ITEM.write(writer, item) for item in mapping.items()],
        lambda reader, *items: kind([_ITEM.read(reader, item) for item in items]),
    )


def _bounds(code: Code, kind: type) -> None:
    register(
        code,
        kind,
        lambda writer, bounds: writer.values((bounds.start, bounds.stop, bounds.step)),
        lambda reader, start, stop, step: kind(*reader.values((start, stop, step))),
    )


def _simplify_integer(writer: Writer, number: int) -> tuple[Tree]:
    return (writer.data(memoryview(number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True))),)


def _detail_complex(_: Reader, real: Tree, imaginary: Tree) -> complex:
    return complex(exactly(float, real), exactly(float, imaginary))


_collection(Code.LIST, list, Writer.values)
_collection(Code.TUPLE, tuple, Writer.values)
_collection(Code.SET, set, _unordered)
_collection(Code.FROZENSET, frozenset, _unordered)
_mapping(Code.DICT, dict)
_mapping(Code.ORDERED_DICT, OrderedDict)
_bounds(Code.RANGE, range)
_bounds(Code.SLICE, slice)
register(Code.ELLIPSIS, EllipsisType, lambda writer, _: (), lambda reader: ...)
register(Code.COMPLEX, complex, lambda _, number: (number.real, number.imag), _detail_complex)
# An int or bytes gets here only when it is too large to be a primitive.
register(Code.BIG_INTEGER, int, _simplify_integer, lambda r, data: int.from_bytes(r.data(data), "big", signed=True))
register(Code.LONG_BYTES, bytes, lambda w, data: (w.data(memoryview(data)),), lambda r, data: r.data(data).tobytes())
