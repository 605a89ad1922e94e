"""How many rows there are, and their loss."""

import math

import numpy as np

from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report
from syftnode.training.metrics.part import Part
from syftnode.training.metrics.words import LIMIT, WIDE, narrow, widen


class Rows(Part):
    """The rows; whether the loss is infinite, and whether it is unknown; then the loss's sum and its weight."""

    length = 3 + 2 * WIDE
    _rows, _loss, _weight = 0, 0.0, 0.0

    def leaves(self) -> list[str]:
        return ["The number of rows, and the model's loss summed over them."]

    def add(self, batch: Batch) -> None:
        """It needs no outputs, which a model that has only a loss may give in any form."""

    def add_loss(self, rows: int, loss: float | None, weight: float | None) -> None:
        self._rows += rows
        if weight := rows if weight is None else float(weight):  # A batch with no weight has a loss of 0 / 0.
            self._loss += (math.nan if loss is None else float(loss)) * weight
            self._weight += weight

    def first(self) -> np.ndarray:
        if abs(self._loss) < LIMIT and abs(self._weight) < LIMIT:
            return np.concatenate([[self._rows, 0, 0], widen(self._loss), widen(self._weight)])
        infinite = self._loss >= LIMIT
        return np.concatenate([[self._rows, infinite, not infinite], np.zeros(2 * WIDE)])

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        rows, infinite, unknown = first[:3]
        total, weight = map(narrow, first[3:].reshape(2, WIDE))
        loss = math.nan if unknown else math.inf if infinite else float(total / weight) if weight else math.nan
        report.basics |= {"rows": max(round(rows), 0), "loss": loss}
        if weight != rows and math.isfinite(loss):
            report.basics["weight"] = float(weight)


class People(Part):
    """What stands for `Rows` under noise."""

    length, norm, share = 1, 1.0, 0.05

    def leaves(self) -> list[str]:
        return ["The number of people who were scored."]

    def add(self, batch: Batch) -> None:
        self.sums += batch.row_weights(batch.counts.sum((1, 2)) > 0).sum()

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        report.basics |= {"rows": max(round(first[0]), 0), "loss": math.nan}
