"""Serializes a pointer as an address. Knowing the address gives no access to the object.

It becomes a pointer again only in the process that made it, while that still holds the object. Anywhere else it is a
`PointerRecord`, which a node stores and hands back without ever following it.
"""

import weakref
from typing import Any, NamedTuple

from syftnode.protocol.codes import Code
from syftnode.protocol.messages import Id, WireLayout
from syftnode.serde.fields import ID, LAYOUT, TEXT, optional, trimmed
from syftnode.serde.registry import Reader, Tree, Writer, register
from syftnode.serde.tensors import read_labels, write_labels
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.handle import Handle, Pointer
from syftnode.tensors.pointer.multi import MultiPointerTensor
from syftnode.tensors.pointer.objects import ObjectPointer, ObjectWrapper
from syftnode.tensors.pointer.tensor import ChainedPointer, PointerTensor, PrivateTensor

_EXPORTED: weakref.WeakValueDictionary[tuple[str, Id], Handle] = weakref.WeakValueDictionary()
_MAYBE_LAYOUT = optional(LAYOUT)


class PointerRecord(NamedTuple):
    node: str
    session: str
    id: Id
    layout: WireLayout | None = None  # None for an object that is not a tensor
    child: Any = None  # for a pointer to a pointer


class MultiPointerRecord(tuple[Any, ...]):
    pass


def _simplify_pointer(writer: Writer, pointer: Pointer | PointerRecord) -> Any:
    if isinstance(pointer, Pointer):
        handle = pointer._handle
        _EXPORTED[handle.location.session, handle.id] = handle
        writer.keep.append(handle)
        layout = handle.layout and handle.layout.wire
        child = pointer.child if isinstance(pointer, ChainedPointer) else None
        pointer = PointerRecord(pointer.location.id, pointer.location.session, handle.id, layout, child)
    return trimmed((*pointer[:4], writer.value(pointer.child)))


def _detail_pointer(
    reader: Reader, node: Tree, session: Tree, at: Tree, layout: Tree = None, child: Tree = None
) -> Any:
    record = PointerRecord(
        TEXT.read(reader, node),
        TEXT.read(reader, session),
        ID.read(reader, at),
        _MAYBE_LAYOUT.read(reader, layout),
        reader.value(child),
    )
    handle = _EXPORTED.get((record.session, record.id)) if reader.follows_pointers else None
    if handle is None:
        return record
    if isinstance(record.child, TensorLayer):
        chained = ChainedPointer.like(record.child)
        chained.child, chained._handle = record.child, handle
        return chained
    return PointerTensor.from_handle(handle) if handle.layout else ObjectPointer(handle)


def _simplify_multi(writer: Writer, multi: MultiPointerTensor | MultiPointerRecord) -> Any:
    return writer.values(multi if isinstance(multi, MultiPointerRecord) else multi.child.values())


def _detail_multi(reader: Reader, *trees: Tree) -> Any:
    children = reader.values(trees)
    live = all(isinstance(child, PointerTensor) for child in children)
    return MultiPointerTensor(children) if live else MultiPointerRecord(children)


def _simplify_wrapper(writer: Writer, wrapper: ObjectWrapper) -> Any:
    return trimmed((writer.value(wrapper.obj), *write_labels(writer, wrapper)))


def _detail_wrapper(reader: Reader, obj: Tree = None, tags: Tree = None, description: Tree = None) -> ObjectWrapper:
    return ObjectWrapper(reader.value(obj), *read_labels(tags, description))


register(
    Code.POINTER,
    (PointerTensor, PrivateTensor, ChainedPointer, ObjectPointer, PointerRecord),
    _simplify_pointer,
    _detail_pointer,
)
register(Code.MULTI_POINTER, (MultiPointerTensor, MultiPointerRecord), _simplify_multi, _detail_multi)
register(Code.OBJECT_WRAPPER, ObjectWrapper, _simplify_wrapper, _detail_wrapper)
