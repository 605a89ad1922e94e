"""A sample of all the sites' scores, as a sum. The second pass counts between its values, so no scale is assumed.

Each site gives its scores a level, with a quarter as many on each level as on the one below, and evenly spaced in rank.
Each level is an invertible Bloom lookup table (Goodrich and Mitzenmacher): a score is added to three cells, and a cell
that holds one score shows it, after which it can be taken out of the others. The crowded levels of the total cannot be
read, and the rest are a sample of about the same size however many rows there are. It does not say whose a score is.
"""

import zlib

import numpy as np

from syftnode.training.metrics.batch import LARGEST
from syftnode.training.metrics.words import MASK, from_floats, to_floats

_LEVELS = 7
_COPIES = 3
_WORDS = 3  # the two halves of a score, and a checksum above a count
_COUNT_BITS = 16
_ALL_UP_TO = 1024  # Past so many scores, a site offers a number that grows as their square root.
_MOST = 2**15


class Sample:
    def __init__(self, width: int, *, top_heavy: bool = False) -> None:
        """It yields every score up to about `3 * width` of them, and past that from `0.8 * width` to `3.3 * width`."""
        self._width, self._top_heavy = width, top_heavy
        self._cells = _LEVELS * _COPIES * width
        self.length = self._cells * _WORDS

    def write(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`values` are distinct and rising."""
        cells = np.zeros((self._cells, _WORDS), np.int64)
        if len(values):
            levels = self._levels(values, counts)
            self._enter(cells, values[levels >= 0].view(np.uint64), levels[levels >= 0], 1)
        return to_floats(cells.ravel())

    def read(self, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores that can be told from the sum of the sites' tables, distinct and rising.

        With each comes a number that is 0 if one site offered it, and else grows with how many rows share it.
        """
        cells, found = from_floats(total).reshape(-1, _WORDS), [np.zeros((3, 0))]
        levels = np.arange(self._cells) // (_COPIES * self._width)
        for _ in range(64):  # A faulty table could go round in circles.
            cells &= MASK
            times = cells[:, 2] % 2**_COUNT_BITS
            high, low = (cells[:, :2] // np.maximum(times, 1)[:, None]).astype(np.uint64).T
            keys = high << np.uint64(32) | low
            alone = np.flatnonzero((times > 0) & (_words(keys) * times[:, None] & MASK == cells).all(1))
            if not len(alone):
                break
            # One score may be alone in several of its cells.
            alone = alone[np.unique(self._places(keys[alone], levels[alone])[:, 0], return_index=True)[1]]
            self._enter(cells, keys[alone], levels[alone], -times[alone, None])
            found.append(np.stack([keys[alone].view(np.float64), times[alone], times[alone] * (levels[alone] + 1)]))
        entries = np.concatenate(found, 1)
        scores, sites, heights = entries[:, abs(entries[0]) <= LARGEST]
        distinct, places = np.unique(scores, return_inverse=True)
        return distinct, np.bincount(places, heights) * (np.bincount(places, sites) > 1)

    def _levels(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each value's level, or -1. A value has the highest level among the evenly spaced points that fall on it."""
        total = counts.sum()
        points = int(min(total, np.sqrt(total * _ALL_UP_TO), _MOST) * (4 / 3 if self._top_heavy else 1)) + 1
        depths = (np.arange(points) + 0.5) / points
        if self._top_heavy:  # the inverse of (x + sqrt(x)) / 2
            depths = ((np.sqrt(1 + 8 * depths) - 1) / 2) ** 2
        numbers = np.arange(points) + zlib.crc32(values.tobytes())
        levels = np.full(len(values), -1)
        heights = sum(numbers % 4**level == 0 for level in range(1, _LEVELS))
        np.maximum.at(levels, np.searchsorted(counts.cumsum(), (1 - depths) * total), heights)
        if self._top_heavy:  # Among many small sites, the few highest scores would else often be missed.
            levels[-1] = min(max(levels[-1], 0) + 1, _LEVELS - 1)
        return levels

    def _places(self, keys: np.ndarray, levels: np.ndarray) -> np.ndarray:
        spots = np.stack([_hash(keys, copy + 1) % self._width for copy in range(_COPIES)], 1)
        return (levels[:, None] * _COPIES + np.arange(_COPIES)) * self._width + spots

    def _enter(self, cells: np.ndarray, keys: np.ndarray, levels: np.ndarray, times: np.ndarray | int) -> None:
        np.add.at(cells, self._places(keys, levels), (_words(keys) * times)[:, None])


def spread(scores: np.ndarray, count: int) -> np.ndarray:
    """So many rising edges: the sampled scores, or an even choice of them, with evenly spaced ones in between."""
    if not len(scores):
        return np.zeros(count)
    if len(scores) >= count:
        return scores[np.arange(count) * len(scores) // count]
    places = np.linspace(0, len(scores) - 1, count - len(scores) + 2)[1:-1]
    return np.sort(np.append(scores, np.interp(places, np.arange(len(scores)), scores)))


def _hash(keys: np.ndarray, salt: int) -> np.ndarray:
    """24 bits, by SplitMix64's mixer."""
    mixed = keys + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed >> np.uint64(40)).astype(np.int64)


def _words(keys: np.ndarray) -> np.ndarray:
    high, low = (half.astype(np.int64) for half in np.divmod(keys, np.uint64(2**32)))
    return np.stack([high, low, _hash(keys, _COPIES + 1) << _COUNT_BITS | 1], 1)
