"""What a dataset tells its users about its labels. A label that few rows have could name a person, so it is left out.

The node uses this too, so it does not import torch.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from syftnode.protocol.checks import read_message
from syftnode.protocol.errors import ProtocolError

MIN_CELL = 5
"""By default, a private dataset lists the labels that at least this many rows have."""
MAX_LISTED = 1024
"""With more labels, as in a vocabulary, only the lowest and highest are listed, which show whether a model fits."""
_MAX_COLUMNS = 64  # Up to here each column of the targets has labels of its own, such as a time and an event.
MAX_UNUSABLE_SHARE = 0.1
"""The share of a dataset's rows that training under DP may leave out without the job being refused."""
_BLOCK = 1 << 22
_PLACEHOLDER = re.compile(r"\(rare \d+ of [0-9a-f]+\)")


class Labels(NamedTuple):
    """The labels of targets that are all whole numbers. For text labels, they are all the classes' numbers."""

    columns: tuple[tuple[int, ...], ...]
    """Each column's labels, or one entry for all."""
    mostly_listed: bool = True
    """Whether nine targets in ten have a label that is common enough to list."""

    @property
    def values(self) -> list[int]:
        return sorted({label for column in self.columns for label in column})

    @classmethod
    def from_value(cls, value: Any) -> "Labels | None":
        return None if value is None else read_message(value, cls, "a dataset's labels are malformed", ProtocolError)

    @classmethod
    def union(cls, parts: Iterable["Labels | None"]) -> "Labels | None":
        """The labels of several sites together. Their targets have one shape."""
        given = list(parts)
        known = [part for part in given if part is not None]
        if len(known) < len(given):
            return None
        merged = (set().union(*column) for column in zip(*(part.columns for part in known), strict=True))
        return cls(tuple(tuple(sorted(column)) for column in merged), all(part.mostly_listed for part in known))


def blocks(rows: np.ndarray) -> Iterable[np.ndarray]:
    step = max(1, _BLOCK // max(1, rows.shape[1]))
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _is_whole(block: np.ndarray) -> bool:
    return bool(((block == np.rint(block)) & (np.abs(block) < np.float64(2**53))).all())


def count_labels(rows: np.ndarray) -> tuple[Counter[int], Counter[int]]:
    """How many rows have each label, and how many entries."""
    by_row, by_entry = Counter[int](), Counter[int]()
    for block in blocks(rows):
        ordered = np.sort(block.astype(np.int64), axis=1)
        is_first = np.ones(ordered.shape, bool)
        is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
        for counter, entries in ((by_row, ordered[is_first]), (by_entry, ordered)):
            labels, counts = np.unique(entries, return_counts=True)
            counter.update(dict(zip(labels.tolist(), counts.tolist(), strict=True)))
    return by_row, by_entry


def common_labels(by_row: Mapping[int, int], min_cell: int) -> set[int]:
    """The labels that may be listed. One that all but a few rows have may not: it would reveal nearly everybody's."""
    common = {label for label, count in by_row.items() if count >= min_cell}
    others = sum(count for label, count in by_row.items() if label not in common)
    return set() if len(common) == 1 and 0 < others < min_cell else common


def _listed(by_row: Counter[int], min_cell: int) -> tuple[int, ...]:
    if min_cell > 1 and by_row.keys() <= {0, 1}:
        return 0, 1  # whichever is rare or absent
    common, half = sorted(common_labels(by_row, min_cell)), MAX_LISTED // 2
    return tuple(common if len(common) <= MAX_LISTED else common[:half] + common[-half:])


def list_labels(targets: np.ndarray | None, min_cell: int = 1) -> Labels | None:
    """None unless there are targets, and all are whole numbers."""
    if targets is None or not targets.size or targets.dtype.kind not in "biuf":
        return None
    rows = targets.reshape(len(targets), -1)
    if rows.dtype.kind == "f" and not all(map(_is_whole, blocks(rows))):
        return None
    by_row, by_entry = count_labels(rows)
    common = common_labels(by_row, min_cell).union(_listed(by_row, min_cell))
    unlisted = sum(count for label, count in by_entry.items() if label not in common)
    has_columns = targets.ndim == 2 and 1 < rows.shape[1] <= _MAX_COLUMNS
    columns = [count_labels(rows[:, at : at + 1])[0] for at in range(rows.shape[1])] if has_columns else [by_row]
    return Labels(tuple(_listed(each, min_cell) for each in columns), unlisted <= MAX_UNUSABLE_SHARE * rows.size)


def placeholder(number: int, dataset: str) -> str:
    """What users see for a rare text label. `dataset` is a random tag, so that two datasets' are never matched."""
    return f"(rare {number} of {dataset})"


def is_placeholder(name: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(name))
