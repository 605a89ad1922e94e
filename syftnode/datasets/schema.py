"""What users are told of a dataset's labels and values. A label that few rows have could name a person."""

import dataclasses
import secrets
from typing import Any, NamedTuple

import numpy as np

from syftnode.datasets.fingerprints import as_matrix
from syftnode.datasets.labels import (
    MAX_LISTED,
    MAX_UNUSABLE_SHARE,
    Labels,
    blocks,
    common_labels,
    count_labels,
    list_labels,
    placeholder,
)
from syftnode.datasets.readers import Table
from syftnode.protocol.errors import DatasetError


class Published(NamedTuple):
    classes: list[str]
    labels: Labels | None
    extremes: list[list[int]]
    """For data of integers, such as tokens, each column's lowest and highest common value; or one pair for all."""
    gaps: dict[str, list[int]]
    """For "data" and "targets", the places in a row that often have no finite number, if many rows have such a gap."""
    rare_labels: dict[str, str]
    """The true name behind each placeholder among the classes. It is as private as the rows."""

    @property
    def about(self) -> dict[str, Any]:
        return {name: fact for name, fact in self._asdict().items() if name != "rare_labels"}


def _are_rare(table: Table, min_cell: int) -> np.ndarray:
    """For each class, whether too few rows have it for its name to be shown."""
    if table.targets is None or not table.classes or min_cell == 1:
        return np.zeros(len(table.classes), bool)
    common = common_labels(count_labels(as_matrix(table.targets))[0], min_cell)
    return np.array([number not in common for number in range(len(table.classes))])


def renumber_and_publish(table: Table, mock: Table | None, min_cell: int) -> tuple[Table, Table | None, Published]:
    """Rare classes get the last numbers. Left in alphabetical order, their neighbours would nearly give them away."""
    rare = _are_rare(table, min_cell)
    if table.targets is None or not rare.any():
        return table, mock, publish(table, min_cell, rare)
    if rare.sum() > min_cell and rare[table.targets].mean() > 0.5:
        raise DatasetError(
            f"the target has {len(rare):,} different labels in {len(table.targets):,} rows, so it looks like an "
            "identifier or free text and not like classes; name another column with --target"
        )
    order = np.argsort(rare, kind="stable")
    classes, numbers = tuple(table.classes[at] for at in order), np.argsort(order)

    def renumbered(each: Table) -> Table:
        return dataclasses.replace(each, classes=classes, targets=numbers[each.targets])

    table = renumbered(table)
    return table, mock and renumbered(mock), publish(table, min_cell, rare[order])


def _gaps(array: np.ndarray, min_cell: int) -> list[int]:
    if array.dtype.kind != "f":
        return []
    matrix = as_matrix(array)
    by_place, rows = np.zeros(matrix.shape[1], np.int64), 0
    for block in blocks(matrix):
        missing = ~np.isfinite(block)
        if missing.any():
            by_place, rows = by_place + missing.sum(0), rows + missing.any(1).sum()
    return np.flatnonzero(by_place >= min_cell)[:MAX_LISTED].tolist() if rows > MAX_UNUSABLE_SHARE * len(matrix) else []


def _extremes(data: np.ndarray, min_cell: int) -> list[list[int]]:
    listed = list_labels(data, min_cell) if data.dtype.name in ("int32", "int64") and data.ndim <= 2 else None
    return [[column[0], column[-1]] if column else [0, 0] for column in listed.columns] if listed else []


def publish(table: Table, min_cell: int, rare: np.ndarray | None = None) -> Published:
    tag, classes, rare_labels = secrets.token_hex(5), list(table.classes), {}
    rare = _are_rare(table, min_cell) if rare is None else rare
    for number, at in enumerate(np.flatnonzero(rare), 1):
        rare_labels[placeholder(number, tag)], classes[at] = classes[at], placeholder(number, tag)
    arrays = {"data": table.data, "targets": table.targets}
    gaps = {part: _gaps(array, min_cell) for part, array in arrays.items() if array is not None}
    if table.classes:
        labels: Labels | None = Labels(
            (tuple(range(len(classes))),), bool(rare[table.targets].mean() <= MAX_UNUSABLE_SHARE)
        )
    else:
        labels = list_labels(table.targets, min_cell)
    return Published(classes, labels, _extremes(table.data, min_cell), gaps, rare_labels)
