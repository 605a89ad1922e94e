"""The common bins of each feature.

No site sends a value. The sites count people in the cells of a fixed grid over all float32s, and divide the fullest
cells further, but never one with fewer people than the smallest group. Neighbouring cells are gathered into groups of
at least that size, and an edge is a round number well between the middles of two groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from syftnode.boosting.exchange import Sums
from syftnode.boosting.people import Census
from syftnode.boosting.specs import Values
from syftnode.datasets.frames import Frame
from syftnode.privacy.disclosure import round_step

_KEY_BITS, _BRANCH_BITS = 32, 4
STEPS = _KEY_BITS // _BRANCH_BITS + 1
ABOVE_ALL = float(np.finfo(np.float32).max)
"""The threshold that parts the gaps from every value."""
_LARGEST = 3.4e38


def inputs_of(feature: Values, frame: Frame) -> np.ndarray:
    """As XGBoost takes them: float32s, or the places of levels, with NaN for a gap or a level that is not listed."""
    if feature.levels:
        codes = feature.grouping.codes(frame)
        return np.where(codes < 0, np.nan, codes).astype(np.float32)
    return frame.numbers(feature.value).clip(-_LARGEST, _LARGEST).astype(np.float32)


def _keys(values: np.ndarray) -> np.ndarray:
    """Integers that sort as the float32s do."""
    bits = (values + np.float32(0)).view(np.int32)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _values(keys: np.ndarray) -> np.ndarray:
    bits = keys.astype(np.int32)
    found = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32).astype(np.float64)
    return np.where(np.isnan(found), keys * np.inf, found).clip(-_LARGEST, _LARGEST)


class _Ordered:
    """One feature's values at this site."""

    def __init__(self, values: np.ndarray, shares: np.ndarray) -> None:
        known = ~np.isnan(values)
        keys, shares = _keys(values[known]), shares[known]
        is_even = not len(shares) or shares.min() == shares.max()
        self._keys = np.sort(keys).astype(np.int64)
        self._below = np.append(0, (shares if is_even else shares[np.argsort(keys)]).cumsum())

    def between(self, bounds: np.ndarray) -> np.ndarray:
        """The shares of people from each key up to the next."""
        return np.diff(self._below[self._keys.searchsorted(bounds)])


def _cells(columns: Sequence[_Ordered], least: int, most: int) -> Sums[list[tuple[np.ndarray, np.ndarray]]]:
    """For each feature, the middle and the shares of each cell that holds anybody, in order."""
    starts = [np.array([-(1 << _KEY_BITS - 1)]) for _ in columns]
    settled: list[list[np.ndarray]] = [[] for _ in columns]
    for shift in range(_KEY_BITS - _BRANCH_BITS, -1, -_BRANCH_BITS):
        bounds = [each[:, None] + (np.arange((1 << _BRANCH_BITS) + 1) << shift) for each in starts]
        if not any(map(len, bounds)):
            break
        totals = yield [column.between(each) for column, each in zip(columns, bounds, strict=True)]
        for at, (each, total) in enumerate(zip(bounds, totals, strict=True)):
            lows, shares = each[:, :-1][total > 0], total[total > 0]
            divides = np.zeros(len(lows), bool)
            divides[np.argsort(-shares, kind="stable")[:most]] = shift > 0
            divides &= shares >= least
            starts[at] = lows[divides]
            settled[at].append(np.stack([lows + (1 << shift) // 2, shares])[:, ~divides])
    joined = [np.hstack(each) for each in settled]
    return [(_values(np.sort(keys)), shares[np.argsort(keys)]) for keys, shares in joined]


def _ends(shares: np.ndarray, least: int, most: int) -> list[int]:
    """Gathers neighbours into at most so many even groups of at least `least`, and gives where each ends."""
    ends: list[int] = []
    upto, done = shares.cumsum(), 0
    while len(upto) and (left := int(upto[-1]) - done):
        start, groups = ends[-1] if ends else 0, most - len(ends)
        wanted = least if len(shares) - start <= groups else max(least, -(-left // groups))
        end = int(upto.searchsorted(done + wanted))
        if end < len(upto) and shares[end] >= wanted and end > start and upto[end - 1] - done >= least and groups > 1:
            end -= 1  # A value that many have gets a group of its own.
        if end >= len(upto) or upto[-1] - upto[end] < least:
            end = len(upto) - 1
        ends.append(end + 1)
        done = int(upto[end])
    return ends


def _round_between(low: float, high: float) -> float:
    """In the middle half, or so. It is not a whole number, as many columns' values are."""
    step = round_step((high - low) / 3)
    edge = np.float32(((low + high) / 2 // step + 0.5) * step - 0.5 * (step >= 2))
    return float(edge) if edge > low else high


def _proposed(middles: np.ndarray, shares: np.ndarray, least: int, most: int) -> np.ndarray:
    upto = shares.cumsum()
    ends = upto[np.array(_ends(shares, least, most), np.intp) - 1]
    medians = np.unique(middles[upto.searchsorted(ends - np.diff(ends, prepend=0) / 2)]).tolist()
    return np.unique(np.array(list(map(_round_between, medians, medians[1:])), np.float32))


def find_edges(
    inputs: Sequence[np.ndarray], shares: np.ndarray, census: Census, max_bin: int
) -> Sums[list[np.ndarray]]:
    """For each of these numeric features, edges with at least the smallest group below, between and above them."""
    if not inputs:
        return []
    columns, least = [_Ordered(each, shares) for each in inputs], census.least
    cells = yield from _cells(columns, least, 2 * max_bin)
    proposed = [_proposed(middles, sizes, least, max_bin) for middles, sizes in cells]
    bounds = [np.concatenate([[-(1 << _KEY_BITS)], _keys(each), [1 << _KEY_BITS]]) for each in proposed]
    totals = yield [column.between(each) for column, each in zip(columns, bounds, strict=True)]
    kept = [np.array(_ends(each, least, len(each))[:-1], np.intp) - 1 for each in totals]
    return [edges[places] for edges, places in zip(proposed, kept, strict=True)]


class Layout(NamedTuple):
    """A histogram has a cell for each bin of each feature, and after a feature's bins one for its gaps."""

    edges: list[np.ndarray | None]
    """None for a category."""
    starts: np.ndarray
    """Each feature's first cell, and then the number of cells."""

    @classmethod
    def of(cls, features: Sequence[Values], edges: Sequence[np.ndarray]) -> "Layout":
        """`edges` has those of the numeric features."""
        numeric = iter(edges)
        own = [None if each.levels else next(numeric) for each in features]
        bins = [len(each.levels) if its is None else len(its) + 1 for each, its in zip(features, own, strict=True)]
        return cls(own, np.cumsum([0, *(each + 1 for each in bins)]))

    def binned(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """For each feature and row, its place among the feature's cells."""
        bins = np.empty((len(inputs), len(inputs[0])), np.uint16)
        for own, values, edges, size in zip(bins, inputs, self.edges, np.diff(self.starts), strict=True):
            own[:] = np.where(np.isnan(values), size - 1, values if edges is None else _searched(edges, values))
        return bins


def _searched(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many edges each value has reached. It does not branch, and so is several times as quick as `searchsorted`."""
    size = 1 << len(edges).bit_length()
    padded = np.concatenate([[-np.inf], edges, np.full(size - 1 - len(edges), np.inf)], dtype=np.float32)
    found = np.zeros(len(values), np.intp)
    while size := size // 2:
        found += (values >= padded[size:].take(found)) * size
    return found
