"""A site's rows in the order of columns and classes that the model has."""

from dataclasses import dataclass

import torch

from syftnode.protocol.errors import TrainingError
from syftnode.training.checks import check_whole


@dataclass(frozen=True)
class SiteView:
    """None stands for an order that is right as it is."""

    columns: tuple[int, ...] | None = None
    """For each of the model's inputs, the site's column."""
    classes: tuple[int, ...] | None = None
    """For each of the site's classes, the model's."""

    def apply(self, data: torch.Tensor, targets: torch.Tensor, class_count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """`class_count` is the number of classes that the site names. Whether this fails depends on no row."""
        if self.columns is not None:
            if data.dim() != 2 or not 0 < len(self.columns) <= data.shape[1]:
                raise TrainingError("the order of columns does not fit this dataset; align the sites again")
            for column in self.columns:
                check_whole("a column's index", column, 0, data.shape[1] - 1)
            data = data[:, list(self.columns)]
        if self.classes is not None:
            if not 0 < len(self.classes) == class_count:
                raise TrainingError("the order of classes does not fit this dataset; align the sites again")
            for label in self.classes:
                check_whole("a class's index", label, 0)
            targets = torch.tensor(self.classes, device=targets.device)[targets.long()]
        return data, targets
