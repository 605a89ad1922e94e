"""The mean errors of predicted numbers, and R squared."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report
from syftnode.training.metrics.part import Part
from syftnode.training.metrics.words import LIMIT, STEP, WIDE, narrow, widen

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring

_SUMS = {
    "absolute errors": ("mae",),
    "squared errors": ("mse", "rmse", "r2"),
    "targets": ("r2",),
    "squared targets": ("r2",),
}


class _Moments(Part):
    """For each target, a count and those of `_SUMS` that the metrics need."""

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        self._kept = ["count", *(name for name, metrics in _SUMS.items() if measuring.asks(*metrics))]
        self._sums = {name: np.zeros(measuring.columns) for name in self._kept}

    def leaves(self) -> list[str]:
        sums = ", of the ".join(self._kept[1:])
        return [f"For each target, the number of {self.unit} and the sum of the {sums}."]

    def _add(self, errors: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        terms = dict(zip(("count", *_SUMS), (1, abs(errors), errors**2, targets, targets**2), strict=True))
        for name, sums in self._sums.items():
            sums += (weights * terms[name]).sum((0, 1))

    def _put(self, report: Report, means: dict[str, np.ndarray], variance: np.ndarray | None) -> None:
        if "absolute errors" in means:
            report.put("mae", means["absolute errors"])
        if (squared := means.get("squared errors")) is not None:
            report.put("mse", squared)
            report.put("rmse", np.sqrt(squared))
            if variance is not None:
                report.put("r2", np.where(variance > 0, 1 - squared / variance, np.nan))


class Errors(_Moments):
    """The sums are wide numbers, so the variance comes out of them exactly, however large the targets' mean is."""

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        self.length = len(self._kept) * measuring.columns * WIDE
        self._origin: np.ndarray | None = None

    def add(self, batch: Batch) -> None:
        if self._origin is None:
            self._origin = batch.truth[0, 0].copy()
        self._add(batch.values - batch.truth, batch.truth - self._origin, batch.weights)

    def first(self) -> np.ndarray:
        sums = {
            name: [Fraction(each) for each in np.clip(np.nan_to_num(row, nan=LIMIT), -LIMIT, LIMIT)]
            for name, row in self._sums.items()
        }
        if "targets" in sums and self._origin is not None:
            for at, origin in enumerate(map(Fraction, self._origin)):
                count, shifted = sums["count"][at], sums["targets"][at]
                sums["targets"][at] += count * origin
                sums["squared targets"][at] += 2 * origin * shifted + count * origin**2
        return np.concatenate([widen(each) for row in sums.values() for each in row])

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        counts, *sums = ([narrow(each) for each in row] for row in first.reshape(len(self._kept), -1, WIDE))
        exact = {
            name: [total / (count or 1) for total, count in zip(row, counts, strict=True)]
            for name, row in zip(self._kept[1:], sums, strict=True)
        }
        means = {name: np.array(row, np.float64) for name, row in exact.items()}
        means = {name: np.where((np.array(counts) > 0) & (row >= 0), row, np.nan) for name, row in means.items()}
        variance = None
        if "targets" in exact:
            pairs = zip(exact["targets"], exact["squared targets"], strict=True)
            # Equal targets have no variance but for the rounding of the wide numbers.
            variance = np.array([square - mean**2 - 2 * STEP * (1 + abs(mean)) for mean, square in pairs], np.float64)
        self._put(report, means, variance)


class BoundedErrors(_Moments):
    """For noise. Outputs and targets are clipped to the bounds, and scaled so that no term is beyond 1."""

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        assert measuring.bounds is not None
        self._low, self._high = measuring.bounds
        self.length = len(self._kept) * measuring.columns
        self.norm = math.sqrt(self.length)

    def leaves(self) -> list[str]:
        return [f"{super().leaves()[0]} Values are first clipped to between {self._low:g} and {self._high:g}."]

    def add(self, batch: Batch) -> None:
        output, truth = (
            (np.clip(each, self._low, self._high) - self._low) / (self._high - self._low)
            for each in (batch.values, batch.truth)
        )
        self._add(output - truth, 2 * truth - 1, batch.weights)

    def first(self) -> np.ndarray:
        return np.concatenate(list(self._sums.values()))

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        sums, width = dict(zip(self._kept, first.reshape(len(self._kept), -1), strict=True)), self._high - self._low
        count, variance = sums["count"], None
        scales = {"absolute errors": width, "squared errors": width**2}
        means = {name: report.share(sums[name], count) * scale for name, scale in scales.items() if name in sums}
        if "targets" in sums:
            spread = sums["squared targets"] - sums["targets"] ** 2 / count
            variance = np.where(report.enough(spread), report.share(spread, count), np.nan) * width**2 / 4
        self._put(report, means, variance)
