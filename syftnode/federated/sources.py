"""Which rows a model is trained or scored on."""

from typing import NamedTuple

import torch
from torch import nn

from syftnode.federated.config import TrainConfig
from syftnode.stats.specs import Step
from syftnode.training.selection import Selection


def precision_of(model: nn.Module) -> torch.dtype:
    return next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)


class Source(NamedTuple):
    dataset: str
    cohort: tuple[Step, ...] = ()
    min_cell: int = 5

    def selection(self, model: nn.Module, config: TrainConfig) -> Selection | None:
        """The config's inputs and target are records by now, as `analysis/selecting.py` makes them."""
        if not (self.cohort or config.inputs or config.target):
            return None
        is_double = precision_of(model) == torch.float64
        return Selection(self.cohort, config.inputs or {}, config.target, self.min_cell, is_double)
