"""Refuse a row of totals at the foot of a table, which would be taken for one more record."""

import re
from collections.abc import Sequence

import numpy as np

from syftnode.datasets.readers.sheet import Row
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold

LABEL = re.compile(r"((grand |sub-?)?totals?|sum|mean|average):?")

# In a shorter table, such as 1, 2, 3, the last row is the sum of the others by chance.
MIN_ROWS_SUMMED = 5


def check_last_label(last: Row, sample: Sequence[Row]) -> None:
    """`Total` marks a summary, unless rows at the top have it in that column too, as for a type of hip replacement."""
    number, cells = last
    for position, label in enumerate(map(fold, cells)):
        if LABEL.fullmatch(label):
            above = (other[position] for row, other in sample if row < number and position < len(other))
            if label not in map(fold, above):
                raise _error(number, "is labelled as a summary")


def check_last_sum(number: int, data: np.ndarray) -> None:
    above, last = data[:-1], data[-1]
    is_sum = np.allclose(last, above.sum(axis=0, dtype=np.float64), rtol=1e-4, atol=0)
    if is_sum and np.any((np.count_nonzero(above, axis=0) >= MIN_ROWS_SUMMED) & (last != 0)):
        raise _error(number, "is the sum of the rows above it")


def _error(number: int, evidence: str) -> DatasetError:
    return DatasetError(f"row {number}, the last, {evidence}; remove it, or move it up if it is a record")
