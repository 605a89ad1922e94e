"""Bounds each person's part in a noised result, where people have several rows."""

import numpy as np

from syftnode.crypto.stream import random_words


class RowsByPerson:
    def __init__(self, people: np.ndarray) -> None:
        """`people` has, for each row, a number that only its person's rows have."""
        self._order = np.argsort(people, kind="stable")
        _, self._starts, self._counts = np.unique(people[self._order], return_index=True, return_counts=True)

    def __len__(self) -> int:
        return len(self._starts)

    def one_row_of(self, persons: np.ndarray) -> np.ndarray:
        """For each of these, numbered from 0, one of their rows at random."""
        offsets = random_words(len(persons)) % self._counts[persons].astype(np.uint64)
        return self._order[self._starts[persons] + offsets.astype(np.int64)]


def at_most_each(people: np.ndarray, rows: int) -> np.ndarray:
    """The places of up to so many rows of each person's, chosen at random and with no regard to other people's."""
    order = np.lexsort((random_words(len(people)), people))
    ordered = people[order]
    return order[np.arange(len(people)) - np.searchsorted(ordered, ordered) < rows]
