"""A model's loss, accuracy and confusion matrix on a site's rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from syftnode.protocol.errors import TrainingError
from syftnode.training.checks import check_whole
from syftnode.training.loop import count_rows
from syftnode.training.updates import Forward, Loss, State

MAX_CONFUSION_CLASSES = 2048
"""Twice ImageNet's, at 32 MiB. With more classes there is an accuracy but no matrix."""


@dataclass(frozen=True, eq=False)
class Metrics:
    rows: int
    loss: float
    accuracy: float | None = None
    """None unless the model classifies."""
    confusion: torch.Tensor | None = None
    """Counts, with a row for each true class and a column for each predicted one."""

    @classmethod
    def overall(cls, parts: Iterable["Metrics"]) -> "Metrics":
        """The metrics of all the parts' rows together. It holds one matrix at a time."""
        rows, loss, right, confusion = 0, 0.0, 0.0, None
        classified = True
        for part in parts:
            if not rows:
                confusion = part.confusion
            elif confusion is None or part.confusion is None:
                confusion = None
            elif confusion.shape == part.confusion.shape:
                confusion = confusion + part.confusion
            else:
                raise TrainingError("the confusion matrices are of different classes; align the sites first")
            rows, loss = rows + part.rows, loss + part.loss * part.rows
            classified &= part.accuracy is not None
            right += (part.accuracy or 0) * part.rows
        if not rows:
            raise TrainingError("there are no rows to evaluate on")
        return cls(rows, loss / rows, right / rows if classified else None, confusion)


@torch.no_grad()
def evaluate(
    forward: Forward,
    loss: Loss,
    state: State,
    data: torch.Tensor,
    targets: torch.Tensor,
    *,
    batch_size: int = 1024,
    threshold: float | None = None,
) -> Metrics:
    """`forward` is the model in evaluation mode. It classifies if it scores integer targets along dimension 1.

    With one output for a target of 0 or 1, it classifies only if given the `threshold` above which that means class 1:
    0 for logits and 0.5 for probabilities. An error from `forward` or `loss` passes through as it is.
    """
    check_whole("batch_size", batch_size, 1)
    state = {name: tensor.clone() for name, tensor in state.items()}

    def measure(start: int) -> Metrics:
        truth = targets[start : start + batch_size]
        output = forward(state, data[start : start + batch_size].clone())
        value = loss(output, truth.clone())
        if value.numel() != 1:
            raise TrainingError("the loss must be one number for a batch")
        return Metrics(len(truth), value.item(), *_classify(output, truth, threshold))

    return Metrics.overall(map(measure, range(0, count_rows(data, targets), batch_size)))


def _classify(
    output: torch.Tensor, truth: torch.Tensor, threshold: float | None
) -> tuple[float | None, torch.Tensor | None]:
    if threshold is not None and output.numel() == truth.numel():
        classes, predicted = 2, (output > threshold).long()
    elif output.dim() == truth.dim() + 1 and output.shape[1] > 1 and not truth.is_floating_point():
        classes, predicted = output.shape[1], output.argmax(1)
    else:
        return None, None
    if output.isnan().any():
        raise TrainingError("the model's output holds NaN, so it predicts no class; check the data and the training")
    predicted, labels = predicted.flatten(), truth.flatten().long()
    if ((labels < 0) | (labels >= classes) | (labels != truth.flatten())).any():
        raise TrainingError(f"a target is not one of the model's {classes} classes; check the model's last layer")
    accuracy = (predicted == labels).sum().item() / len(labels)
    if classes > MAX_CONFUSION_CLASSES:
        return accuracy, None
    return accuracy, torch.bincount(labels * classes + predicted, minlength=classes**2).view(classes, classes).cpu()
