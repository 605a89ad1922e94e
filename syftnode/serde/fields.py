"""Fields whose type is fixed by their message. They travel without a type code, and are checked when read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from syftnode.protocol import limits
from syftnode.protocol.errors import ProtocolError
from syftnode.protocol.messages import Id, WireLayout
from syftnode.serde.registry import LARGEST_INT, SMALLEST_INT, Reader, Tree, Writer, array, register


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
COUNT = bare(count)
BYTES = bare(lambda field: exactly(bytes, field))
LAYOUT = bare(layout)
TEXT = Field(Writer.text, lambda _, field: exactly(str, field))
VALUE = Field(lambda writer, value: writer.value(value), lambda reader, field: reader.value(field))


def register_record(code: int, kind: Any, *fields: Field, finish: Callable[[Reader, Any], Any] | None = None) -> None:
    """Register a named tuple. `finish` turns the record that was read into the reader's own object."""

    def simplify(writer: Writer, record: Any) -> Sequence[Tree]:
        return trimmed([field.write(writer, value) for field, value in zip(fields, record, strict=True)])

    def detail(reader: Reader, *trees: Tree) -> Any:
        padded = trees + (None,) * (len(fields) - len(trees))
        record = kind(*[field.read(reader, tree) for field, tree in zip(fields, padded, strict=True)])
        return finish(reader, record) if finish else record

    register(code, kind, simplify, detail)
