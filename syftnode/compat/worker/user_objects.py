"""One user's PySyft objects, which all their connections see, and the public datasets as such objects."""

import hashlib
import threading
from collections import OrderedDict
from concurrent.futures import Future
from typing import ClassVar

import torch

from syftnode.compat.codec import frames
from syftnode.compat.codec.objects import Chain, PySyftDataset, PySyftLabels, StoredObject, innermost, new_id
from syftnode.compat.codec.reading import PySyftReader
from syftnode.compat.worker.triples import Triples
from syftnode.process.devices import Device
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, ObjectNotFoundError, PlacementError, ProtocolError
from syftnode.protocol.messages import Id
from syftnode.worker.recording.recorded import Recorded
from syftnode.worker.store import Namespace, Store

_HOSTED = "dataset:"  # A hosted dataset's id is this and its name.

# Tensors that peers have moved here and the user has not yet used. It holds two large models, and is all of the
# user's quota that a peer can fill.
UNCLAIMED_BYTES = 256 * limits.MIB
_UNCLAIMED_OVERHEAD = 1024

# The client sends its last request again after a close frame, so the answers of so many connections are remembered.
_LAST_ANSWERS = 64


class UserObjects:
    _by_store: ClassVar[dict[Store, "UserObjects"]] = {}
    _lock = threading.RLock()

    def __init__(self, store: Store, device: Device, restarted: bool) -> None:
        self.triples = Triples()
        self._store = store
        self._device = device
        self._namespace = Namespace(store, restarted)
        self._objects: dict[Id, StoredObject] = self._namespace.objects
        self._unclaimed: dict[Id, bytes] = {}
        self._unclaimed_bytes = 0
        self._last_answers: OrderedDict[bytes, Future[bytes]] = OrderedDict()
        self._sessions = 0

    @classmethod
    def join(cls, store: Store, device: Device, restarted: bool) -> "UserObjects":
        with cls._lock:
            if store not in cls._by_store:
                cls._by_store[store] = cls(store, device, restarted)
            objects = cls._by_store[store]
            objects._sessions += 1
        return objects

    def leave(self) -> None:
        with self._lock:
            self._sessions -= 1
            if not self._sessions:
                del self._by_store[self._store]
                self._namespace.close()

    def find(self, object_id: Id) -> StoredObject:
        if (stored := self._objects.get(object_id)) is not None:
            return stored
        if object_id in self._unclaimed:
            self._claim(object_id)
        elif type(object_id) is str and object_id.startswith(_HOSTED):
            name = object_id.removeprefix(_HOSTED)
            if name in self._store.host.dataset_tags() and (hosted := self._public_dataset(name)):
                return hosted
        return self._namespace.entry(object_id)

    def keep(self, stored: StoredObject) -> None:
        inner = innermost(stored.value)
        # The size of a dataset or a plan is unknown, so a large charge makes the store measure its memory.
        self._store.charge(inner.untyped_storage().nbytes() if isinstance(inner, torch.Tensor) else limits.FRAME_BYTES)
        if self._unclaimed:
            self.drop(stored.id)
        self._objects[stored.id] = stored

    def drop(self, object_id: Id) -> None:
        """Unknown ids are normal, and a hosted dataset stays."""
        self._objects.pop(object_id, None)
        if object_id in self._unclaimed:
            with self._lock:
                if (message := self._unclaimed.pop(object_id, None)) is not None:
                    self._unclaimed_bytes -= len(message) + _UNCLAIMED_OVERHEAD

    def clear(self) -> None:
        for object_id in (*self._objects, *self._unclaimed):
            self.drop(object_id)

    def report_download(self, stored: StoredObject) -> None:
        value = stored.value
        for each in filter(None, (value.data, value.targets) if type(value) is PySyftDataset else (stored,)):
            self._store.report_download(innermost(each.value))

    def listed(self, tensors_only: bool) -> list[StoredObject]:
        everything = list(self._objects.values())
        return [each for each in everything if not tensors_only or isinstance(each.value, torch.Tensor | Chain)]

    def count(self, tensors_only: bool) -> int:
        return (len(self.listed(True)) if tensors_only else len(self._objects)) + len(self._unclaimed)

    def search(self, query: list[Id]) -> list[StoredObject]:
        """The object whose id is in the query, or else the user's objects and public datasets with every tag."""
        hosted = self._store.host.dataset_tags()
        for item in query:
            if item in self._objects or item in self._unclaimed:
                return [self.find(item)]
        wanted = set(query)
        own = [each for each in self.listed(False) if each.labels.tags and wanted <= each.labels.tags]
        names = [name for name, tags in hosted.items() if wanted <= {*tags, name, _HOSTED + name}]
        return [*own, *filter(None, map(self._public_dataset, names))]

    def _public_dataset(self, name: str) -> StoredObject | None:
        """None for a private dataset. It is asked for each time, so one that its owner has removed is gone at once."""
        parts = self._store.host.open_dataset(name).parts
        if type(parts["data"]) is Recorded:
            return None

        def part(name: str) -> StoredObject:
            return StoredObject(new_id(), self._store.admit_part(parts, name))

        dataset = PySyftDataset(part("data"), part("targets") if parts.about["targets"] else None)
        return StoredObject(
            _HOSTED + name, dataset, PySyftLabels(frozenset(parts.about["tags"]), parts.about["description"])
        )

    def deliver(self, object_id: Id, message: bytes) -> None:
        """Hold what a peer has brought, unread and out of any listing, until the user names its id."""
        size = len(message) + _UNCLAIMED_OVERHEAD
        with self._lock:
            if object_id in self._objects or object_id in self._unclaimed:
                raise PlacementError(f"node {self._store.node!r} has an object with that id already; move a copy()")
            if self._unclaimed_bytes + size > UNCLAIMED_BYTES:
                raise LimitError(
                    f"node {self._store.node!r} holds up to {UNCLAIMED_BYTES:,} bytes of moved tensors that you have "
                    "not used there yet; use or delete those first"
                )
            self._store.charge(size)
            self._unclaimed[object_id] = message
            self._unclaimed_bytes += size

    def _claim(self, object_id: Id) -> None:
        def nothing(_: Id) -> StoredObject:
            raise ObjectNotFoundError("a moved tensor cannot refer to other objects")

        if (message := self._unclaimed.get(object_id)) is not None:
            stored = PySyftReader(self._store.node, self._device, nothing).stored(frames.decode(message))
            if stored.id != object_id or not isinstance(stored.value, torch.Tensor | Chain):
                raise ProtocolError("what a peer brought under this id is not that tensor; move it again")
            self.keep(stored)

    def expect_answer(self, message: bytes, previous: bytes | None) -> tuple[bytes, "Future[bytes]"]:
        """Remember a connection's latest request and forget its previous one. Returns a key and the future reply."""
        key, answer = request_key(message), Future[bytes]()
        with self._lock:
            self._last_answers.pop(previous or b"", None)
            self._last_answers[key] = answer
            if len(self._last_answers) > _LAST_ANSWERS:
                self._last_answers.popitem(last=False)
        return key, answer

    def answer_to(self, message: bytes) -> "Future[bytes] | None":
        return self._last_answers.get(request_key(message))


def request_key(message: bytes) -> bytes:
    return hashlib.sha256(message).digest()
