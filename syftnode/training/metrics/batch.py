"""A batch's outputs and targets in one form for every task: rows, then pixels or tokens, then classes or labels."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from syftnode.protocol.errors import TrainingError
from syftnode.training.evaluation import check_output, read_labels
from syftnode.training.metrics.names import CLASSIFYING

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring

LARGEST = 1e300
"""What an infinite score becomes, so that differences of scores are finite."""


def arrange(measuring: "Measuring", output: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Both with three dimensions. Only shapes and types make this raise."""
    rows, axis = len(targets), measuring.class_axis
    width = 1 if axis is None else measuring.classes
    each = {"binary": 1, "multiclass": 1, "survival": 2}.get(measuring.task, width)
    if axis is not None and rows == 1 and output.dim() == axis:  # The model squeezed a batch of one row.
        output = output[None]
    if (
        output.numel() * each != targets.numel() * width
        or (not measuring.dense and targets.numel() != rows * each)
        or (axis is not None and (output.dim() <= axis or output.shape[axis] != width or len(output) != rows))
        or not targets.numel()
        or output.is_complex()
        or targets.is_complex()
    ):
        raise TrainingError("the model's output and the targets do not have the shapes that the metrics were set for")
    if axis is not None:
        targets = targets.reshape(output.shape).movedim(axis, -1) if each == width else targets
        output = output.movedim(axis, -1)
    return output.detach().cpu().reshape(rows, -1, width), targets.detach().cpu().reshape(rows, -1, each)


class Batch:
    """Without `people`, a value that cannot be measured raises. With them it counts as nothing, at the same cost."""

    def __init__(
        self, measuring: "Measuring", output: torch.Tensor, targets: torch.Tensor, people: np.ndarray | None = None
    ) -> None:
        """The tensors are `arrange`d. `people` numbers each row's person from 0."""
        self._measuring, self._people = measuring, people
        self._chooses = measuring.task in ("binary", "multiclass") and measuring.class_axis is not None
        strict = people is None
        if measuring.task in CLASSIFYING:
            targets, counts = read_labels(targets, measuring.choices, measuring.ignored, strict=strict)
            sound = ~output.isnan()
            if measuring.scores == "probabilities":
                sound &= (output >= 0) & (output <= 1)
            if strict and not sound.all():
                check_output(output)
                raise TrainingError("the model's outputs were taken for probabilities, and one is not from 0 to 1")
        else:
            targets, sound = targets.double(), output.isfinite()
            counts = targets.isfinite()
            if strict and not (sound.all() and counts.all()):
                raise TrainingError("an output or a target is NaN or infinite; check the data and the training")
        if not strict:
            counts &= sound.all(-1, keepdim=True) if self._chooses else sound
            output, targets = torch.where(sound, output, 0), torch.where(counts, targets, 0)
        self._output = output
        self.truth: np.ndarray = targets.numpy()
        self.counts: np.ndarray = counts.numpy()
        """Whether each target counts."""

    def _by_person(self, amounts: np.ndarray) -> np.ndarray:
        """For each row, the sum of the amounts of all its person's rows, or 1 if that is more."""
        assert self._people is not None
        totals = np.zeros(amounts.shape)
        np.add.at(totals, self._people, amounts)
        return np.maximum(totals, 1)[self._people]

    @cached_property
    def weights(self) -> np.ndarray:
        """What each target counts for. A person's weights add up to at most 1 for each label."""
        if self._people is None:
            return self.counts.astype(np.float64)
        return self.counts / self._by_person(self.counts.sum(1))[:, None]

    def row_weights(self, counts: np.ndarray) -> np.ndarray:
        """The same for whole rows, given whether each counts."""
        return counts.astype(np.float64) if self._people is None else counts / self._by_person(counts)

    @cached_property
    def values(self) -> np.ndarray:
        """The outputs, in float64."""
        return np.clip(self._output.double().numpy(), -LARGEST, LARGEST)

    @cached_property
    def predicted(self) -> np.ndarray:
        if self._chooses:
            return self._output.argmax(-1, keepdim=True).numpy()
        cutoff = {"logits": 0.0, "probabilities": 0.5, "log_probabilities": -np.log(2)}[self._measuring.scores]
        return (self.values > cutoff).astype(np.int64)

    def in_columns(self, labels: np.ndarray) -> np.ndarray:
        """`truth` or `predicted` as a yes or a no for each of `Measuring.columns`."""
        return labels == (np.arange(self._measuring.classes) if self._measuring.task == "multiclass" else 1)

    @cached_property
    def scores(self) -> np.ndarray:
        """For each column, a number that rises with its probability. Logits stay logits, which do not saturate."""
        scores = self.values
        if self._chooses and self._measuring.scores != "probabilities":
            scores = scores - scores[..., ::-1] if self._measuring.task == "binary" else _log_odds(scores)
        return np.clip(scores[..., -self._measuring.columns :], -LARGEST, LARGEST)

    @cached_property
    def probabilities(self) -> np.ndarray:
        if self._measuring.scores == "probabilities":
            return self.scores
        scores = np.clip(self.scores, -100, 100)
        if self._measuring.scores == "log_probabilities" and not self._chooses:
            return np.exp(np.minimum(scores, 0))
        return 1 / (1 + np.exp(-scores))


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of each class's softmax probability. The best class's rivals are summed apart, so that nothing cancels."""
    is_best = np.arange(logits.shape[-1]) == logits.argmax(-1)[..., None]
    best, rivals = logits.max(-1, keepdims=True), np.where(is_best, -2 * LARGEST, logits)
    second = rivals.max(-1, keepdims=True)
    shares = np.exp(np.maximum(rivals - second, -200))
    total = shares.sum(-1, keepdims=True)
    others = np.log1p((total - shares) * np.exp(np.maximum(second - best, -200)))
    return np.where(is_best, best - second - np.log(total), logits - best - others)
