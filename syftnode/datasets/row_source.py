"""The one way in which training and evaluation read rows: a few at a time, so that they need not fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from syftnode.datasets.arrays import BLOCK_BYTES
from syftnode.protocol.errors import TrainingError

Tensor = torch.Tensor
Take = Callable[[Tensor], Tensor]
"""From rows' places, on the CPU, to a copy of those rows."""

_NONE = torch.zeros(0, dtype=torch.int64)


def _select(tensor: Tensor, rows: Tensor) -> Tensor:
    return tensor.index_select(0, rows.to(tensor.device))


def taking_from(tensor: Tensor) -> Take:
    return partial(_select, tensor)


@dataclass(frozen=True, eq=False)
class RowSource:
    size: int
    data: Take
    targets: Take
    device: torch.device
    people: np.ndarray | None = None
    """For each row, a number that only its person's rows have. None if each row stands for a person."""
    counted: np.ndarray | None = None
    """Under differential privacy, the rows that count. The others take the same work, so that time tells nothing."""
    augment: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None
    """What `take` does to a batch's data and targets together. It may draw from torch's generator."""

    @classmethod
    def of(cls, data: Tensor, targets: Tensor) -> "RowSource":
        if data.dim() == 0 or data.shape[:1] != targets.shape[:1]:
            raise TrainingError("the data and the targets must have one entry for each row")
        return cls(len(data), taking_from(data), taking_from(targets), data.device)

    def __len__(self) -> int:
        return self.size

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        batch = self.data(rows), self.targets(rows)
        return self.augment(*batch) if self.augment else batch

    def no_rows(self) -> tuple[Tensor, Tensor]:
        """Empty, with the dtypes and the shape of a row."""
        return self.take(_NONE)

    def select(self, chosen: Tensor) -> "RowSource":
        data, targets = (lambda rows: self.data(chosen[rows])), (lambda rows: self.targets(chosen[rows]))
        people, counted = (None if each is None else each[chosen.numpy()] for each in (self.people, self.counted))
        return RowSource(len(chosen), data, targets, self.device, people, counted, self.augment)

    def with_data(self, change: Callable[[Tensor], Tensor]) -> "RowSource":
        return replace(self, data=lambda rows: change(self.data(rows)))

    def with_targets(self, change: Callable[[Tensor], Tensor]) -> "RowSource":
        return replace(self, targets=lambda rows: change(self.targets(rows)))

    def all_hold(self, part: Take, condition: Callable[[Tensor], Tensor]) -> Tensor:
        """For each row, whether the condition holds for all its entries in `data` or `targets`, which `part` is."""
        empty = part(_NONE)
        step = max(1, BLOCK_BYTES // max(1, empty.shape[1:].numel() * empty.element_size()))
        blocks = (condition(part(rows)).unsqueeze(-1).flatten(1).all(1) for rows in torch.arange(self.size).split(step))
        return torch.cat(list(blocks)).cpu()
