"""Which rows and columns of a dataset's tensor a program reads. When unsure, it overstates what is read."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch

from syftnode.ops.layout import Layout


class Footprint:
    def __init__(self, whole: Layout) -> None:
        self._whole = whole
        self._width = max(math.prod(whole.shape[1:]), 1)
        self.rows = np.zeros(whole.shape[0], bool)
        self._columns = np.zeros(self._width if len(whole.shape) == 2 else 1, bool)
        self._seen: set[object] = set()
        self._columns_of: dict[object, np.ndarray] = {}

    @property
    def values_read(self) -> int:
        """Of each row that is read."""
        return int(self._columns.sum()) * self._width // len(self._columns)

    def add_all(self) -> None:
        self.rows[:] = self._columns[:] = True

    def add(self, view: Layout) -> None:
        """Note that every element of this view of the tensor is read."""
        if view.wire in self._seen or not view.numel:
            return
        self._seen.add(view.wire)
        if view.dtype != self._whole.dtype:
            self.add_all()
        else:
            self._add(view.offset, list(zip(view.shape, view.strides, strict=True)))

    def overlaps(self, view: Layout) -> bool:
        """Whether this view of the tensor has some of the rows and some of the columns that are read."""
        other = Footprint(self._whole)
        other.add(view)
        return bool((self.rows & other.rows).any() and (self._columns & other._columns).any())

    def add_picked(self, view: Layout, dimension: int, index: torch.Tensor) -> bool:
        """Note the slices of the view that the index picks along one dimension. False if that is not what it does."""
        if view.dtype != self._whole.dtype or not -len(view.shape) <= dimension < len(view.shape) or not view.numel:
            return False
        others = list(zip(view.shape, view.strides, strict=True))
        size, stride = others.pop(dimension)
        if index.dtype is torch.bool and index.shape == (size,):
            index = index.nonzero()
        if index.dtype not in (torch.int32, torch.int64):
            return False
        starts = view.offset + np.unique(index.numpy().astype(np.int64) % size) * stride
        if stride % self._width == 0 and len(starts):  # Every slice has the same columns.
            self._add_columns(int(starts[0]), others)
            reach = sum((each - 1) * step for each, step in others)
            if (starts[0] % self._width + reach) < self._width:
                self.rows[np.minimum(starts // self._width, len(self.rows) - 1)] = True
                return True
        if len(starts) > self._width:
            return False
        for start in starts:
            self._add(int(start), others)
        return True

    def _add(self, offset: int, dimensions: Sequence[tuple[int, int]]) -> None:
        last = offset + sum((size - 1) * stride for size, stride in dimensions)
        self.rows[offset // self._width : last // self._width + 1] = True
        self._add_columns(offset, dimensions)

    def _add_columns(self, offset: int, dimensions: Sequence[tuple[int, int]]) -> None:
        width = len(self._columns)
        reached = np.zeros(width, bool)
        reached[offset % width] = True
        for size, stride in dimensions:
            covered = 1
            while covered < min(size, width):  # Each pass doubles the steps that are covered.
                more = min(covered, size - covered)
                reached |= np.roll(reached, more * stride % width)
                covered += more
        self._columns |= reached

    def columns_of(self, view: Layout) -> np.ndarray:
        """For each column of a matrix, whether this view has some of it. It notes nothing."""
        key = view.offset % self._width, view.shape, view.strides, view.dtype
        if key not in self._columns_of:
            alone = copy.copy(self)
            alone.rows, alone._columns, alone._seen = self.rows[:0].copy(), np.zeros_like(self._columns), set()
            alone.add(view)
            self._columns_of[key] = alone._columns
        return self._columns_of[key]

    def column_names(self, names: Sequence[str]) -> list[str]:
        if len(self._whole.shape) != 2:
            return ["(all)"] if self._columns.any() else []
        return [names[column] if names else str(column) for column in np.flatnonzero(self._columns).tolist()]
