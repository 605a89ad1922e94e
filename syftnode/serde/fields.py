"""Fields whose type is fixed by their message. They travel without a type code, and are checked when read."""

import operator
import re
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ProtocolError
from syftnode.protocol.messages import Id, WireLayout
from syftnode.serde.registry import LARGEST_INT, SIMPLIFIERS, SMALLEST_INT, Reader, Tree, Writer, array, register


def exactly(kind: type, field: Tree) -> Any:
    if type(field) is not kind:
        raise ProtocolError(f"expected {kind.__name__} in this field, not {type(field).__name__}; see docs/protocol.md")
    return field


def identifier(field: Tree) -> Id:
    kind = type(field)
    if (kind is int and SMALLEST_INT <= field <= LARGEST_INT) or (kind is str and len(field) <= limits.ID_CHARACTERS):
        return field
    raise ProtocolError(f"an id must be a 64-bit integer, or text of at most {limits.ID_CHARACTERS} characters")


def count(field: Tree) -> int:
    if type(field) is not int or not 0 <= field < 2**63:
        raise ProtocolError("a size or a count must be an integer from 0 to 2**63 - 1")
    return field


def shape(field: Tree) -> tuple[int, ...]:
    if len(array(field)) > limits.DIMENSIONS:
        raise ProtocolError(f"a tensor may have at most {limits.DIMENSIONS} dimensions")
    return tuple([count(size) for size in field])


def texts(field: Tree) -> tuple[str, ...]:
    return tuple([exactly(str, text) for text in array(field)])


def layout(field: Tree) -> WireLayout:
    dtype, sizes, strides, offset, flags = array(field)
    if len(array(sizes)) != len(array(strides)):
        raise ProtocolError("a layout needs one stride for each dimension")
    return exactly(str, dtype), shape(sizes), shape(strides), count(offset), count(flags)


def trimmed(fields: Sequence[Tree]) -> Sequence[Tree]:
    """Without the nil fields at the end, which a reader assumes."""
    end = len(fields)
    while end and fields[end - 1] is None:
        end -= 1
    return fields[:end]


class Field(NamedTuple):
    write: Callable[[Writer, Any], Tree]
    read: Callable[[Reader, Tree], Any]


def bare(check: Callable[[Tree], Any]) -> Field:
    return Field(lambda _, value: check(value), lambda _, field: check(field))


def optional(item: Field) -> Field:
    return Field(
        lambda writer, value: None if value is None else item.write(writer, value),
        lambda reader, field: None if field is None else item.read(reader, field),
    )


def many(item: Field) -> Field:
    """An array. An empty one travels as nil, so that it can be left off the end."""
    return Field(
        lambda writer, values: tuple([item.write(writer, value) for value in values]) or None,
        lambda reader, field: () if field is None else tuple([item.read(reader, each) for each in array(field)]),
    )


def pair(first: Field, second: Field) -> Field:
    def read(reader: Reader, field: Tree) -> tuple[Any, Any]:
        left, right = array(field)
        return first.read(reader, left), second.read(reader, right)

    return Field(lambda writer, both: (first.write(writer, both[0]), second.write(writer, both[1])), read)


ID = bare(identifier)
LAYOUT = bare(layout)
TEXT = Field(Writer.text, lambda _, field: exactly(str, field))
VALUE = Field(lambda writer, value: writer.value(value), lambda reader, field: reader.value(field))

_BY_ANNOTATION: dict[Any, Field] = {
    Id: ID,
    WireLayout: LAYOUT,
    str: TEXT,
    int: bare(count),
    bool: bare(lambda field: exactly(bool, field)),
    bytes: bare(lambda field: exactly(bytes, field)),
    bytes | int: bare(lambda field: field if type(field) is bytes else count(field)),
    bytes | memoryview: bare(lambda field: bytes(field) if type(field) is memoryview else exactly(bytes, field)),
}


def field_for(annotation: Any) -> Field:
    """How a field of this type travels. An int is a count, and a type that is not known here is any value."""
    parts = get_args(annotation)
    if annotation in _BY_ANNOTATION:
        return _BY_ANNOTATION[annotation]
    if get_origin(annotation) is tuple:
        return many(field_for(parts[0])) if parts[-1] is ... else pair(*map(field_for, parts))
    if NoneType in parts:
        return optional(field_for(reduce(operator.or_, [part for part in parts if part is not NoneType])))
    return VALUE


def register_record(code: int, kind: Any, finish: Callable[[Reader, Any], Any] | None = None, **special: Field) -> None:
    """Register a named tuple. Its fields travel as their annotations say, except for those named in `special`.

    `finish` turns the record that was read into the reader's own object.
    """
    fields = [special.get(name) or field_for(annotation) for name, annotation in kind.__annotations__.items()]

    def simplify(writer: Writer, record: Any) -> Sequence[Tree]:
        return trimmed([field.write(writer, value) for field, value in zip(fields, record, strict=True)])

    def detail(reader: Reader, *trees: Tree) -> Any:
        padded = trees + (None,) * (len(fields) - len(trees))
        record = kind(*[field.read(reader, tree) for field, tree in zip(fields, padded, strict=True)])
        return finish(reader, record) if finish else record

    register(code, kind, simplify, detail)


def register_messages(module: str) -> frozenset[Code]:
    """Register the module's named tuples that have no code yet. Each gets the code of its name: `GET_SHAPE`, say."""
    kinds = {
        Code[re.sub(r"\B(?=[A-Z])", "_", name).upper()]: kind
        for name, kind in vars(sys.modules[module]).items()
        if hasattr(kind, "_fields") and kind.__module__ == module and kind not in SIMPLIFIERS
    }
    for code, kind in kinds.items():
        register_record(code, kind)
    return frozenset(kinds)
