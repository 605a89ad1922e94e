"""How a coordinator reaches a site: the interface that its rounds use, and the one for a real node."""

from typing import Any, NamedTuple, Protocol

import torch

from syftnode.client.base import BaseWorker
from syftnode.datasets.labels import Labels
from syftnode.federated.alignment import Schema, Targets
from syftnode.protocol import messages as m
from syftnode.protocol.errors import TrainingError
from syftnode.protocol.job_calls import EndJob, FileJob, StepJob, TakeUpJob, WithValue
from syftnode.tensors.pointer.requests import next_state
from syftnode.training.gaps import Gaps
from syftnode.training.spec import TrainingSpec
from syftnode.training.view import Names


class Description(NamedTuple):
    schema: Schema
    rows: int
    dtypes: tuple[torch.dtype, torch.dtype]  # of the data and the targets
    signer: bytes
    labels: Labels | None
    version: str
    """It changes when the data does."""
    gaps: Gaps

    @classmethod
    def of(
        cls, data: torch.Tensor, targets: torch.Tensor, names: Names, *others: Any, several: Targets = ()
    ) -> "Description":
        schema = Schema(tuple(data.shape[1:]), tuple(names[0]), tuple(names[1]), tuple(targets.shape[1:]), several)
        return cls(schema, len(data), (data.dtype, targets.dtype), *others)


class SiteClient(Protocol):
    name: str

    def describe(self) -> Description: ...

    def open(self, spec: TrainingSpec | str, reason: str) -> m.JobState:
        """File a job with this spec, or take up the one with this id. Later steps are for that job."""

    def step(self, step: str, given: Any) -> Any: ...

    def cancel(self) -> None:
        """Stop the step under way. Another thread calls it."""

    def close(self, final: bool) -> None: ...


class NodeSiteClient:
    def __init__(self, node: BaseWorker, dataset: str, patience: float | None = None) -> None:
        """With `patience`, a node that has been out of reach for that many seconds is waited for no longer."""
        if not isinstance(node, BaseWorker):
            raise TypeError(f"expected nodes from sy.connect() or sy.VirtualWorker(), not a {type(node).__name__}")
        self.name = node.id
        self._node, self._dataset = node, dataset
        self._job: str | None = None
        self._patience = patience
        self._is_direct = False  # whether its job's calls go to the node process, and not through the worker
        # The spec of a job that lives in the worker, and `restarts` when it was opened.
        self._public: tuple[TrainingSpec, int] | None = None

    @property
    def restarts(self) -> int:
        return self._node.channel.restarts

    def _ask(self, message: Any) -> Any:
        with self._node.channel.within(self._patience):
            return self._node.channel.ask(message)

    def describe(self) -> Description:
        with self._node.channel.within(self._patience):
            found = self._node.datasets[self._dataset]
        if found.targets is None:
            raise TrainingError(
                f"{self._dataset!r} on {self.name!r} has no targets; its owner names them with --target"
            )
        signer, (labels, version) = self._ask(m.GetSigner(self._dataset)), self._ask(m.DescribeDataset(self._dataset))
        self._is_direct = found.private and self._node.channel.takes_job_calls
        schema = self._ask(m.GetSchema(self._dataset))
        if schema["table"] and not found.columns:
            raise TrainingError(f"{self._dataset!r} on {self.name!r} has no column of numbers to be a model's input")
        levels = {each["name"]: tuple(each["levels"]) for each in schema["columns"] if each["type"] == "category"}
        several = tuple((name, levels.get(name, ())) for name in schema["targets"] if len(schema["targets"]) > 1)
        facts = signer, Labels.from_value(labels), str(version), Gaps.published(schema["gaps"], labels)
        return Description.of(found.data, found.targets, (found.columns, found.classes), *facts, several=several)

    def open(self, spec: TrainingSpec | str, reason: str) -> m.JobState:
        if self._is_direct:
            call = TakeUpJob(spec) if isinstance(spec, str) else WithValue(FileJob(spec.kind, reason), spec.to_value())
            state = m.JobState(*self._ask(call))
        else:
            state = self._ask(m.OpenJob(spec if isinstance(spec, str) else spec.to_value(), reason))
        self._job = state.id
        if isinstance(spec, TrainingSpec) and state.id.startswith(m.PUBLIC_PREFIX):
            self._public = spec, self.restarts
        return state

    def await_decision(self, seconds: float) -> m.JobState:
        """The job's state once it is no longer pending, or else after so many seconds."""
        assert self._job is not None
        with self._node.channel.within(self._patience):
            next_state(self._node, self._job, "pending", seconds)
        return self.open(self._job, "")

    def step(self, step: str, given: Any) -> Any:
        assert self._job is not None
        if self._is_direct:
            return self._ask(WithValue(StepJob(self._job, step), given))
        if self._public and self._public[1] != self.restarts:
            self.open(self._public[0], "")
        return self._ask(m.JobStep(self._job, step, given))

    def cancel(self) -> None:
        self._node.channel.cancel()

    def close(self, final: bool) -> None:
        if self._job is not None:
            self._ask((EndJob if self._is_direct else m.CloseJob)(self._job, final))
