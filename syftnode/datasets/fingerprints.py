"""Tells whether two tables hold some of the same people, whatever their header, target and order of rows and columns.

A row's hash is the sum of its values' hashes. Rows of a few small numbers match by chance, so matches count only if
there are more than chance explains.
"""

import io
import itertools
import math
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from syftnode.datasets.readers import Table

_KEPT = 1 << 20  # of a table's distinct hashes, the lowest: a sample that is the same for every table
_BLOCK = 1 << 16
_MAX_COLUMNS, _SAMPLED_ROWS, _SAMPLED_COLUMNS = 4096, 4096, 64
_DISTINCTIVE_VALUES = 16  # A column with fewer distinct values could be any table's.
_NEARLY_ALL = 0.9


def value_hashes(values: np.ndarray) -> np.ndarray:
    """A hash for each entry. Equal numbers have the same one in every dtype that a table is read in."""
    if values.dtype == np.uint8 and values.size > 256:  # Images are large, and have few values.
        return value_hashes(np.arange(256)).take(values)
    with np.errstate(over="ignore"):
        numbers = (values.real + values.imag * math.pi if values.dtype.kind == "c" else values).astype(np.float32) + 0
    hashes = np.where(np.isnan(numbers), np.float32("nan"), numbers).view(np.uint32) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's mixing
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    return hashes ^ (hashes >> np.uint64(31))


def as_matrix(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def row_hashes(matrix: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """With a weight for each column, a value's place counts too."""
    step, sums = max(1, _BLOCK // max(1, matrix.shape[1])), np.empty(len(matrix), np.uint64)
    for start in range(0, len(matrix), step):
        hashes = value_hashes(matrix[start : start + step])
        sums[start : start + step] = (hashes if weights is None else hashes * weights).sum(1, np.uint64)
    return sums


def beyond_chance(found: int, expected: float) -> bool:
    return found > expected + 4 * math.sqrt(expected)


def _sample(hashes: np.ndarray) -> np.ndarray:
    """An array of two rows: the lowest distinct hashes, and how many of the table's rows have each."""
    return np.stack([part[:_KEPT].astype(np.uint64) for part in np.unique(hashes, return_counts=True)])


def _column_hashes(matrix: np.ndarray) -> list[int]:
    """Hashes of the distinctive columns. One such as the numbers from 1 to n could be in any table, and is skipped."""
    ordered = (np.sort(column) for column in matrix.T)
    distinctive = (each for each in ordered if len(np.unique(np.diff(np.unique(each)))) >= _DISTINCTIVE_VALUES)
    return [int(value_hashes(each).sum(dtype=np.uint64)) for each in distinctive]


def _coincidence(matrices: list[np.ndarray]) -> float:
    """How likely two people's rows are to be equal, were the columns independent. It is estimated from a sample."""
    chance = 1.0
    for matrix in matrices:
        some = matrix[:: max(1, len(matrix) // _SAMPLED_ROWS), :: max(1, matrix.shape[1] // _SAMPLED_COLUMNS)]
        for column in value_hashes(some).T:
            counts = np.unique(column, return_counts=True)[1]
            chance *= (counts * (counts - 1)).sum() / max(1, len(some) * (len(some) - 1))
    return chance


def _overlap(first: np.ndarray, second: np.ndarray, coincidence: float) -> tuple[bool, bool]:
    """Whether nearly all of the smaller table is in the larger, and whether more rare rows are than by chance."""
    limit = min(each[0, -1] if each.shape[1] == _KEPT else np.uint64(2**64 - 1) for each in (first, second))
    (a, in_a), (b, in_b) = (each[:, each[0] <= limit] for each in (first, second))
    _, at_a, at_b = np.intersect1d(a, b, assume_unique=True, return_indices=True)
    if not len(at_a):
        return False, False
    rows_a, rows_b = int(in_a.sum()), int(in_b.sum())
    # Good and Turing: a new row is one of those seen once about as often as a row is one of those seen twice.
    chance = max(2 * (in_a == 2).sum() * rows_b / rows_a, 2 * (in_b == 2).sum() * rows_a / rows_b)
    chance = max(chance, coincidence * len(a) * len(b))
    rare = int(((in_a[at_a] == 1) & (in_b[at_b] == 1)).sum())
    return np.minimum(in_a[at_a], in_b[at_b]).sum() >= _NEARLY_ALL * min(rows_a, rows_b), beyond_chance(rare, chance)


class Fingerprint(NamedTuple):
    data: np.ndarray
    whole: np.ndarray  # with the targets, unless they are text, which another choice of target would leave out
    columns: np.ndarray
    coincidences: np.ndarray  # for `data` and for `whole`

    @classmethod
    def of(cls, table: Table) -> Self:
        parts = [table.data, *([] if table.targets is None or table.classes else [table.targets])]
        matrices = [as_matrix(part) for part in parts]
        hashes = [row_hashes(matrix) for matrix in matrices]
        is_table = bool(table.columns) and len(table.columns) <= _MAX_COLUMNS
        columns = [each for matrix in matrices if is_table for each in _column_hashes(matrix)]
        coincidences = np.array([_coincidence(matrices[:1]), _coincidence(matrices)])
        return cls(_sample(hashes[0]), _sample(reduce(np.add, hashes)), np.array(columns, np.uint64), coincidences)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, **self._asdict())
        return file.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        with np.load(io.BytesIO(stored)) as arrays:
            return cls(**arrays)

    def shares_rows(self, other: "Fingerprint", if_in_doubt: bool) -> bool:
        """Returns `if_in_doubt` when the rows are so common that tables of different people would match as well."""
        if np.isin(self.columns, other.columns).any():
            return True
        pairs = itertools.product(*(zip(each[:2], each.coincidences, strict=True) for each in (self, other)))
        found = [_overlap(ours, theirs, max(first, second)) for (ours, first), (theirs, second) in pairs]
        return any(rare or (nearly_all and if_in_doubt) for nearly_all, rare in found)
