"""Bounds each person's part in a noised result, where people have several rows."""

import numpy as np

from syftnode.crypto.stream import random_words

_USUAL_ROWS = 8


def default_max_rows(rows: int, people: int | None) -> int:
    """How many rows of each person's DP-SGD should take: the mean number, up to 8, since all cost that much work."""
    return max(1, min(_USUAL_ROWS, round(rows / people))) if people else 1


class RowsByPerson:
    def __init__(self, people: np.ndarray, counted: np.ndarray | None = None) -> None:
        """`people` has, for each row, a number that only its person's rows have. `counted` marks those that count."""
        counted = np.ones(len(people), bool) if counted is None else counted.astype(bool)
        self._order = np.lexsort((~counted, people))  # Each person's counted rows come first.
        _, self._starts, persons = np.unique(people[self._order], return_index=True, return_inverse=True)
        self._counts = np.bincount(persons, counted[self._order]).astype(np.int64)

    def __len__(self) -> int:
        return len(self._starts)

    def draw(self, persons: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of these, numbered from 0, `most` of their own rows, and which of those count.

        Those that count are drawn at random, with no repeats. The others only fill up, so all take the same work.
        """
        counts = self._counts[persons]
        taken, offsets = np.minimum(counts, most), np.zeros((len(persons), most), np.int64)
        for slot in range(most):  # Floyd's algorithm
            last = counts - taken + slot
            drawn = (random_words(len(persons)) % (last + 1).astype(np.uint64)).astype(np.int64)
            offsets[:, slot] = np.where((offsets[:, :slot] == drawn[:, None]).any(1), last, drawn)
        counted = np.arange(most) < taken[:, None]
        return self._order[self._starts[persons, None] + offsets * counted], counted


def at_most_each(people: np.ndarray, rows: int) -> np.ndarray:
    """The places of up to so many rows of each person's, chosen at random and with no regard to other people's."""
    order = np.lexsort((random_words(len(people)), people))
    ordered = people[order]
    return order[np.arange(len(people)) - np.searchsorted(ordered, ordered) < rows]
