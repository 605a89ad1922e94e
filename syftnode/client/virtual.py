"""A node inside this process, behind the same codec and router as one across a network."""

import itertools
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from syftnode.client.base import BaseWorker
from syftnode.ops import internals
from syftnode.process.devices import Device
from syftnode.protocol.errors import DatasetError, ObjectNotFoundError, no_such_dataset
from syftnode.protocol.messages import DatasetRecord, Id
from syftnode.serde import deserialize, serialize
from syftnode.serde.codecs import find_codec
from syftnode.serde.tensors import labels, set_labels
from syftnode.tensors.sharing import OWN_DEALER
from syftnode.training.made_up import labels_of
from syftnode.training.spec import digest_tensors
from syftnode.worker.router import Router
from syftnode.worker.store import Store

_UNNAMED = itertools.count(1)


class _Tables:
    """The node around a VirtualWorker: datasets that were given as tensors, and no other user."""

    def __init__(self, node: str, datasets: Mapping[str, Any]) -> None:
        self._node = node
        self._secret = secrets.token_bytes(32)
        self._records = {name: self._record(name, given) for name, given in datasets.items()}
        self._described: dict[str, Any] = {}

    @staticmethod
    def _record(name: str, given: Any) -> DatasetRecord:
        data, targets = given if isinstance(given, tuple | list) else (given, None)
        data, targets = (None if each is None else torch.as_tensor(each).detach().clone() for each in (data, targets))
        if data is None or not data.dim() or (targets is not None and targets.shape[:1] != data.shape[:1]):
            raise DatasetError(f"dataset {name!r} must be (data, targets), with one target for each row of data")
        return DatasetRecord(name, data, targets)

    def dataset_tags(self) -> dict[str, tuple[str, ...]]:
        return dict.fromkeys(self._records, ())

    def open_dataset(self, name: str) -> DatasetRecord:
        if name not in self._records:
            raise no_such_dataset(self._node, name, list(self._records))
        return self._records[name]

    def call(self, service: str, *args: Any, upload: Sequence[Any] = ()) -> tuple[Any, list[int]]:
        if service == "find_published" or (service == "list_requests" and not args[0]):
            return (), []
        if service == "secret":
            return self._secret, []
        if service == "describe_dataset":
            if args[0] not in self._described:
                _, data, targets, *_ = self.open_dataset(args[0])
                labels = None if targets is None else labels_of(targets)
                version = digest_tensors([data] if targets is None else [data, targets])
                self._described[args[0]] = labels and tuple(labels), version
            return self._described[args[0]], []
        if service in ("budget", "sign_sharing"):
            return None, []
        if service in ("publish", "unpublish", "has_peer"):
            return 0, []
        raise ObjectNotFoundError(f"the VirtualWorker {self._node!r} has no owner, private data or peers")


def _own_copy(obj: Any) -> Any:
    if not isinstance(obj, torch.Tensor):
        return deserialize(serialize(obj))
    copy = obj.detach().clone()
    set_labels(copy, *labels(obj))
    return copy


class VirtualWorker(BaseWorker):
    """For tests, teaching and simulation. It has no process of its own, so no memory quota and no shield from crashes.

    `data` are tagged objects for `search` to find, and `datasets` maps names to `(data, targets)`.
    """

    def __init__(
        self,
        hook: object = None,
        id: str | int | None = None,
        data: Iterable[Any] | None = None,
        verbose: bool = False,
        *,
        datasets: Mapping[str, Any] | None = None,
        codec: str = "msgpack",
        device: str = "cpu",
    ) -> None:
        if hook is not None and not hasattr(type(hook), "local_worker"):
            raise TypeError('the first argument is a TorchHook; name the worker with VirtualWorker(id="bob")')
        name = f"worker-{next(_UNNAMED)}" if id is None else str(id)
        wire = find_codec(codec)

        def transmit(frame: bytes) -> None:
            with internals.pristine():
                session.receive(frame)

        super().__init__(name, wire, transmit)
        self._store = store = Store(name, _Tables(name, datasets or {}))
        self.load_data(data or ())
        self._session = session = Router(store, wire, self.channel.deliver, Device(device))
        self.verbose = verbose

    def load_data(self, data: Iterable[Any]) -> None:
        """Keep copies of these tagged objects, for `search` to find."""
        self._store.pinned += map(_own_copy, data)

    @property
    def _objects(self) -> dict[Id, Any]:
        """What pointers refer to, by id, which PySyft 0.2's programs look at under this name."""
        self.synchronize()
        return dict(self._session.objects)

    def _disconnect(self) -> None:
        self._session.close()


@cache
def default_worker() -> VirtualWorker:
    """`sy.local_worker`: a VirtualWorker called "me" that is always at hand."""
    return VirtualWorker(id="me")


OWN_DEALER.append(default_worker)
