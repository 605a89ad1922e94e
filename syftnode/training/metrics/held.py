"""The scores that a site holds between the two passes, in bounded memory."""

import numpy as np

_LOOSE = 2**18
_KEPT = 2**15


class Held:
    """Exact until it has been given 262,144 scores. Past that, neighbouring scores are merged.

    A merge moves a score by at most 1/16,384 of all the ranks, up as often as down. The highest scores move least,
    since average precision depends most on them.
    """

    def __init__(self, columns: int = 1) -> None:
        """With more than 16 `columns` held side by side, it merges sooner."""
        self._most = min(_LOOSE, max(16 * _LOOSE // columns, _KEPT))
        self._values, self._counts = np.zeros(0), np.zeros(0)
        self._loose: list[np.ndarray] = []
        self._size = self._merges = 0

    def add(self, scores: np.ndarray) -> None:
        self._loose.append(scores + 0.0)  # a copy, in which -0.0 is 0.0
        self._size += len(scores)
        if self._size > self._most:
            self._merge()

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores in rising order, and how often each occurs."""
        if self._loose:
            values, counts = np.unique(np.concatenate(self._loose), return_counts=True)
            self._values, self._counts = _grouped(np.append(self._values, values), np.append(self._counts, counts))
            self._loose = []
        return self._values, self._counts

    def _merge(self) -> None:
        values, counts = self.distinct()
        self._size, self._merges = 0, self._merges + 1
        if len(values) > _KEPT:
            ends = np.unique(np.rint(counts.sum() * (1 - np.linspace(0, 1, _KEPT) ** 2)))
            runs = np.diff(ends)
            ranks = ends[:-1] + np.floor(np.random.default_rng(self._merges).random(len(runs)) * runs)
            self._values, self._counts = _grouped(values[np.searchsorted(counts.cumsum(), ranks, "right")], runs)


def _grouped(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, counts, len(distinct))
