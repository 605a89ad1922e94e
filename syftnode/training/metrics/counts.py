"""Accuracy, the confusion matrix, and the rates that follow from it."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report, table
from syftnode.training.metrics.names import RATES
from syftnode.training.metrics.part import Part

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring

_SMALL = 64  # With up to so many classes or labels, the matrix goes even if it was not asked for.


class Counts(Part):
    """The shortest of three forms that gives the metrics.

    "matrix" is a confusion matrix for each label. "classes" is each class's hits, misses and false alarms. "right" is
    the number of wrong and of right predictions.
    """

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        several = measuring.task == "multilabel"
        self._labels, self._choices = measuring.classes if several else 1, measuring.choices
        small = not measuring.noised and (several or measuring.classes <= _SMALL)
        if small or measuring.asks("confusion") or (self._choices == 2 and measuring.asks(*RATES)):
            self._form, self.length, self.norm = "matrix", self._labels * self._choices**2, math.sqrt(self._labels)
        elif measuring.asks(*RATES):
            self._form, self.length, self.norm = "classes", 3 * self._choices, math.sqrt(2)
        else:
            self._form, self.length, self.norm = "right", 2, self._labels

    def leaves(self) -> list[str]:
        each = ", for each label" if self._labels > 1 else ""
        return [
            {
                "matrix": f"How many {self.unit} of each true class the model put in each class{each}.",
                "classes": f"For each class, how many {self.unit} the model found, missed, and put there wrongly.",
                "right": f"How many {self.unit} the model got right, and how many wrong.",
            }[self._form]
        ]

    def add(self, batch: Batch) -> None:
        truth, predicted, choices = batch.truth, batch.predicted, self._choices
        wrong = truth != predicted
        if self._form == "matrix":
            self.count((np.arange(self._labels) * choices + truth) * choices + predicted, batch.weights)
        elif self._form == "classes":
            self.count(wrong * choices + truth, batch.weights)
            self.count(2 * choices + predicted, batch.weights * wrong)
        else:
            self.count(1 - wrong, batch.weights)

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        if self._form == "right":
            right, scored = first[1], first.sum()
        elif self._form == "classes":
            hits, misses, alarms = first.reshape(3, -1)
            right, scored = hits.sum(), (hits + misses).sum()
            self._rates(np.stack([hits, misses, alarms, scored - hits - misses - alarms]), report)
        else:
            matrices = first.reshape(self._labels, self._choices, self._choices)
            right, scored = matrices.sum(0).trace(), first.sum()
            self._matrix(matrices, report)
        report.metrics["accuracy"] = accuracy = float(report.share(right, scored, self.length))
        report.basics["accuracy"] = None if math.isnan(accuracy) else accuracy

    def _matrix(self, matrices: np.ndarray, report: Report) -> None:
        whole = matrices.sum(0)
        counts = _whole(whole)
        names = ["no", "yes"] if self.measuring.task == "multilabel" else report.classes
        report.basics["confusion"] = torch.from_numpy(counts)
        if self.measuring.asks("confusion"):
            named = table(counts, index=names, columns=names)
            report.metrics["confusion"] = named.rename_axis(index="true", columns="predicted")
        if self._choices == 2:
            self._rates(matrices.reshape(-1, 4).T[::-1], report)
        else:
            hits = whole.diagonal()
            misses, alarms = whole.sum(1) - hits, whole.sum(0) - hits
            self._rates(np.stack([hits, misses, alarms, whole.sum() - hits - misses - alarms]), report)

    def _rates(self, outcomes: np.ndarray, report: Report) -> None:
        hits, misses, alarms, rest = np.maximum(outcomes, 0)
        cells = self._choices if self._form == "matrix" else 2
        report.by_class |= {"support": _whole(hits + misses), "predicted": _whole(hits + alarms)}
        rates = {
            "f1": report.share(2 * hits, 2 * hits + misses + alarms, 2 * cells),
            "precision": report.share(hits, hits + alarms, cells),
            "recall": report.share(hits, hits + misses, cells),
            "specificity": report.share(rest, rest + alarms, cells),
        }
        for name, each in rates.items():
            report.put(name, each)
        if len(hits) > 1:  # Leaving out the classes that are never predicted would flatter a model that has collapsed.
            counted = np.where(np.isnan(rates["recall"]), rates["precision"], np.nan_to_num(rates["precision"]))
            report.metrics["precision"] = math.nan if np.isnan(counted).all() else float(np.nanmean(counted))


def _whole(counts: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(counts, 0, 2.0**62)).astype(np.int64)
