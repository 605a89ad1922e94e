"""Pointers to things that are not tensors."""

from collections.abc import Iterable
from typing import Any, Self

from syftnode.protocol.messages import ObjectRequest
from syftnode.tensors.pointer.handle import POINTER_KINDS, Handle, Location, Pointer, check_location


class ObjectPointer(Pointer):
    """A pointer to an object that is not a tensor."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def get(self) -> Any:
        """A local copy. This pointer stays valid."""
        return self.location.channel.ask(ObjectRequest(self._handle.id))

    async def aget(self) -> Any:
        return (await self.location.channel.ask_all_async([ObjectRequest(self._handle.id)]))[0]

    def move(self, location: Location) -> Self:
        """A pointer to a copy on another node. The object passes through this client."""
        moved = type(self)(Handle.put(check_location(location), self.get()))
        if self.tags - moved.tags:
            moved.tag(*self.tags)
        return moved if self.description in (None, moved.description) else moved.describe(self.description)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._whereabouts()})"


class Labelled:
    """The verbs of a local object that can be tagged and described, for a search to find once it is sent."""

    tags: frozenset[str] | set[str] = frozenset()
    description: str | None = None

    def tag(self, *tags: str) -> Self:
        """Add tags, by which `search` finds it once it is sent."""
        if not all(isinstance(tag, str) for tag in tags):
            raise TypeError('tags are text, given one by one: tag("#a", "#b")')
        self.tags = {*self.tags, *tags}
        return self

    def describe(self, description: str) -> Self:
        if not isinstance(description, str):
            raise TypeError("a description is text")
        self.description = description
        return self


class ObjectWrapper(Labelled):
    """Gives tags and a description to any object that can be serialized."""

    def __init__(self, obj: Any, tags: Iterable[str] = (), description: str | None = None) -> None:
        self.obj = obj
        self.tag(*[tags] if isinstance(tags, str) else tags)
        if description is not None:
            self.describe(description)

    def send(self, location: Location) -> ObjectPointer:
        return ObjectPointer(Handle.put(check_location(location), self))

    def __repr__(self) -> str:
        return f"ObjectWrapper({self.obj!r})"


def pointer_to(handle: Handle) -> Any:
    """The right kind of pointer for what a node says it holds."""
    return POINTER_KINDS.get(handle.kind, ObjectPointer)(handle)  # type: ignore[arg-type]
