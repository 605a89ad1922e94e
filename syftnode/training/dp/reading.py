"""Reads a step's rows, for an augmentation that may be built to leak."""

import secrets
from dataclasses import replace

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.protocol.errors import TrainingError
from syftnode.training.dp.harmless import NeverRaising
from syftnode.training.dp.operators import OperatorSurvey
from syftnode.training.loop import seeded

Tensor = torch.Tensor
Batch = tuple[Tensor, Tensor]  # data and targets

_TRIALS = 4


def _forms(batch: Batch) -> list[tuple[torch.Size, torch.dtype, torch.device]]:
    return [(each.shape, each.dtype, each.device) for each in batch]


def _without_gaps(values: Tensor, counted: Tensor) -> Tensor:
    """Rows that do not count may hold NaN for that very reason, and a model could be slow or raise on it."""
    kept = counted.to(values.device).view(-1, *[1] * (values.dim() - 1))
    return torch.where(kept, values, values.nan_to_num(0, 0, 0)) if values.is_floating_point() else values


class RowReader:
    """The constructor tries the augmentation on a row of zeros, so its errors say nothing of the real rows."""

    def __init__(self, source: RowSource) -> None:
        self._source, self._augment = replace(source, augment=None), source.augment
        data, targets = (each.new_zeros(1, *each.shape[1:]) for each in self._source.no_rows())
        try:
            trials = [self._augmented((data, targets), seed)[0] for seed in range(_TRIALS)]
        except Exception as error:
            raise TrainingError(
                f"private training augments each row by itself, and on a row of zeros that fails: {error}"
            ) from None
        if any(_forms(each) != _forms(trials[0]) for each in trials) or any(
            each.shape[:1] != (1,) for each in trials[0]
        ):
            raise TrainingError("the augmentation must give one row of one size for each row; crop or resize them")
        self.blank: Batch = torch.zeros_like(trials[0][0]), torch.zeros_like(trials[0][1])
        """One row of zeros, in the form that the model gets."""

    def _augmented(self, row: Batch, seed: int) -> tuple[Batch, bool]:
        """The row, and whether it is valid."""
        if self._augment is None:
            return row, True
        copies = [each.clone() for each in row]
        with seeded(seed, self._source.device), NeverRaising() as harmless, OperatorSurvey(()):
            data, targets = self._augment(*copies)
        return (data.detach(), targets.detach()), bool(harmless.spoiled(torch.ones(())).isfinite())

    def _or_blank(self, row: Batch) -> tuple[Batch, bool]:
        """Each row has a seed of its own, since how much it draws may depend on its values."""
        try:
            found, valid = self._augmented(row, secrets.randbits(63))
        except Exception:
            return self.blank, False
        return (found, valid) if _forms(found) == _forms(self.blank) else (self.blank, False)

    def read(self, rows: Tensor, counted: Tensor) -> tuple[Batch, Tensor]:
        """The rows, and which still count. One does not if its augmentation raises, or gives another form."""
        data, targets = (_without_gaps(each, counted) for each in self._source.take(rows))
        if self._augment is None:
            return (data, targets), counted
        found, valid = zip(*map(self._or_blank, zip(data.split(1), targets.split(1), strict=True)), strict=True)
        data, targets = map(torch.cat, zip(*found, strict=True))
        return (data, targets), counted & torch.tensor(valid)
