"""A worker process's way to ask its node. The node knows whose worker is asking, and trusts nothing else about it."""

import socket
import threading
from collections.abc import Sequence
from typing import Any

from syftnode.protocol import errors
from syftnode.protocol.messages import DatasetRecord
from syftnode.worker import ipc
from syftnode.worker.devices import Device
from syftnode.worker.mapped import map_tensors


class NodeHost:
    def __init__(self, services: socket.socket, device: Device) -> None:
        self._services = services
        self._device = device
        self._lock = threading.Lock()
        self._mapped: dict[str, tuple[str, dict[str, Any]]] = {}  # each dataset's version, and its tensors

    def call(self, service: str, *args: Any, descriptors: Sequence[int] = ()) -> tuple[Any, list[int]]:
        with self._lock:
            ipc.send(self._services, (service, *args), descriptors)
            (failure, answer), received = ipc.receive(self._services)
        if failure:
            raise errors.from_code(failure, answer)
        return answer, received

    def dataset_names(self) -> list[str]:
        return list(self.call("dataset_names")[0])

    def open_dataset(self, name: str) -> DatasetRecord:
        about, descriptors = self.call("open_dataset", name)
        version, tensors = self._mapped.get(name, (None, {}))
        if version == about["version"]:
            ipc.close_all(descriptors)
        else:
            tensors = self._device.place(map_tensors(descriptors[0]))
            self._mapped[name] = about["version"], tensors
        return DatasetRecord(name, tensors["data"], tensors.get("targets"), about["columns"], about["classes"])
