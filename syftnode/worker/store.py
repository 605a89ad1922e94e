"""One user's objects on a node."""

import secrets
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from syftnode.datasets.parts import Parts, StoredMock, StoredParts
from syftnode.datasets.schema import About
from syftnode.ops import internals
from syftnode.ops.layout import PRIVATE, READ_ONLY, Layout
from syftnode.process.allocator import RESERVE_BYTES
from syftnode.process.devices import Device
from syftnode.process.failures import spoiled_by
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, ObjectNotFoundError, ReadOnlyError, SyftError, WorkerLostError
from syftnode.protocol.limits import MIB
from syftnode.protocol.messages import Held, Id, WireLayout
from syftnode.serde.memory import is_dense
from syftnode.serde.registry import SIMPLIFIERS, Reader, Tree, Writer
from syftnode.serde.tensors import labels, set_labels
from syftnode.tensors.kind import TensorKind
from syftnode.worker.recording.recorded import Recorded, RecordedOp, memory_of, not_permitted

_PROBE_BYTES = 4 * MIB
_OBJECT_BYTES = 1024  # a generous figure for what any object costs beside its values

# Operators that replace their first argument's values without reading them.
OVERWRITES = frozenset({"copy_", "zero_", "fill_"})


class OpenedDataset(NamedTuple):
    name: str
    parts: Parts
    mock: Parts | None = None

    @property
    def about(self) -> About:
        return self.parts.about


class Host(Protocol):
    """What a worker needs from the node around it."""

    def dataset_tags(self) -> dict[str, tuple[str, ...]]: ...

    def open_dataset(self, name: str) -> OpenedDataset: ...

    def call(self, service: str, *args: Any, upload: Sequence[Any] = ()) -> tuple[Any, list[int]]:
        """One of the services in `node/sessions/services.py`: its answer, and any open files."""


class Failed:
    """A placeholder for a result that was never computed. Any operator that uses it fails with the same error."""

    __slots__ = ("error",)

    def __init__(self, error: SyftError) -> None:
        self.error = error


class Unloaded(NamedTuple):
    """A placeholder for an object that is loaded on first use."""

    load: Callable[[], Any]


class Inherited(Exception):
    """An input is `Failed` or spoiled. The error that caused this has been reported already."""

    def __init__(self, error: SyftError) -> None:
        self.error = error


class Box:
    """Holds the tags and description of a value that cannot carry attributes."""

    def __init__(self, value: Any) -> None:
        self.value = value


def as_entry(value: Any) -> Any:
    return value if hasattr(value, "__dict__") and not isinstance(value, dict | tuple) else Box(value)


def fills_storage(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and not isinstance(value, TensorKind)
        and value.nbytes == value.untyped_storage().nbytes()
        and is_dense(value.shape, value.stride())
    )


def refuse_writes(read_only: Container[Any], tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        if memory_of(tensor) in read_only:
            raise ReadOnlyError("a hosted dataset is read-only; work on a clone() of it")


class Store:
    """What all the connections of one user share."""

    def __init__(self, node: str, host: Host) -> None:
        self.node = node
        self.host = host
        self.pinned: list[Any] = []  # objects that stay alive without an id
        self.namespaces: set[Namespace] = set()
        self.records = False  # whether this user has opened a private dataset
        # All of these are keyed by storage, so that they apply to every view.
        self.read_only: weakref.WeakSet[Any] = weakref.WeakSet()
        # Those whose downloads the node records: the dataset's version, whether it is its mock, the part, and its size.
        self.hosted: weakref.WeakKeyDictionary[Any, tuple[str, bool, str, int]] = weakref.WeakKeyDictionary()
        self.spoiled: weakref.WeakKeyDictionary[Any, SyftError] = weakref.WeakKeyDictionary()
        # Storages that were public until private values were written to them. What they still hold is out of date.
        self.overwritten: weakref.WeakKeyDictionary[Any, Recorded] = weakref.WeakKeyDictionary()
        # The record's copies of public tensors, by layout, for as long as the storage is unchanged.
        self.copies: weakref.WeakKeyDictionary[Any, dict[Any, Recorded]] = weakref.WeakKeyDictionary()
        self._unprobed = 0

    def objects(self) -> list[Any]:
        """Each object once, however many ids it has."""
        found = {id(obj): obj for obj in self.pinned}
        for namespace in list(self.namespaces):
            found.update((id(obj), obj) for obj in list(namespace.objects.values()) if type(obj) is not Failed)
        return list(found.values())

    def admit_part(self, parts: Parts, part: str) -> torch.Tensor:
        """A part of a dataset, for a client to point at."""
        tensor = parts[part]
        self.read_only.add(memory_of(tensor))
        if type(tensor) is Recorded:
            self.records = True
        elif isinstance(parts, StoredParts):
            self.hosted[memory_of(tensor)] = parts.about["version"], type(parts) is StoredMock, part, tensor.nbytes
        return tensor.detach()

    def report_download(self, value: Any) -> None:
        """Call it before the value is sent. The node records a hosted dataset's tensor, or a view of one."""
        if self.hosted and type(value) is torch.Tensor and (source := self.hosted.get(memory_of(value))):
            self.host.call("download", *source, value.nbytes)

    def is_private(self, tensor: torch.Tensor) -> bool:
        return type(tensor) is Recorded or (bool(self.overwritten) and memory_of(tensor) in self.overwritten)

    def check_readable(self, value: Any) -> None:
        """Raise if a tensor in the value is private, or is spoiled by a write that failed."""
        self.check_unspoiled(value)
        if self.records and any(
            isinstance(x, torch.Tensor) and self.is_private(x) for x in internals.tree_leaves(value)
        ):
            raise not_permitted()

    def check_unspoiled(self, value: Any) -> None:
        if self.spoiled:
            for leaf in internals.tree_leaves(value):
                if isinstance(leaf, torch.Tensor) and (error := self.spoiled.get(self._memory(leaf))):
                    raise Inherited(spoiled_by(error))

    def before_write(self, tensors: Sequence[torch.Tensor]) -> None:
        """Must be called before anything changes a stored tensor's values."""
        if self.records or self.read_only:
            refuse_writes(self.read_only, tensors)
            for memory in map(memory_of, tensors):
                self.copies.pop(memory, None)

    def spoil(self, tensors: Iterable[torch.Tensor], error: SyftError) -> None:
        """Mark these tensors as spoiled: an update in place failed, and the client assumes that it happened."""
        for tensor in tensors:
            if (memory := self._memory(tensor)) not in self.read_only:
                self.spoiled.setdefault(memory, error)

    def _memory(self, tensor: torch.Tensor) -> Any:
        memory = memory_of(tensor)
        return self.overwritten[memory].memory if memory in self.overwritten else memory

    def admit(self, value: Any, device: Device) -> Any:
        """A value that has just arrived, as it is to be stored: a tensor is on the device, and outside autograd."""
        if not isinstance(value, torch.Tensor) or type(value) is Recorded:
            self.charge(_PROBE_BYTES)  # Its size is unknown, so check the reserve now.
            return value
        stored = value
        if value.requires_grad or type(value) is not torch.Tensor or not device.is_cpu:
            stored = device.place(value.detach())
            set_labels(stored, *labels(value))
        self.charge(stored.nbytes if type(stored) is torch.Tensor else _PROBE_BYTES)
        return stored

    def charge(self, size: int) -> None:
        """Count a new object of this size. Every few MiB, check that the reserve can still be allocated."""
        self._unprobed += size + _OBJECT_BYTES
        if self._unprobed > _PROBE_BYTES:
            if sum(len(namespace.objects) for namespace in list(self.namespaces)) >= limits.OBJECTS:
                raise LimitError(
                    f"you hold {limits.OBJECTS:,} objects on node {self.node!r}, which is the limit; "
                    "delete pointers that you no longer need, or stack small tensors into larger ones"
                )
            torch.empty(RESERVE_BYTES, dtype=torch.uint8, device="cpu")
            self._unprobed = 0


class Namespace(Reader):
    """One connection's ids. As a reader, it puts the stored object wherever a message has a reference."""

    follows_pointers = False

    def __init__(self, store: Store, restarted: bool) -> None:
        super().__init__()
        self.store = store
        self.objects: dict[Id, Any] = {}
        self.assertions: list[RecordedOp] = []  # those on private values, which wait for a request to carry them
        self._restarted = restarted
        # Ids that the node chooses never repeat, so a pointer from before a restart cannot find another object.
        self._prefix = secrets.token_urlsafe(6)
        self._chosen = 0
        store.namespaces.add(self)

    def close(self) -> None:
        self.store.namespaces.discard(self)
        self.clear()

    def clear(self) -> None:
        self.objects.clear()
        self.assertions.clear()

    def put(self, object_id: Id, value: Any) -> None:
        self.objects[object_id] = as_entry(value)

    def entry(self, object_id: Id) -> Any:
        """The stored object, or the box around it."""
        entry = self.objects.get(object_id)
        if entry is None:
            raise self._missing(object_id)
        if type(entry) is Failed:
            raise Inherited(entry.error)
        if type(entry) is Unloaded:
            entry = self.objects[object_id] = entry.load()
        return entry

    def resolve(self, object_id: Id) -> Any:
        entry = self.entry(object_id)
        return entry.value if type(entry) is Box else entry

    def name(self, entry: Any) -> Id:
        """Give an object an id here, for a client that has none for it."""
        self._chosen += 1
        object_id = f"{self._prefix}{self._chosen}"
        self.objects[object_id] = entry
        return object_id

    def facts(self, entry: Any) -> tuple[int | None, WireLayout | None]:
        """A stored object's type code and, for a tensor, its layout."""
        value = entry.value if type(entry) is Box else entry
        kind = SIMPLIFIERS.get(torch.Tensor if isinstance(value, Recorded | TensorKind) else type(value))
        if not isinstance(value, torch.Tensor):
            return kind[0] if kind else None, None
        flags = READ_ONLY * (memory_of(value) in self.store.read_only) | PRIVATE * self.store.is_private(value)
        return kind[0] if kind else None, Layout.of(value, flags).wire

    def lend(self, entry: Any) -> Held:
        facts = self.facts(entry)
        return Held(self.name(entry), *facts, *labels(entry))

    def _missing(self, object_id: Id) -> SyftError:
        if self._restarted:
            return WorkerLostError(
                f"node {self.store.node!r} has no object {object_id!r}: what it held for you was lost when your worker "
                "or the node was restarted, or your lease ran out; send the data again"
            )
        return ObjectNotFoundError(
            f"node {self.store.node!r} has no object {object_id!r}: it was deleted, or this connection never stored it"
        )


class Outgoing(Writer):
    """Simplifies what is about to leave the worker, and checks each tensor in it, however deep."""

    def __init__(self, store: Store) -> None:
        super().__init__(streaming=True)
        self._store = store

    def value(self, obj: Any) -> Tree:
        if isinstance(obj, torch.Tensor):
            self._store.check_readable(obj)
        return super().value(obj)
