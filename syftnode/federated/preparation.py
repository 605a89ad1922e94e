"""Before round one: the sites are checked against each other, the plans are built, and the jobs are opened."""

import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import nn

from syftnode.federated.alignment import Alignment, align
from syftnode.federated.config import TrainConfig
from syftnode.federated.crew import Crew
from syftnode.federated.links import Description, SiteLink
from syftnode.protocol.errors import DatasetError, RequestDeniedError, RequestTimeoutError, SyftError, TrainingError
from syftnode.protocol.messages import JobState
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.requests import status_line
from syftnode.tensors.programs import Plan
from syftnode.training.job import Job

_EXAMPLE_ROWS = 2
_POLL_SECONDS = 0.25

# The attribute in which a trained model remembers the columns and classes that it was trained with.
REMEMBERED = "syftnode_schema"

# Each trained model's last configuration. It may hold a lambda, so it is kept beside the model and not pickled with it.
TRAINED_WITH: weakref.WeakKeyDictionary[nn.Module, TrainConfig] = weakref.WeakKeyDictionary()


class Sites:
    """The sites of one run. With `least`, those that fail before round one are left out while so many remain."""

    def __init__(self, links: Sequence[SiteLink], crew: Crew, least: int | None, seconds: float | None) -> None:
        self.names = [link.name for link in links]
        if not links or len(set(self.names)) != len(links):
            raise TrainingError(f"a run needs one or more nodes with different ids, and these are {self.names[:10]}")
        self.links = list(links)
        self.crew = crew
        self.absent: dict[str, str] = {}
        self._least = len(links) if least is None else least
        self._seconds = seconds
        self.descriptions: dict[str, Description] = dict(self.each(lambda link: link.describe(), seconds))

    def each(
        self, task: Callable[[SiteLink], Any], seconds: float | None, links: Sequence[SiteLink] | None = None
    ) -> Iterator[tuple[str, Any]]:
        """The sites' results, in the sites' order."""
        outcomes = dict(self.crew.ask(self.links if links is None else links, task, seconds))
        for link in [link for link in self.links if link in outcomes]:
            if isinstance(error := outcomes[link], SyftError):
                self.links.remove(link)
                self.absent[link.name] = str(error)
                if len(self.links) < self._least:
                    raise type(error)(f"site {link.name!r} cannot take part: {error}") from None
            else:
                yield link.name, outcomes[link]

    def align(self, model: nn.Module, columns: Any, classes: Any) -> Alignment:
        known_columns, known_classes = getattr(model, REMEMBERED, (None, None))
        schemas = {name: description.schema for name, description in self.descriptions.items()}
        named = next(iter(schemas.values()))
        columns, classes = columns or (named.columns and known_columns), classes or (named.classes and known_classes)
        return align(schemas, columns=columns or None, classes=classes or None)

    def open(self, template: Job, alignment: Alignment, reason: str, kept: Mapping[str, str]) -> dict[str, JobState]:
        """File the job at each site, but for those whose id is `kept` from before."""

        def file(link: SiteLink) -> JobState:
            return link.open(
                kept.get(link.name) or replace(template, site=link.name, view=alignment.views[link.name]), reason
            )

        return dict(self.each(file, self._seconds and max(self._seconds, 120)))  # A node checks the job first.

    def await_approval(self, states: dict[str, JobState], timeout: float | None) -> None:
        start = time.monotonic()

        def refreshed(link: SiteLink) -> JobState:
            state = link.open(states[link.name].id, "")
            if state.status == "pending" and timeout is not None and time.monotonic() - start > timeout:
                raise RequestTimeoutError(f"its owner did not approve job {state.id} within {timeout:g} seconds")
            if state.status not in ("pending", "active"):
                said = f": {state.note!r}" if state.note else ""
                raise RequestDeniedError(f"job {state.id} is {state.status}{said}; talk to the node's owner")
            return state

        with status_line() as show:
            while waiting := [link for link in self.links if states[link.name].status != "active"]:
                jobs = ", ".join(f"{states[link.name].id} on {link.name!r}" for link in waiting)
                show(f"Waiting for the owners to approve {jobs} ({time.monotonic() - start:.0f} s)")
                time.sleep(_POLL_SECONDS)
                states.update(self.each(refreshed, self._seconds, waiting))

    def close(self, links: Sequence[SiteLink], final: bool) -> None:
        """A site that has gone needs no closing, so failures here are dropped."""
        for _ in self.crew.ask(links, lambda link: link.close(final), 10):
            pass


class Plans(NamedTuple):
    model: Plan
    loss: str | Plan
    transform: Plan | None
    cutoff: float | None
    width: int | None  # the number of scores for each row, if that is what the model gives


def _as_plan(code: Any, *example: torch.Tensor) -> Plan:
    return code if isinstance(code, Plan) and code.is_built else Plan.from_module(code, *example)


def _try_out(plan: Plan, *example: torch.Tensor) -> Any:
    inputs = [given.to(each.dtype) for given, each in zip(example, plan.program.inputs, strict=False)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        return plan.program([tensor.detach().cpu().clone() for tensor in plan.state_tensors()], inputs, False)


def build_plans(model: nn.Module, loss: Any, transform: Any, site: Description, alignment: Alignment) -> Plans:
    if any(isinstance(tensor, TensorLayer) for tensor in model.state_dict().values()):
        raise TrainingError("the model must be here, and not on a node; call get() on it first")
    precision = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)
    data_dtype, target_dtype = (precision if dtype.is_floating_point else dtype for dtype in site.dtypes)
    row_shape = (len(alignment.columns),) if alignment.columns else site.schema.row_shape
    batch = torch.zeros(_EXAMPLE_ROWS, *row_shape, dtype=data_dtype)
    if transform is not None:
        transform = _as_plan(transform, batch)
        batch = _try_out(transform, batch)
    plan = _as_plan(model, batch.to(precision) if batch.is_floating_point() else batch)
    output = _try_out(plan, batch)
    if not isinstance(output, torch.Tensor):
        raise TrainingError("the model must return one tensor; wrap it in a module that picks the scores")

    targets = torch.zeros(_EXAMPLE_ROWS, *site.schema.target_shape, dtype=target_dtype)
    cutoff = {"bce_with_logits": 0.0, "bce": 0.5}.get(loss) if isinstance(loss, str) else None
    if not isinstance(loss, str):
        cutoff = {nn.BCEWithLogitsLoss: 0.0, nn.BCELoss: 0.5}.get(type(loss))
        loss = _as_plan(loss, output, torch.zeros_like(output) if output.numel() == targets.numel() else targets)
    width = output.shape[1] if output.dim() > 1 and output.shape[1] > 1 else None
    if alignment.classes and len(alignment.classes) > (width or 2):
        raise DatasetError(
            f"the sites have {len(alignment.classes)} classes, and the model scores {width or 2}; widen its last layer"
        )
    return Plans(plan, loss, transform, cutoff, width)
