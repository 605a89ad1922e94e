"""Before round one: the sites are checked against each other, the plans are built, and the jobs are opened."""

import contextlib
import time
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
from syftnode.training.updates import Layout

_EXAMPLE_ROWS = 2
_POLL_SECONDS = 0.25

_REMEMBERED = "syftnode_training"


class Remembered(tuple[Any, ...]):
    """What a trained model keeps: its columns, its classes, and its configuration or whether that has been lost.

    A copy of the model has all three. A pickle drops the configuration, which may hold a lambda.
    """

    @classmethod
    def of(cls, model: nn.Module) -> tuple[Any, ...]:
        return getattr(model, _REMEMBERED, ((), (), None))

    @classmethod
    def keep(cls, model: nn.Module, alignment: Alignment, config: TrainConfig) -> None:
        setattr(model, _REMEMBERED, cls((alignment.columns, alignment.classes, config)))

    def __deepcopy__(self, memo: object) -> "Remembered":
        return self

    def __reduce__(self) -> Any:
        columns, classes, config = self
        return tuple, ((columns, classes, config.transform is not None or config.loss != TrainConfig.loss),)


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
        known_columns, known_classes, _ = Remembered.of(model)
        schemas = {name: description.schema for name, description in self.descriptions.items()}
        named = next(iter(schemas.values()))
        columns, classes = columns or (named.columns and known_columns), classes or (named.classes and known_classes)
        return align(schemas, columns=columns or None, classes=classes or None)

    def open(self, template: Job, reason: str, kept: Mapping[str, str]) -> dict[str, JobState]:
        """File the job at each site, but for those whose id is `kept` from before."""

        def file(link: SiteLink) -> JobState:
            return link.open(kept.get(link.name) or replace(template, site=link.name), reason)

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


def _try_out(plan: Plan, *example: torch.Tensor, training: bool = False) -> Any:
    inputs = [given.to(each.dtype) for given, each in zip(example, plan.program.inputs, strict=False)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        return plan.program([tensor.detach().cpu().clone() for tensor in plan.state_tensors()], inputs, training)


@contextlib.contextmanager
def _in_eval_mode(modules: Sequence[nn.Module]) -> Iterator[None]:
    """These stay in evaluation mode, whatever mode the tracer puts the model in."""
    before = [module.training for module in modules]
    for module in modules:
        vars(module).update(training=False, train=lambda mode=True, module=module: module)
    try:
        yield
    finally:
        for module, training in zip(modules, before, strict=True):
            del vars(module)["train"]
            module.training = training


def _trace_model(model: nn.Module, batch: torch.Tensor, layout: Layout | None, private: bool) -> Plan:
    """Normalisation whose running statistics are frozen uses them in training too, as it will in evaluation."""
    entries = model.state_dict(keep_vars=True)
    live = {id(entries[name]) for name in layout.buffers} if layout else set()
    tracking = [each for each in model.modules() if isinstance(getattr(each, "running_mean", None), torch.Tensor)]
    frozen = [each for each in tracking if layout and id(each.running_mean) not in live]
    if frozen and isinstance(model, Plan) and model.is_built:
        raise TrainingError(
            "a built plan's running statistics cannot be frozen; pass the module that it was built from"
        )
    if private and any(
        isinstance(each, nn.modules.batchnorm._BatchNorm) and each not in frozen for each in model.modules()
    ):
        raise TrainingError("batch normalisation mixes rows, so it cannot be private; freeze it, or use nn.GroupNorm")
    with _in_eval_mode(frozen):
        return _as_plan(model, batch)


def _check_loss(loss: Any, width: int | None, row_by_row: bool) -> None:
    if width is None and (loss in ("cross_entropy", "nll") or isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss)):
        raise TrainingError(
            "this loss needs a score for each class, and the model gives one; use loss='bce_with_logits' or loss='mse'"
        )
    if getattr(loss, "reduction", "mean") not in ("mean", "batchmean"):
        raise TrainingError("the loss must be a mean over the batch; use reduction='mean', and scale the learning rate")
    if row_by_row and isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) and loss.weight is not None:
        raise TrainingError(
            "a mean with class weights is not a mean of rows' losses, which private training and evaluation need; "
            "give a config with loss='cross_entropy', or a function that multiplies each row's loss by its weight"
        )


def build_plans(
    model: nn.Module,
    config: TrainConfig,
    sites: Mapping[str, Description],
    alignment: Alignment,
    layout: Layout | None,
    private: bool = False,
) -> Plans:
    """With no layout, they are for an evaluation."""
    if any(isinstance(tensor, TensorLayer) for tensor in model.state_dict().values()):
        raise TrainingError("the model must be here, and not on a node; call get() on it first")
    site, loss, transform = next(iter(sites.values())), config.loss, config.transform
    precision = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)
    data_dtype, target_dtype = (precision if dtype.is_floating_point else dtype for dtype in site.dtypes)
    row_shape = (len(alignment.columns),) if alignment.columns else site.schema.row_shape
    batch = torch.zeros(_EXAMPLE_ROWS, *row_shape, dtype=data_dtype)
    if transform is not None:
        transform = _as_plan(transform, batch)
        batch = _try_out(transform, batch)
    plan = _trace_model(model, batch.to(precision) if batch.is_floating_point() else batch, layout, private)
    output = _try_out(plan, batch)
    if not isinstance(output, torch.Tensor):
        raise TrainingError("the model must return one tensor; wrap it in a module that picks the scores")

    width = output.shape[1] if output.dim() > 1 and output.shape[1] > 1 else None
    _check_loss(loss, width, row_by_row=private or layout is None)
    if alignment.classes and len(alignment.classes) > (width or 2):
        raise DatasetError(
            f"the sites have {len(alignment.classes)} classes, and the model scores {width or 2}; widen its last layer"
        )
    if layout and not (private or config.drop_last):
        _check_last_batch(plan, batch, output, {name: each.rows for name, each in sites.items()}, config.batch_size)

    targets = torch.zeros(_EXAMPLE_ROWS, *site.schema.target_shape, dtype=target_dtype)
    cutoff = {"bce_with_logits": 0.0, "bce": 0.5}.get(loss) if isinstance(loss, str) else None
    if not isinstance(loss, str):
        cutoff = {nn.BCEWithLogitsLoss: 0.0, nn.BCELoss: 0.5}.get(type(loss))
        loss = _as_plan(loss, output, torch.zeros_like(output) if output.numel() == targets.numel() else targets)
    return Plans(plan, loss, transform, cutoff, width)


def _check_last_batch(
    plan: Plan, batch: torch.Tensor, output: torch.Tensor, rows: Mapping[str, int], size: int
) -> None:
    """Found here, since on private data it would fail after the approval, and its cause would be hidden."""
    lone = [name for name, count in rows.items() if count % size == 1]
    if lone:
        with contextlib.suppress(Exception):
            if _try_out(plan, batch[:1], training=True).dim() == output.dim():
                return
        raise TrainingError(
            f"the last batch at site {lone[0]!r} would be one row, which this model cannot train on; "
            "use drop_last=True, or another batch_size"
        )
