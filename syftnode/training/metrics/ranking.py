"""AUC and average precision, from how many positives and negatives score in each of some ranges."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report, table
from syftnode.training.metrics.held import Held
from syftnode.training.metrics.part import Part
from syftnode.training.metrics.sample import Sample, spread

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring

EDGES = 1024
_BINS = 2 * EDGES + 1  # below the first edge, on it, between it and the next, and so on
_ON_EDGE = np.arange(_BINS) % 2 == 1
_SAMPLES = Sample(32, top_heavy=True), Sample(128, top_heavy=True)  # of the negatives, and of the positives
_PAIRS = 2.0**20  # Counts of pairs travel in this unit, to stay within the secure sum's range.
_MOST_UNORDERED = 0.02  # If more of the pairs than this share a range, the edges have missed the scores.
_COARSE = 1 / (1 + np.exp(-np.arange(-6, 6.5, 0.5)))


class Ranking(Part):
    """The first pass samples each column's scores, and the second counts on and between the edges made of them.

    The second also has each range's lead among the site's own pairs. It ends with the site's own exact figures and a 1
    if it has rows, which serve where the total is one site's.
    """

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        columns = measuring.columns
        self.length = columns * sum(sample.length for sample in _SAMPLES)
        self.second_length, self.edges = columns * (2 * _BINS + EDGES + 1 + 3), (EDGES,) * columns
        self._held = [(Held(columns), Held(columns)) for _ in range(columns)]

    def leaves(self) -> list[str]:
        each = "" if self.measuring.columns == 1 else " for each class or label"
        return [
            f"The model's exact scores{each}, with the true outcome, of hundreds of {self.unit}: at a small "
            "site, of all of them.",
            f"How many {self.unit} of each outcome score exactly at, and between, each of {EDGES:,} values that the "
            "requester chooses, and how often the positive ones are on top between each two. Also this site's own AUC "
            "and average precision.",
            "Together these are close to a list of scores and outcomes without names. Someone who has the model and a "
            "person's inputs can work out their score, and so learn whether they are here, and their outcome.",
        ]

    def add(self, batch: Batch) -> None:
        positive = batch.in_columns(batch.truth)
        sides = ~positive & batch.counts, positive & batch.counts
        for column, pair in enumerate(self._held):
            for held, side in zip(pair, sides, strict=True):
                held.add(batch.scores[..., column][side[..., column]])

    def first(self) -> np.ndarray:
        pairs = (each for pair in self._held for each in zip(_SAMPLES, pair, strict=True))
        return np.concatenate([sample.write(*held.distinct()) for sample, held in pairs])

    def question(self, first: np.ndarray) -> list[np.ndarray]:
        (negative, positive), tables = _SAMPLES, first.reshape(len(self._held), -1)
        halves = (np.split(each, [negative.length]) for each in tables)
        return [spread(np.union1d(negative.read(no)[0], positive.read(yes)[0]), EDGES) for no, yes in halves]

    def second(self, edges: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([_answer(*each) for each in zip(self._held, edges, strict=True)])

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        columns, found = second.reshape(len(self._held), -1), []
        counts = np.maximum(columns[:, : 2 * _BINS], 0).reshape(-1, 2, _BINS)
        for (negatives, positives), column in zip(counts, columns, strict=True):
            leads = np.zeros(_BINS)
            leads[~_ON_EDGE], (*own, sites) = column[2 * _BINS : -3] * _PAIRS, column[-3:]
            figures = _figures(negatives, positives, _ON_EDGE, leads)
            if sites == 1:
                figures = np.where(np.isnan(figures), np.nan, own)
            elif negatives[~_ON_EDGE] @ positives[~_ON_EDGE] > _MOST_UNORDERED * negatives.sum() * positives.sum():
                figures = np.full(2, np.nan)
            found.append(figures)
        _put(report, np.array(found), counts)


class CoarseRanking(Part):
    """For noise: one pass, on fixed ranges that are half a logit wide."""

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        self._bins = len(_COARSE) + 1
        self.length, self.norm = measuring.columns * 2 * self._bins, math.sqrt(measuring.columns)

    def leaves(self) -> list[str]:
        each = "" if self.measuring.columns == 1 else ", for each class or label"
        return [f"How many people of each outcome score in each of {self._bins} fixed ranges{each}."]

    def add(self, batch: Batch) -> None:
        bins = sum(batch.probabilities > edge for edge in _COARSE)
        sides = 2 * np.arange(self.measuring.columns) + batch.in_columns(batch.truth)
        self.count(sides * self._bins + bins, batch.weights)

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        noisy = first.reshape(-1, 2, self._bins)
        counts = np.array([[_not_negative(side) for side in column] for column in noisy])
        counts *= report.enough(noisy.sum(2, keepdims=True), self._bins)
        found = np.array([_figures(negatives, positives, tied=False) for negatives, positives in counts])
        _put(report, np.where(np.isnan(found[:, :1]), np.nan, found), counts)


def _not_negative(noisy: np.ndarray) -> np.ndarray:
    """Counts whose running sums stay near the noisy ones. Clipping each would fill the empty ranges with noise."""
    running = np.clip(noisy.cumsum(), 0, max(noisy.sum(), 0))
    rising = (np.maximum.accumulate(running) + np.minimum.accumulate(running[::-1])[::-1]) / 2
    return np.diff(rising, prepend=0)


def _answer(pair: tuple[Held, Held], edges: np.ndarray) -> np.ndarray:
    """One column's stretch of the second pass."""
    sides = [held.distinct() for held in pair]
    scores = np.union1d(sides[0][0], sides[1][0])
    negatives, positives = (np.bincount(np.searchsorted(scores, v), counts, len(scores)) for v, counts in sides)
    below = np.searchsorted(edges, scores)
    bins = 2 * below + (np.append(edges, np.nan)[below] == scores)
    noes, yeses = (np.bincount(bins, each, _BINS) for each in (negatives, positives))
    leads = np.bincount(bins, positives * (_beaten(negatives) - _beaten(noes)[bins]), _BINS)
    own = np.nan_to_num(_figures(negatives, positives, tied=True))
    return np.concatenate([noes, yeses, leads[~_ON_EDGE] / _PAIRS, own, [len(scores) > 0]], dtype=np.float64)


def _beaten(negatives: np.ndarray) -> np.ndarray:
    """How many negatives are below each range, with half of those in it."""
    return negatives.cumsum() - negatives / 2


def _figures(
    negatives: np.ndarray, positives: np.ndarray, tied: np.ndarray | bool, leads: np.ndarray | float = 0.0
) -> np.ndarray:
    """AUC and average precision, from counts in rising ranges.

    A range's scores are `tied`, or else evenly mixed but for its lead: how many more than half of its pairs are known
    to have the positive on top.
    """
    lead = np.clip(leads / np.maximum(positives, 1), -negatives / 2, negatives / 2)
    auc = positives @ (_beaten(negatives) + lead) / (positives.sum() * negatives.sum())
    hits, passed = (each[::-1].cumsum()[::-1] for each in (positives, positives + negatives))
    some = positives > 0
    hits, passed, new, false, lead = (each[some] for each in (hits, passed, positives, negatives, lead))
    # A lead puts some negatives wholly first or last. Among the rest, the i-th new positive has the precision
    # (hits before + i) / (passed before + i * stride), and those add up to a difference of harmonic numbers.
    stride = 1 + (false - 2 * abs(lead)) / (new + 1)
    start = (passed - new - false + 2 * np.maximum(-lead, 0)) / stride
    harmonic = np.subtract(*torch.digamma(torch.from_numpy(np.stack([start + new, start]) + 1.0)).numpy())
    mixed = (new + (hits - new - start) * harmonic) / stride
    precisions = np.where(np.broadcast_to(tied, some.shape)[some], new * hits / passed, mixed)
    return np.clip([auc, precisions.sum() / positives.sum()], 0, 1)


def _put(report: Report, figures: np.ndarray, counts: np.ndarray) -> None:
    report.put("auc", np.clip(figures[:, 0], 0, 1))
    report.put("average_precision", np.clip(figures[:, 1], 0, 1))
    points = [np.cumsum(np.pad(each[:, each.any(0)][:, ::-1], ((0, 0), (1, 0))), 1) for each in counts]
    names = np.repeat(np.array(report.columns, object), [each.shape[1] for each in points])
    alarms, hits = np.concatenate(points, 1)
    false_rate, recall = np.concatenate([each / each[:, -1:] for each in points], 1)
    report.curves["roc"] = table({"class": names, "false_positive_rate": false_rate, "true_positive_rate": recall})
    curve = table({"class": names, "recall": recall, "precision": hits / (hits + alarms)})
    report.curves["precision_recall"] = curve[hits + alarms > 0].reset_index(drop=True)
