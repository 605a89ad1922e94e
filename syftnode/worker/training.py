"""A connection's training jobs and noised queries. On public data they run here; on private data the node has them."""

import select
import socket
from collections.abc import Callable
from typing import Any

import torch

from syftnode.datasets.labels import Labels
from syftnode.privacy.accounting import dp_library
from syftnode.privacy.queries import answer_query, read_query
from syftnode.privacy.secure_sum import Keys
from syftnode.process import ipc
from syftnode.process.devices import Device
from syftnode.protocol import errors
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import LimitError, ObjectNotFoundError, SyftError, TrainingError
from syftnode.serde import blob_file
from syftnode.serde.blob_reader import BlobFileReader
from syftnode.training.made_up import Form
from syftnode.training.rehearsal import Rehearsal, made_up_for_site
from syftnode.training.site import Rows, Site, Trainer
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.worker.store import Outgoing, Store

_OPEN_JOBS = 64  # on public data, for one connection
_POLL_SECONDS = 0.1


class Training:
    def __init__(self, store: Store, device: Device, refusal: Callable[[], SyftError | None]) -> None:
        self._store = store
        self._host = store.host
        self._device = device
        self._refusal = refusal
        self._sites: dict[str, Site] = {}

    def questions(self) -> dict[int, Callable[[Any], Any]]:
        return {
            Code.GET_SIGNER: self._signer,
            Code.OPEN_JOB: self._open,
            Code.JOB_STEP: self._step,
            Code.CLOSE_JOB: self._close,
            Code.QUERY: self._query,
            Code.DESCRIBE_DATASET: lambda message: self._host.call("describe_dataset", message.dataset)[0],
            Code.GET_BUDGET: lambda message: self._host.call("budget", message.dataset)[0],
        }

    def _check(self) -> None:
        if refusal := self._refusal():
            raise refusal

    def _pack(self, value: Any) -> list[Any]:
        writer = Outgoing(self._store)
        return blob_file.pack(writer.value(value), writer.blobs)

    def _keys(self) -> Keys:
        """For public data. They are not the node's own, since a worker could sign anything with them."""
        return Keys.from_secret(self._host.call("secret")[0])

    def _is_private(self, dataset: m.DatasetRecord) -> bool:
        return self._store.is_private(dataset.data)

    def _signer(self, message: m.GetSigner) -> bytes:
        private = self._is_private(self._host.open_dataset(message.dataset))
        return self._host.call("signer")[0] if private else self._keys().public

    def _open(self, message: m.OpenJob) -> m.JobState:
        if isinstance(message.job, str):
            return m.JobState(*self._host.call("job_state", message.job)[0])
        job = TrainingSpec.from_value(message.job)
        dataset = self._host.open_dataset(job.dataset)
        if self._is_private(dataset):
            return m.JobState(*self._host.call("file_job", message.reason, upload=self._pack(job.to_value()))[0])
        if dataset.targets is None:
            raise TrainingError(f"the dataset {job.dataset!r} has no targets; its owner can name them with --target")
        if len(self._sites) >= _OPEN_JOBS:
            raise LimitError(f"a connection may have {_OPEN_JOBS} jobs open; close one, or connect again")
        self._store.check_readable([plan_state(plan) for plan in job.plans.values()])
        cost = job.dp and job.dp.mechanism(job.settings, len(dataset.data), job.rounds)[1]
        rows = Rows(dataset.data, dataset.targets, (dataset.columns, dataset.classes))
        labels = Labels.from_value(self._host.call("describe_dataset", job.dataset)[0][0])
        Rehearsal(job, made_up_for_site(job, Form.of(rows.data), Form.of(rows.targets), rows.names, labels)).check()
        call = None if self._device.is_cpu else self._device.call
        trainer = Trainer(job, lambda: rows, self._device.device, call, self._check)
        name = f"public-{job.run}"
        self._sites[name] = Site(job, self._keys(), trainer)
        return m.JobState(name, "active", job.rounds, cost.epsilon if cost else None)

    def _step(self, message: m.JobStep) -> Any:
        self._check()
        if message.job in self._sites:
            self._store.check_readable(message.given)
            return self._sites[message.job].answer(message.step, message.given)
        if message.job.startswith("public-"):
            raise ObjectNotFoundError("this job was closed, or lost when the worker was restarted; start the run again")
        _, (line,) = self._host.call("job_step", message.job, message.step, upload=self._pack(message.given))
        _, (file,) = self._await(line)
        reader = BlobFileReader(file)
        return reader.value(reader.tree)

    def _await(self, descriptor: int) -> tuple[Any, list[int]]:
        """The answer to a service that takes long. Hanging up tells the node to stop."""
        with socket.socket(fileno=descriptor) as line:
            poller = select.poll()
            poller.register(line, select.POLLIN)
            while not poller.poll(1000 * _POLL_SECONDS):
                self._check()
            (failure, answer), received = ipc.receive(line)
        if failure:
            raise errors.from_code(failure, answer)
        return answer, received

    def _close(self, message: m.CloseJob) -> None:
        if self._sites.pop(message.job, None) is None and not message.job.startswith("public-"):
            self._host.call("close_job", message.job, message.final)

    def _query(self, message: m.Query) -> Any:
        dataset = self._host.open_dataset(message.dataset)
        dataset = dataset.mock if message.on_mock and dataset.mock else dataset
        tensors: dict[str, torch.Tensor] = {"data": dataset.data, "targets": dataset.targets}
        # All that can be wrong with it is found here, before anything is charged.
        epsilon = read_query(message.query, tensors)[0].epsilon
        dp_library("opendp")
        if not self._is_private(dataset):
            return answer_query(message.query, tensors)
        _, (line,) = self._host.call("query", message.dataset, float(epsilon), message.query)
        return self._await(line)[0]
