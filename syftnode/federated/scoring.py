"""`sy.evaluate`: a model's loss, accuracy and confusion matrix at each site and over all."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import torch
from msgspec import Meta, Struct
from msgspec.structs import asdict
from torch import nn

from syftnode.federated import metrics
from syftnode.federated.alignment import Alignment
from syftnode.federated.config import TrainConfig
from syftnode.federated.preparation import Remembered, Sites
from syftnode.federated.site_client import NodeSiteClient
from syftnode.federated.site_pool import SitePool
from syftnode.federated.tracing import trace_spec
from syftnode.protocol.checks import read_message
from syftnode.protocol.errors import DatasetError, ProtocolError, TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.evaluation import Metrics
from syftnode.training.rehearsal import Rehearsal
from syftnode.training.spec import TrainingSpec

_BATCH_ROWS = 512
_Finite = Annotated[float, Meta(ge=-1e308, le=1e308)]


@dataclass(frozen=True, eq=False)
class Evaluation(Metrics):
    """The metrics over all rows, and each site's own."""

    sites: dict[str, Metrics] | None = None
    classes: tuple[str, ...] = ()
    """What the confusion matrix's rows and columns stand for, if the sites name them."""

    def __repr__(self) -> str:
        def line(name: str, part: Metrics) -> str:
            accuracy = "" if part.accuracy is None else f", accuracy {part.accuracy:.4f}"
            return f"{name}: {part.rows} rows, loss {part.loss:.4g}{accuracy}"

        return "\n".join([line("overall", self), *(line(f"  {n!r}", each) for n, each in (self.sites or {}).items())])


class _MetricsAnswer(Struct, forbid_unknown_fields=True):
    rows: int
    loss: float
    accuracy: Annotated[float, Meta(ge=0, le=1)] | None = None
    confusion: torch.Tensor | None = None
    weight: _Finite | None = None
    scored: _Finite | None = None


def _read_metrics(answer: Any, rows: int, may_drop: bool) -> Metrics:
    found = read_message(answer, _MetricsAnswer, "its metrics are malformed", ProtocolError)
    counts = found.confusion
    if not (1 if may_drop else rows) <= found.rows <= rows or not (
        counts is None or (counts.dim() == 2 and counts.numel() and (counts >= 0).all())
    ):
        raise ProtocolError("its metrics are malformed: the number of rows or the confusion matrix is wrong")
    return Metrics(**asdict(found))


def _check_unambiguous(alignment: Alignment, width: int | None, columns: bool, classes: bool) -> None:
    """A model that does not remember its training could otherwise be scored with columns or classes mixed up."""
    if not columns and any(view.columns for view in alignment.views.values()):
        raise DatasetError("the sites order their columns differently; pass the model's order as columns=[...]")
    if not classes and alignment.classes and len(alignment.classes) != (width or 2):
        raise DatasetError(
            f"the model scores {width or 2} classes, and these sites have {len(alignment.classes)}; "
            "say which is which by listing the model's classes, in order, as classes=[...]"
        )


def _with_metrics(rehearsal: Rehearsal, config: TrainConfig, rows: dict[str, int]) -> TrainingSpec:
    """The spec, with the fields that let a site compute the figures that torch would give on all rows in one batch."""
    rehearsal.check()
    metrics.check_not_random(rehearsal)
    axis, ignored = metrics.classification(rehearsal)
    spec = replace(rehearsal.spec, cutoff=metrics.cutoff(rehearsal, config), class_axis=axis, ignored=ignored)
    try:
        return replace(spec, loss_weight=metrics.loss_weight(rehearsal))
    except metrics.DependsOnBatch as cause:
        if len(rows) > 1:
            raise TrainingError(
                f"{cause}, so the sites' metrics cannot be combined; evaluate on one node at a time"
            ) from None
        return replace(spec, settings=LocalSettings(batch_size=max(1, *rows.values())))


def evaluate(
    model: nn.Module,
    nodes: Sequence[Any],
    dataset: str,
    config: TrainConfig | None = None,
    *,
    columns: Sequence[str] | None = None,
    classes: Sequence[str] | Sequence[int] | None = None,
    approval_timeout: float | None = None,
    reason: str = "Evaluation of a model",
) -> Evaluation:
    """`config` gives the loss and the transform; by default they are those that `fit` last trained this model with.

    On private data the metrics are a release, so each owner has to approve.
    """
    known_columns, known_classes, known_config = Remembered.of(model)
    if config is None and known_config is True:
        raise TrainingError(
            "this model was trained with its own transform, loss or rule for gaps, which pickling it dropped; "
            "pass the config"
        )
    config = config or known_config or TrainConfig()
    clients = [NodeSiteClient(node, dataset) for node in nodes]
    sites = Sites(clients, SitePool(at_once=None), None, None)
    alignment = sites.align(model, columns, classes)
    rehearsal, width = trace_spec(model, dataset, config, sites.descriptions, alignment, layout=None)
    _check_unambiguous(alignment, width, bool(columns or known_columns), classes is not None or bool(known_classes))
    rows = {name: description.rows for name, description in sites.descriptions.items()}
    rehearsal.use(replace(rehearsal.spec, settings=LocalSettings(batch_size=_BATCH_ROWS), run=secrets.token_hex(8)))
    spec = _with_metrics(rehearsal, config, rows)
    try:
        sites.await_approval(sites.open(spec, reason, {}), approval_timeout)
        by_site = dict(
            sites.each(
                lambda client: _read_metrics(client.step("evaluate", None), rows[client.name], spec.dropna), None
            )
        )
    finally:
        sites.close(clients, final=True)
    return Evaluation(**vars(Metrics.overall(by_site.values())), sites=by_site, classes=alignment.classes)
