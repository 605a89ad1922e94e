"""The reliability table, the Brier score and the expected calibration error."""

import math
from typing import TYPE_CHECKING

import numpy as np

from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report, table
from syftnode.training.metrics.part import Part

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring

BINS = 10
_EDGES = np.linspace(0, 1, BINS + 1)


class Calibration(Part):
    """For each bin the noes, the yeses, and the sum of the probabilities' places in it; then the squared error.

    Places and errors are scaled to lie within 0.5 of zero, which leaves more of a person's norm for the counts.
    """

    length = 3 * BINS + 1

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        self._by_best = measuring.task == "multiclass"
        self._worst = 2 if self._by_best else 1
        self.norm = math.sqrt(1.5) * (1 if self._by_best else measuring.columns)

    def leaves(self) -> list[str]:
        outcome = "the model's first choice was right" if self._by_best else "the outcome was yes"
        return [
            f"For each of {BINS} ranges of predicted probability, the number of {self.unit}, the sum of their "
            f"probabilities, and for how many {outcome}. Also the sum of the probabilities' squared errors."
        ]

    def add(self, batch: Batch) -> None:
        chances, outcomes, weights = batch.probabilities, batch.in_columns(batch.truth), batch.weights
        errors = (chances - outcomes) ** 2
        if self._by_best:
            errors = np.minimum(errors.sum(-1, keepdims=True), self._worst)
            chances, outcomes = chances.max(-1, keepdims=True), batch.predicted == batch.truth
        bins = sum(chances > edge for edge in _EDGES[1:-1])
        self.count(outcomes * BINS + bins, weights)
        self.count(2 * BINS + bins, weights * (chances * BINS - bins - 0.5))
        self.sums[-1] += (weights * (errors / self._worst - 0.5)).sum()

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        noes, yeses, places = first[:-1].reshape(3, BINS)
        counts = noes + yeses
        predicted = (np.arange(BINS) + report.share(places + counts / 2, counts, 2)) / BINS
        observed, total = report.share(yeses, counts, 2), counts.sum()
        brier = self._worst * report.share(first[-1] + total / 2, total, 2 * BINS)
        counts = np.where(report.enough(counts, 2), counts, 0)
        ece = report.share(np.nansum(counts * abs(predicted - observed)), counts.sum())
        columns = {"from": _EDGES[:-1], "to": _EDGES[1:], "count": counts.round()}
        reliability = table(columns | {"predicted": predicted, "observed": observed})
        report.metrics |= {"calibration": reliability, "brier": float(brier), "ece": float(ece)}
