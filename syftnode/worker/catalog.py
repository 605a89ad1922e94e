"""What reaches a connection from outside its own ids: datasets, searches, published objects and peers' deliveries."""

from collections.abc import Callable
from typing import Any

import torch

from syftnode.datasets.frames import usable_columns
from syftnode.datasets.parts import Parts
from syftnode.datasets.schema import as_stored, find_field, for_users, part_of
from syftnode.ops.layout import Layout
from syftnode.process.devices import Device
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import ObjectNotFoundError, OperationError
from syftnode.serde import blob_file
from syftnode.serde.blob_reader import BlobFileReader
from syftnode.serde.tensors import compact, labels, set_labels
from syftnode.tensors.kind import TensorKind
from syftnode.worker.recording.recorded import memory_of
from syftnode.worker.store import Namespace, OpenedDataset, Outgoing, Unloaded, as_entry


class Catalog:
    def __init__(self, namespace: Namespace, device: Device) -> None:
        self._namespace = namespace
        self._store = namespace.store
        self._host = namespace.store.host
        self._device = device

    def questions(self) -> dict[int, Callable[[Any], Any]]:
        return {
            Code.LIST_DATASETS: lambda _: list(self._host.dataset_tags()),
            Code.OPEN_DATASET: lambda message: self._lend_dataset(self._host.open_dataset(message.name)),
            Code.GET_SCHEMA: self._schema,
            Code.OPEN_COLUMN: self._lend_column,
            Code.SEARCH: self._search,
            Code.PUBLISH: self._publish,
            Code.UNPUBLISH: lambda message: self._host.call("unpublish", message.tags)[0],
            Code.HAS_PEER: lambda message: self._host.call("has_peer", message.identity)[0],
            Code.EXPECT: lambda _: self._host.call("expect")[0],
            Code.SEND_TO_PEER: self._send_to_peer,
            Code.CLAIM: lambda message: self._namespace.lend(
                self._unpack(self._host.call("claim", message.ticket)[1][0])
            ),
        }

    def _schema(self, message: m.GetSchema) -> dict[str, Any]:
        about = self._host.open_dataset(message.dataset).about
        more = {"usable": list(usable_columns(about)), "own_mock": bool(about.get("mock"))}
        return for_users(about) | more | {"stored": as_stored(about)}

    def _lend_part(self, parts: Parts, part: str) -> m.Held:
        return self._namespace.lend(self._store.admit_part(parts, part))

    def _lend_dataset(self, dataset: OpenedDataset) -> m.DatasetRecord:
        def record(parts: Parts, mock: m.DatasetRecord | None) -> m.DatasetRecord:
            targets = self._lend_part(parts, "targets") if "targets" in dataset.about["tensors"] else None
            facts = (dataset.about[fact] for fact in ("columns", "classes", "description", "tags"))
            return m.DatasetRecord(dataset.name, self._lend_part(parts, "data"), targets, *facts, mock=mock)  # type: ignore[misc]

        return record(dataset.parts, record(dataset.mock, None) if dataset.mock else None)

    def _lend_column(self, message: m.OpenColumn) -> m.Held:
        dataset = self._host.open_dataset(message.dataset)
        held = self._namespace.entry(message.data)
        for parts in filter(None, (dataset.parts, dataset.mock)):
            if isinstance(held, torch.Tensor) and memory_of(held) is memory_of(parts["data"]):
                return self._lend_part(parts, part_of(find_field(dataset.about, message.column)))
        # Its rows may be others now, and would not match those that the client has.
        raise ObjectNotFoundError(f"the dataset {dataset.name!r} has changed since it was opened; open it again")

    def _search(self, message: m.Search) -> list[Any]:
        """The user's own objects, then datasets, then what anybody has published."""
        wanted = set(message.tags)
        own = [entry for entry in self._store.objects() if getattr(entry, "tags", None) and wanted <= set(entry.tags)]
        names = [name for name, tags in self._host.dataset_tags().items() if tags and wanted <= set(tags)]
        datasets = [self._host.open_dataset(name) for name in names]
        published = {row[0]: row for row in self._host.call("find_published", message.tags)[0]}
        lent = []
        for entry in own:
            # A copy that one of the user's connections has loaded may have been changed since, so it is found afresh.
            if getattr(entry, "loaded_from", None) not in published:
                row = published.pop(getattr(entry, "published_as", None), None)
                lent.append(self._namespace.lend(entry)._replace(publisher=row and row[1]))
        return [*lent, *map(self._lend_dataset, datasets), *(self._lend_published(*row) for row in published.values())]

    def _lend_published(
        self, number: int, publisher: str, tags: Any, description: Any, kind: Any, layout: Any
    ) -> m.Held:
        """It is read only when it is used, so that what others publish cannot fill this user's quota."""

        def load() -> Any:
            entry = self._unpack(self._host.call("open_published", number)[1][0])
            set_labels(entry, tags, description)
            entry.loaded_from = number
            return entry

        return m.Held(self._namespace.name(Unloaded(load)), kind, layout, tags, description, publisher)

    def _pack(self, object_id: m.Id) -> list[Any]:
        writer = Outgoing(self._store)
        tree = writer.value(self._namespace.resolve(object_id))
        return blob_file.pack(tree, writer.blobs)

    def _unpack(self, descriptor: int) -> Any:
        reader = BlobFileReader(descriptor)
        return as_entry(self._store.admit(reader.value(reader.tree), self._device))

    def _publish(self, message: m.Publish) -> None:
        entry = self._namespace.entry(message.id)
        tags, description = labels(entry)
        pieces = self._pack(message.id)
        if not tags:
            raise OperationError("others find a published object by its tags; tag() it first")
        is_tensor = isinstance(entry, torch.Tensor)
        kind, layout = facts_of_copy(entry) if is_tensor else self._namespace.facts(entry)
        entry.published_as = self._host.call("publish", tags, description, kind, layout, upload=pieces)[0]

    def _send_to_peer(self, message: m.SendToPeer) -> bool:
        return self._host.call("send_to_peer", message.identity, message.ticket, upload=self._pack(message.id))[0]


def facts_of_copy(tensor: torch.Tensor) -> tuple[int, m.WireLayout]:
    """The type code and layout that a published tensor will have: compact, and its reader's own."""
    dtype, shape, strides, _, _ = Layout.of(tensor.clone() if isinstance(tensor, TensorKind) else compact(tensor)).wire
    return int(Code.TENSOR), (dtype, shape, strides, 0, 0)
