"""A model's loss, accuracy and confusion matrix on a site's rows."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.protocol.checks import check_whole
from syftnode.protocol.errors import TrainingError
from syftnode.training.losses import LossWatch
from syftnode.training.updates import Forward, Loss, StateDict

MAX_CONFUSION_CLASSES = 2048
"""Twice ImageNet's, at 32 MiB. With more classes there is an accuracy but no matrix."""
_OPTIONAL = ("weight", "scored")


@dataclass(frozen=True, eq=False)
class Metrics:
    rows: int
    loss: float
    accuracy: float | None = None
    """None unless the model classifies."""
    confusion: torch.Tensor | None = None
    """Counts, with a row for each true class and a column for each predicted one."""
    _: KW_ONLY
    weight: float | None = None
    """What the loss is a mean over, if not the rows: the sum of their class weights, say."""
    scored: float | None = None
    """How many rows the accuracy is over, if some targets are ignored."""

    def to_value(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None or name not in _OPTIONAL}

    @classmethod
    def overall(cls, parts: Iterable["Metrics"]) -> "Metrics":
        """The metrics of all the parts' rows together. It holds one matrix at a time."""
        rows, loss, weight, right, scored, confusion = 0, 0.0, 0.0, 0.0, 0.0, None
        classified = True
        for part in parts:
            if not rows:
                confusion = part.confusion
            elif confusion is None or part.confusion is None:
                confusion = None
            elif confusion.shape == part.confusion.shape:
                confusion = confusion + part.confusion
            else:
                raise TrainingError("the confusion matrices have different numbers of classes; pass classes=[...]")
            rows += part.rows
            # A part with no weight has a loss of 0 / 0, and one with nothing scored has no accuracy.
            if own_weight := part.rows if part.weight is None else part.weight:
                loss, weight = loss + part.loss * own_weight, weight + own_weight
            if own_scored := part.rows if part.scored is None else part.scored:
                classified &= part.accuracy is not None
                right, scored = right + (part.accuracy or 0) * own_scored, scored + own_scored
        if not rows:
            raise TrainingError("there are no rows to evaluate on")
        accuracy = right / scored if classified and scored else None
        unusual = {name: each for name, each in zip(_OPTIONAL, (weight, scored), strict=True) if each != rows}
        return cls(rows, loss / weight if weight else math.nan, accuracy, confusion, **unusual)


def weighted_loss(
    loss: Loss, output: torch.Tensor, targets: torch.Tensor, loss_weight: int | None
) -> tuple[float, float | None]:
    """A batch's loss and its weight, as `TrainingSpec.loss_weight` defines it."""
    watch = LossWatch()
    with contextlib.nullcontext() if loss_weight is None else watch:
        value = loss(output, targets)
    if value.numel() != 1 or (loss_weight is not None and loss_weight >= len(watch.divisors)):
        raise TrainingError("the loss must be one number for a batch, computed alike for every batch")
    return value.item(), None if loss_weight is None else watch.divisors[loss_weight]


@torch.no_grad()
def evaluate(
    forward: Forward,
    loss: Loss,
    state: StateDict,
    source: RowSource,
    *,
    batch_size: int = 1024,
    threshold: float | None = None,
    class_axis: int | None = 1,
    ignored: Sequence[int] = (),
    loss_weight: int | None = None,
) -> Metrics:
    """`forward` is the model in evaluation mode. The last three keywords are those of `TrainingSpec`.

    With one output for a target of 0 or 1, it classifies only if given the `threshold` above which that means class 1:
    0 for logits and 0.5 for probabilities. An error from `forward` or `loss` passes through as it is.
    """
    check_whole("batch_size", batch_size, 1)

    def measure(rows: torch.Tensor) -> Metrics:
        data, truth = source.take(rows)
        output = forward(state, data)
        prediction = _predict(output, truth, threshold, class_axis)  # before the loss, which may write to the output
        value, weight = weighted_loss(loss, output, truth.clone(), loss_weight)
        if prediction is None:
            return Metrics(len(truth), value, weight=weight)
        accuracy, confusion, share = _score(*prediction, truth.flatten(), ignored)
        return Metrics(len(truth), value, accuracy, confusion, weight=weight, scored=share * len(truth))

    state = {name: tensor.clone() for name, tensor in state.items()}
    return Metrics.overall(map(measure, batches(len(source), batch_size)))


def batches(size: int, batch_size: int) -> list[torch.Tensor]:
    """A model that squeezes its output cannot take a last batch of one row, so that joins the one before."""
    starts = list(range(batch_size, size - (batch_size > 1), batch_size))
    return [rows for rows in torch.arange(size).tensor_split(starts) if len(rows)]


def _predict(
    output: torch.Tensor, truth: torch.Tensor, threshold: float | None, axis: int | None
) -> tuple[int, torch.Tensor] | None:
    """The number of classes, and the class for each target."""
    count = truth.numel()
    if threshold is not None and output.numel() == count:
        classes, predicted = 2, (output > threshold).long()
    elif axis is not None and axis < output.dim() and output.numel() == count * output.shape[axis] > count:
        classes, predicted = output.shape[axis], output.argmax(axis)
    else:
        return None
    if truth.is_floating_point() and (truth != truth.round()).any():
        return None
    check_output(output)
    return classes, predicted.flatten()


def check_output(output: torch.Tensor) -> None:
    if output.isnan().any():
        raise TrainingError("the model's output holds NaN, so it predicts no class; check the data and the training")


def read_labels(
    truth: torch.Tensor, classes: int, ignored: Sequence[int], *, strict: bool = True
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each target's class, and whether it counts. One that has no class raises if `strict`, and else does not count."""
    labels = truth.long()
    whole = labels == truth
    skipped = whole & torch.isin(labels, torch.tensor(ignored, dtype=torch.int64, device=truth.device))
    counts = whole & ~skipped & (labels >= 0) & (labels < classes)
    if strict and not (counts | skipped).all():
        raise TrainingError(f"a target is not one of the model's {classes} classes; check the model's last layer")
    return labels * counts, counts


def _score(
    classes: int, predicted: torch.Tensor, truth: torch.Tensor, ignored: Sequence[int]
) -> tuple[float | None, torch.Tensor | None, float]:
    """The accuracy, the confusion matrix, and the share of the targets that they are over."""
    labels, counts = read_labels(truth, classes, ignored)
    predicted, labels = predicted[counts], labels[counts]
    accuracy = (predicted == labels).sum().item() / len(labels) if len(labels) else None
    confusion = None
    if classes <= MAX_CONFUSION_CLASSES:
        confusion = torch.bincount(labels * classes + predicted, minlength=classes**2).view(classes, classes).cpu()
    return accuracy, confusion, len(labels) / len(truth)
