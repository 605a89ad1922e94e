"""The registry of types: how each is simplified to a tree, and how each code's tree is detailed to an object."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Protocol

from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import LimitError, ProtocolError, SerializationError, SyftError
from syftnode.protocol.messages import Held, Id, Ref

Tree = Any
Simplifier = Callable[["Writer", Any], Sequence[Tree]]
Detailer = Callable[..., Any]

SIMPLIFIERS: dict[type, tuple[int, Simplifier]] = {}
DETAILERS: dict[int, Detailer] = {}

SMALLEST_INT, LARGEST_INT = -(2**63), 2**64 - 1
_PRIMITIVES = frozenset({type(None), bool, int, float, str, bytes})
_CODES = frozenset(Code)

# These register the types that need torch. They load on first need, so that the node process, which only routes
# frames, never imports it.
_PROVIDERS = ("syftnode.serde.arrays", "syftnode.serde.tensors", "syftnode.tensors")


def register(code: int, kinds: type | Iterable[type], simplify: Simplifier, detail: Detailer) -> None:
    """Give a code to one or more exact types. `simplify(writer, obj)` returns what `detail(reader, *fields)` takes."""
    if code in DETAILERS:
        raise ValueError(f"the type code {code} is taken; codes from 1000 up are free for your own types")
    DETAILERS[int(code)] = detail
    for kind in [kinds] if isinstance(kinds, type) else kinds:
        SIMPLIFIERS[kind] = (int(code), simplify)


@cache
def load_providers() -> None:
    for name in _PROVIDERS:
        importlib.import_module(name)


def _too_deep() -> LimitError:
    return LimitError(f"the value is nested more than {limits.NESTING} deep, or contains itself; flatten it")


class Writer:
    """Simplifies one message. With `streaming`, long data is set aside in `blobs`, to be sent in chunks."""

    __slots__ = ("_depth", "_streaming", "blobs", "keep", "weight")

    def __init__(self, streaming: bool = False) -> None:
        self._streaming = streaming
        self._depth = 0
        self.blobs: list[memoryview] = []
        self.keep: list[object] = []  # what the tree points to, and so must outlive it
        self.weight = 0  # roughly, the bytes that the tree will take in its frame

    def value(self, obj: Any) -> Tree:
        kind = type(obj)
        self.weight += 4
        if kind is int:
            if SMALLEST_INT <= obj <= LARGEST_INT:
                return obj
        elif kind is str:
            return self.text(obj)
        elif kind is bytes:
            if self._fits(len(obj)):
                return self.data(memoryview(obj))
        elif kind in _PRIMITIVES:
            return obj
        if kind not in SIMPLIFIERS:
            load_providers()
            if kind not in SIMPLIFIERS:
                raise SerializationError(
                    f"a {kind.__module__}.{kind.__qualname__} cannot be sent; "
                    "use tensors, numpy arrays, numbers, text and the built-in containers"
                )
        code, simplify = SIMPLIFIERS[kind]
        if self._depth >= limits.NESTING:
            raise _too_deep()
        self._depth += 1
        try:
            return (code, tuple(simplify(self, obj)))
        finally:
            self._depth -= 1

    def values(self, objects: Iterable[Any]) -> tuple[Tree, ...]:
        return tuple([self.value(obj) for obj in objects])

    def text(self, text: str) -> str:
        if not isinstance(text, str):
            raise SerializationError(f"expected text, not a {type(text).__name__}")
        self.weight += len(text)
        if not text.isascii():
            try:
                text.encode()
            except UnicodeEncodeError:
                raise SerializationError("text with a lone surrogate cannot be sent; send it as bytes") from None
        return text

    def data(self, view: memoryview) -> bytes | int:
        """A data field: a copy of the bytes, or the number of the blob that will carry them."""
        if self._fits(len(view)):
            self.weight += len(view)
            return view.tobytes()
        self.blobs.append(view)
        return len(self.blobs) - 1

    def _fits(self, size: int) -> bool:
        return not self._streaming or size <= 64 or self.weight + size <= limits.INLINE_BYTES


class Blob(Protocol):
    """Bytes that arrived in chunks, in memory that a tensor can take over."""

    def storage(self) -> Any: ...

    def view(self) -> memoryview: ...


class Reader:
    """Details what a peer sent. Whatever is malformed raises a ProtocolError.

    A subclass gives references their meaning: a worker looks up a `Ref`, and a client makes a pointer for a `Held`.
    """

    __slots__ = ("_depth", "blobs")

    follows_pointers = True  # whether a pointer that this process sent is read back as a pointer

    def __init__(self) -> None:
        self._depth = 0
        self.blobs: list[Blob | None] = []

    def value(self, tree: Tree) -> Any:
        if type(tree) in _PRIMITIVES:
            return tree
        code, fields = split(tree)
        if code not in DETAILERS:
            if code not in _CODES:
                raise ProtocolError(f"unknown type code {code}; the sender may be a later release")
            load_providers()
        if self._depth >= limits.NESTING:
            raise _too_deep()
        self._depth += 1
        try:
            return DETAILERS[code](self, *fields)
        except SyftError:
            raise
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            name = Code(code).name if code in _CODES else code
            raise ProtocolError(f"the fields of a {name} value are malformed; see docs/protocol.md") from error
        finally:
            self._depth -= 1

    def values(self, trees: Tree) -> list[Any]:
        return [self.value(tree) for tree in array(trees)]

    def blob(self, number: Tree) -> Blob:
        """Each blob is used once, so that two values never share memory by accident."""
        blob = self.blobs[number] if type(number) is int and 0 <= number < len(self.blobs) else None
        if blob is None:
            raise ProtocolError("a data field must be bytes, or the number of an unused blob sent just before")
        self.blobs[number] = None
        return blob

    def data(self, field: Tree) -> memoryview:
        return memoryview(field) if type(field) is bytes else self.blob(field).view()

    def resolve(self, object_id: Id) -> Any:
        return Ref(object_id)

    def hold(self, held: Held) -> Any:
        return held


def split(tree: Tree) -> tuple[int, Sequence[Tree]]:
    """The code and fields of a non-primitive."""
    if type(tree) in (tuple, list) and len(tree) == 2 and type(tree[0]) is int and type(tree[1]) in (tuple, list):
        return tree[0], tree[1]
    raise ProtocolError("expected a value of the form [code, [field, ...]]; see docs/protocol.md")


def array(field: Tree) -> Sequence[Tree]:
    if type(field) not in (tuple, list):
        raise ProtocolError("expected an array; see docs/protocol.md")
    return field
