"""Counts people by adding up rows. A person's rows share one count, so a set of rows never seems to have more people
than it has."""

from typing import NamedTuple

import numpy as np

_SHARES = 60  # of one person, if somebody has several rows
_MOST_SHARES = 1 << 24  # of everybody


class Census(NamedTuple):
    """Of the training rows at all sites."""

    rows: int
    people: int
    min_cell: int

    @property
    def unit(self) -> int:
        """The shares of one person."""
        return 1 if self.rows == self.people else max(1, min(_SHARES, _MOST_SHARES // self.people))

    @property
    def least(self) -> int:
        """The shares of the smallest group."""
        return self.min_cell * self.unit

    def shown(self, value: float, digits: int) -> float:
        """A figure as it may leave. Exact ones of two groups that differ by one person would give that person's."""
        return value if self.min_cell == 1 else float(f"{value:.{digits}g}")

    def shares(self, people: np.ndarray | None, size: int) -> np.ndarray:
        """Each row's. `people` has each row's person, or is None if nobody has two rows."""
        if people is None:
            return np.full(size, self.unit)
        order, shares = np.argsort(people, kind="stable"), np.empty(size, np.int64)
        ordered = people[order]
        place, count = np.arange(size) - ordered.searchsorted(ordered), np.bincount(people)[ordered]
        shares[order] = (place + 1) * self.unit // count - place * self.unit // count
        return shares
