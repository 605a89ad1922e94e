"""A worker process's way to ask its node. The node knows whose worker is asking, and trusts nothing else about it."""

import socket
import threading
from collections.abc import Sequence
from typing import Any

import torch

from syftnode.datasets.mapped import map_dataset
from syftnode.ops.layout import Layout
from syftnode.process import ipc
from syftnode.process.devices import Device
from syftnode.protocol import errors
from syftnode.protocol.messages import DatasetRecord
from syftnode.serde.memory import row_major
from syftnode.worker.recording.recorded import Recorded, Source, Value


def layout_of(about: dict[str, Any]) -> Layout:
    """The layout of a dataset's tensor, from what the node says of it."""
    shape = tuple(about["shape"])
    return Layout((about["dtype"], shape, row_major(shape), 0, 0))


class NodeHost:
    def __init__(self, services: socket.socket, device: Device) -> None:
        self._services = services
        self._device = device
        self._lock = threading.Lock()
        self._opened: dict[str, tuple[str, DatasetRecord]] = {}  # each with its version

    def call(self, service: str, *args: Any, upload: Sequence[Any] = ()) -> tuple[Any, list[int]]:
        with self._lock:
            ipc.send(self._services, (service, sum(map(len, upload)), *args))
            for piece in upload:
                self._services.sendall(piece)
            (failure, answer), received = ipc.receive(self._services)
        if failure:
            raise errors.from_code(failure, answer)
        return answer, received

    def dataset_tags(self) -> dict[str, tuple[str, ...]]:
        return self.call("dataset_tags")[0]

    def open_dataset(self, name: str) -> DatasetRecord:
        about, descriptors = self.call("open_dataset", name)
        if name in self._opened and self._opened[name][0] == about["version"]:
            ipc.close_all(descriptors)
            return self._opened[name][1]

        def record(tensors: dict[str, torch.Tensor], mock: DatasetRecord | None) -> DatasetRecord:
            facts = (about[fact] for fact in ("columns", "classes", "description", "tags"))
            return DatasetRecord(name, tensors["data"], tensors.get("targets"), *facts, mock=mock)  # type: ignore[misc]

        mapped = [self._device.place(map_dataset(descriptor)) for descriptor in descriptors]
        mock = record(mapped.pop(), None) if about["mock"] else None
        unseen: dict[str, torch.Tensor] = {
            part: Recorded.make(layout_of(facts), Value(Source(name, part, about["version"])))
            for part, facts in about["tensors"].items()
        }
        self._opened[name] = about["version"], record(mapped[0] if mapped else unseen, mock)
        return self._opened[name][1]
