"""Made-up rows with a dataset's shapes, dtypes and listed labels. They tell nothing of the real ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from syftnode.datasets.arrays import Array
from syftnode.datasets.labels import Labels, list_labels
from syftnode.ops.randomness import drawing
from syftnode.process.devices import CPU
from syftnode.training.augmentation import Augmentation
from syftnode.training.gaps import Gaps
from syftnode.training.packing import ONLY, Form, Packing

Tensor = torch.Tensor

_MAX_ROWS, _MAX_ENTRIES = 64, 1 << 22  # in a batch of outputs
_MAX_BATCHES = 16


def labels_of(targets: Tensor, gaps: bool = False) -> Labels | None:
    """Every label, however rare, so only for public data."""
    values = (targets.double() if targets.dtype == torch.bfloat16 else targets).numpy(force=True)
    return list_labels(Array.of(values), gaps=gaps)


class Outputs(NamedTuple):
    """The form of a model's outputs. `shape` is for one row, and `axis` is the dimension that grows with the rows."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    axis: int | None

    @classmethod
    def of(cls, forward: Callable[[int], Tensor]) -> "Outputs":
        """`forward` runs the model on that number of rows."""
        two, three = forward(2), forward(3)
        growing = [at for at, (a, b) in enumerate(zip(two.shape, three.shape, strict=False)) if a != b]
        if len(growing) != 1 or 3 * two.shape[growing[0]] != 2 * three.shape[growing[0]]:
            return cls(tuple(two.shape), two.dtype, None)
        shape = tuple(size // 2 if at == growing[0] else size for at, size in enumerate(two.shape))
        return cls(shape, two.dtype, growing[0])

    def shape_for(self, rows: int) -> list[int]:
        return [size * rows if at == self.axis else size for at, size in enumerate(self.shape)]

    def part(self, output: Tensor, start: int, rows: int) -> Tensor:
        assert self.axis is not None
        return output.narrow(self.axis, start * self.shape[self.axis], rows * self.shape[self.axis])

    @property
    def batch_rows(self) -> int:
        """How many rows a loss is tried on at once."""
        return max(4, min(_MAX_ROWS, _MAX_ENTRIES // max(1, math.prod(self.shape))))


class MadeUpRows:
    """`labels` and `gaps` are in the model's order. The draws never vary, and leave torch's generator alone."""

    def __init__(self, data: Form | Packing, targets: Form, labels: Labels | None, gaps: Gaps) -> None:
        self.packing = data if isinstance(data, Packing) else Packing({ONLY: data})
        self.data, self.targets, self.labels, self.gaps = self.packing.form, targets, labels, gaps
        self.generator = torch.Generator().manual_seed(0)
        self.missing_markers: Sequence[float] = ()
        """Numbers that the loss compares with, which may mark a target as missing."""
        self.stored = self
        """The rows before any augmentation."""

    def example(self, rows: int) -> tuple[dict[str, Tensor], Tensor]:
        return self.packing.split(self.data.zeros(rows)), self.targets.zeros(rows)

    def augmented(self, augment: Augmentation | None) -> "MadeUpRows":
        """In the forms that the augmentation gives."""
        if augment is None:
            return self
        parts, targets = drawing(0, CPU, lambda: augment(*self.example(2)))[0]
        packing, gaps = Packing.of(parts, self.packing.dtype), self.gaps
        if (packing.form.shape, targets.shape[1:]) != (self.data.shape, self.targets.shape):
            gaps = gaps._replace(data=(0,) * bool(gaps.data), targets=(0,) * bool(gaps.targets))
        is_softened = targets.is_floating_point() and not self.targets.dtype.is_floating_point
        found = MadeUpRows(packing, Form.of(targets), None if is_softened else self.labels, gaps)
        found.stored = self
        return found

    def _uniform(self, shape: Sequence[int], low: float, high: float) -> Tensor:
        return torch.empty(tuple(shape)).uniform_(low, high, generator=self.generator)

    def _whole(self, shape: Sequence[int], low: int, high: int) -> Tensor:
        return torch.randint(low, high + 1, tuple(shape), generator=self.generator)

    def outputs(self, form: Outputs, rows: int) -> Tensor:
        """Made-up model outputs, which are valid as scores, as probabilities and as variances."""
        return self._uniform(form.shape_for(rows), 0.05, 0.95).to(form.dtype)

    def data_batches(self, rows: int) -> Iterator[Tensor]:
        """Batches of inputs in several ranges, since a model may be finite on only some. The large values come last."""
        parts = self.packing.parts
        for batches in zip(*(self._batches_of(form, rows) for form in parts.values()), strict=True):
            yield self.packing.join(dict(zip(parts, batches, strict=True)))

    def _batches_of(self, form: Form, rows: int) -> Iterator[Tensor]:
        shape, dtype = (rows, *form.shape), form.dtype
        if dtype.is_floating_point or dtype.is_complex:
            ranges = ((0.1, 0.9), (-2.5, 2.5), (1.1, 2.9), (2000.0, 4000.0))
            return (self._uniform(shape, *limits).to(dtype) for limits in ranges)
        return (self._whole(shape, *limits).to(dtype) for limits in ((0, 3), (0, 1), (1, 2), (0, 100)))

    def labelled_batches(self, rows: int) -> Iterator[Tensor]:
        """Targets that go through the listed labels, from both ends."""
        columns = [list(column) for column in self.labels.columns] if self.labels else []
        if not columns or not all(columns):
            return
        size = rows * math.prod(self.targets.shape) // len(columns)
        orders = [
            torch.tensor([each for pair in zip(c, c[::-1], strict=True) for each in pair][: len(c)]) for c in columns
        ]
        for start in range(0, min(max(map(len, orders)), _MAX_BATCHES * size), size):
            places = (torch.arange(start, start + size)[torch.randperm(size, generator=self.generator)] for _ in orders)
            entries = torch.stack([order[at % len(order)] for order, at in zip(orders, places, strict=True)], 1)
            yield entries.view(rows, *self.targets.shape).to(self.targets.dtype)

    def target_batches(self, rows: int) -> Iterator[Tensor]:
        """Batches of the listed labels or, with none listed, of several kinds, since a loss may take only some."""
        shape, dtype = (rows, *self.targets.shape), self.targets.dtype
        if self.labels and all(self.labels.columns):
            yield from self.labelled_batches(rows)
            return
        for limits in ((0, 1), (1, 2), (-1, 1), (0, 0)):
            yield self._whole(shape, *limits).to(dtype)
        if self.labels is None and dtype.is_floating_point:
            yield self._uniform(shape, 0.05, 0.95).to(dtype)
            yield self._uniform(shape, 1, 30).to(dtype)
            for mark in (math.nan, *(each + step for each in self.missing_markers for step in (0, -1, 1))):
                marked = self._uniform(shape, 0.05, 0.95).to(dtype)
                marked[1:2] = marked[rows // 2 + 1 :] = mark
                yield marked
