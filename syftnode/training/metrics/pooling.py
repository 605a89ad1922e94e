"""The coordinator's half: the figures of the sites' total, or of one site's vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from syftnode.protocol.checks import check_number
from syftnode.protocol.errors import TrainingError
from syftnode.training.metrics.figures import Figures, Report, table
from syftnode.training.metrics.measuring import Measuring
from syftnode.training.metrics.names import CALIBRATION, CLASSIFYING, RANKS, RATES
from syftnode.training.metrics.tally import scales

_LARGEST = 1e18  # No sound site comes near it, and products of such values stay finite.
_CURVES = dict(zip(RANKS, ("roc", "precision_recall"), strict=True))


class Pooling:
    def __init__(self, measuring: Measuring, noise: float = 0.0) -> None:
        """`noise` is the deviation of the noise in the vectors that `figures` will be given."""
        check_number("noise", noise, 0)
        if noise and not measuring.noised:
            raise TrainingError("these metrics were not chosen for differential privacy")
        self._measuring, self._parts, self._noise = measuring, measuring.parts(), noise

    @np.errstate(all="ignore")
    def question(self, first_total: np.ndarray) -> list[list[float]]:
        """What every site's `Tally.second` takes."""
        firsts = _split(first_total, [part.length for part in self._parts])
        return [each.tolist() for part, first in zip(self._parts, firsts, strict=True) for each in part.question(first)]

    @np.errstate(all="ignore")
    def figures(
        self, first_total: np.ndarray, second_total: np.ndarray | None = None, names: Sequence[Any] = ()
    ) -> Figures:
        """`names` are those of the classes, labels or targets, in the model's order."""
        measuring, parts = self._measuring, self._parts
        classes = list(names) if len(names) == measuring.classes else list(range(measuring.classes))
        report = Report(classes, classes[-measuring.columns :])
        firsts = _split(first_total, [part.length for part in parts])
        seconds = _split(np.zeros(0) if second_total is None else second_total, [part.second_length for part in parts])
        factors = scales(parts) if measuring.noised else [1.0] * len(parts)
        for part, first, second, factor in zip(parts, firsts, seconds, factors, strict=True):
            report.noise = self._noise / factor
            part.read(first / factor, second, report)
        shown = [*measuring.names, *(CALIBRATION if measuring.asks("calibration") else ())]
        columns = {k: v for k, v in report.by_class.items() if k in ("support", "predicted", *RATES, *shown)}
        kind = "label" if measuring.task == "multilabel" else "class" if measuring.task in CLASSIFYING else "target"
        return Figures(
            **report.basics,
            metrics={name: report.metrics[name] for name in shown},
            by_class=table(columns, index=report.columns).rename_axis(kind) if columns else None,
            curves={curve: report.curves[curve] for name, curve in _CURVES.items() if name in shown},
        )


def _split(total: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
    vector = np.asarray(total, np.float64)
    if vector.shape != (sum(lengths),) or not np.isfinite(vector).all():
        raise TrainingError("the sums for the metrics have the wrong length, or are not finite; a site is faulty")
    return np.split(np.clip(vector, -_LARGEST, _LARGEST), np.cumsum(lengths)[:-1])
