"""The Dice coefficient, as a mean over images."""

import math
from typing import TYPE_CHECKING

import numpy as np

from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report
from syftnode.training.metrics.part import Part

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring


class Dice(Part):
    """For each class, the sum of the images' Dice, and the sum of what each falls short of 1."""

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        self.length, self.norm = 2 * measuring.columns, math.sqrt(measuring.columns)

    def leaves(self) -> list[str]:
        unit = "people" if self.measuring.noised else "images"
        return [f"For each class, how many {unit} have it in the true or the predicted mask, and their summed Dice."]

    def add(self, batch: Batch) -> None:
        true, predicted = (batch.in_columns(each) & batch.counts for each in (batch.truth, batch.predicted))
        sizes = true.sum(1) + predicted.sum(1)
        dice, weights = 2 * (true & predicted).sum(1) / np.maximum(sizes, 1), batch.row_weights(sizes > 0)
        self.sums += np.concatenate([(weights * dice).sum(0), (weights * (1 - dice)).sum(0)])

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        overlap, rest = first.reshape(2, -1)
        background = self.measuring.task == "multiclass"
        report.put("dice", report.share(overlap, overlap + rest, 2), start=int(background))
