"""One user's objects on a node."""

import secrets
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

import torch

from syftnode.ops import internals
from syftnode.ops.layout import READ_ONLY, Layout
from syftnode.protocol.errors import ObjectNotFoundError, ReadOnlyError, SyftError, WorkerLostError
from syftnode.protocol.limits import MIB
from syftnode.protocol.messages import DatasetRecord, Held, Id
from syftnode.serde.registry import SIMPLIFIERS, Reader
from syftnode.serde.tensors import labels
from syftnode.worker.failures import spoiled_by

# What must stay free under the quota, so that a worker with a full store can still answer, send and delete.
RESERVE_BYTES = 48 * MIB
_PROBE_BYTES = 4 * MIB
_OBJECT_BYTES = 1024  # a generous figure for what any object costs beside its values


class Host(Protocol):
    """What a worker needs from the node around it."""

    def dataset_names(self) -> list[str]: ...

    def open_dataset(self, name: str) -> DatasetRecord: ...


class Failed:
    """Takes the place of a result that was never computed. Whatever uses it fails for the same reason."""

    __slots__ = ("error",)

    def __init__(self, error: SyftError) -> None:
        self.error = error


class Inherited(Exception):
    """An input is the outcome of a failure that has been reported already."""

    def __init__(self, error: SyftError) -> None:
        self.error = error


class Box:
    """Holds the tags and description of a value that cannot carry attributes."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Store:
    """What all the connections of one user share."""

    def __init__(self, node: str, host: Host, pinned: Iterable[Any] = ()) -> None:
        self.node = node
        self.host = host
        self.pinned = list(pinned)
        self.namespaces: set[Namespace] = set()
        # Both go by storage, so that they hold for every view.
        self.read_only: weakref.WeakSet[Any] = weakref.WeakSet()
        self.spoiled: weakref.WeakKeyDictionary[Any, SyftError] = weakref.WeakKeyDictionary()
        self._unprobed = 0

    def objects(self) -> list[Any]:
        """Each object once, however many ids it has."""
        found = {id(obj): obj for obj in self.pinned}
        for namespace in list(self.namespaces):
            found.update((id(obj), obj) for obj in list(namespace.objects.values()) if type(obj) is not Failed)
        return list(found.values())

    def check_readable(self, value: Any) -> None:
        """Raise `Inherited` unless every tensor in the value holds what its program assumes."""
        if self.spoiled:
            for leaf in internals.tree_leaves(value):
                if isinstance(leaf, torch.Tensor) and (error := self.spoiled.get(leaf.untyped_storage())):
                    raise Inherited(spoiled_by(error))

    def before_write(self, tensors: Iterable[torch.Tensor]) -> None:
        """Must be called before anything changes a stored tensor's values."""
        if self.read_only and any(tensor.untyped_storage() in self.read_only for tensor in tensors):
            raise ReadOnlyError("a hosted dataset is read-only; work on a clone() of it")

    def spoil(self, tensors: Iterable[torch.Tensor], error: SyftError) -> None:
        """Note that these were to be updated in place, and were not, while the client went on as if they had been."""
        for tensor in tensors:
            if tensor.untyped_storage() not in self.read_only:
                self.spoiled.setdefault(tensor.untyped_storage(), error)

    def charge(self, size: int) -> None:
        """Fail as an allocation does if something of this size, just made, has eaten into the reserve."""
        self._unprobed += size + _OBJECT_BYTES
        if self._unprobed > _PROBE_BYTES:
            torch.empty(RESERVE_BYTES, dtype=torch.uint8, device="cpu")
            self._unprobed = 0


class Namespace(Reader):
    """One connection's ids. As a reader, it puts the stored object wherever a message has a reference."""

    follows_pointers = False

    def __init__(self, store: Store, restarted: bool) -> None:
        super().__init__()
        self.store = store
        self.objects: dict[Id, Any] = {}
        self._restarted = restarted
        # Ids that the node chooses never repeat, so a pointer from before a restart cannot find another object.
        self._prefix = secrets.token_urlsafe(6)
        self._chosen = 0
        store.namespaces.add(self)

    def close(self) -> None:
        self.store.namespaces.discard(self)
        self.objects.clear()

    def put(self, object_id: Id, value: Any) -> None:
        self.objects[object_id] = value if hasattr(value, "__dict__") and not isinstance(value, dict) else Box(value)

    def entry(self, object_id: Id) -> Any:
        """The stored object, or the box around it."""
        entry = self.objects.get(object_id)
        if entry is None:
            raise self._missing(object_id)
        if type(entry) is Failed:
            raise Inherited(entry.error)
        return entry

    def resolve(self, object_id: Id) -> Any:
        entry = self.entry(object_id)
        return entry.value if type(entry) is Box else entry

    def lend(self, entry: Any) -> Held:
        """Give an object an id here, for a client that has none for it."""
        self._chosen += 1
        object_id = f"{self._prefix}{self._chosen}"
        value = entry.value if type(entry) is Box else entry
        layout = None
        if isinstance(value, torch.Tensor):
            layout = Layout.of(value, READ_ONLY * (value.untyped_storage() in self.store.read_only)).wire
        self.objects[object_id] = entry
        kind = SIMPLIFIERS.get(type(value))
        return Held(object_id, kind and kind[0], layout, *labels(entry))

    def _missing(self, object_id: Id) -> SyftError:
        if self._restarted:
            return WorkerLostError(
                f"node {self.store.node!r} has no object {object_id!r}: what it held for you was lost when your worker "
                "was restarted; send the data again"
            )
        return ObjectNotFoundError(
            f"node {self.store.node!r} has no object {object_id!r}: it was deleted, or this connection never stored it"
        )
