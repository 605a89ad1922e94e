"""Moves shared values by public indices. None of this needs a round of messages."""

import itertools
import math
from collections.abc import Sequence

import torch

from syftnode.serde.memory import row_major
from syftnode.tensors.shared.arithmetic import summable
from syftnode.tensors.shared.secret import Secret, meta_view, step
from syftnode.tensors.shared.values import Value, group_of, lift


def blank(shape: Sequence[int]) -> torch.Tensor:
    """A meta tensor of a new shape, from which to pick the places for `assemble`."""
    return meta_view(shape, row_major(tuple(shape)), 0)


def layout(view: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    return tuple(view.shape), view.stride(), int(view.storage_offset())


def assemble(shape: Sequence[int], parts: Sequence[tuple[torch.Tensor, Value]]) -> Secret:
    """Zeros, with each value in turn written over its view of `blank(shape)`."""
    group = group_of([value for _, value in parts])
    inputs = [lift(value, group).expand(view.shape) for view, value in parts]
    views = tuple([layout(view) for view, _ in parts])
    return step("place", (views, math.prod(shape)), inputs, max(each.bound for each in inputs)).reshape(shape)


def concatenate(values: Sequence[Value], dim: int) -> Secret:
    lengths = [value.shape[dim] for value in values]
    shape = (*values[0].shape[:dim], sum(lengths), *values[0].shape[dim + 1 :])
    return assemble(shape, list(zip(blank(shape).split_with_sizes(lengths, dim), values, strict=True)))


def take(x: Secret, dim: int, index: torch.Tensor) -> Secret:
    """`x` with that dimension replaced by the index's."""
    taken = step("take", (index.reshape(-1),), [x.view(lambda t: t.movedim(dim, -1))], x.bound)
    return taken.view(lambda t: t.movedim(-1, dim).view(x.shape[:dim] + tuple(index.shape) + x.shape[dim + 1 :]))


def put(x: Secret, dim: int, index: torch.Tensor, size: int, proven: int | None = None) -> Secret:
    """The transpose of `take`, for a flat index: each slice is added to its place among `size`."""
    if proven is None:
        most = int(index.unique(return_counts=True)[1].max()) if index.numel() else 0
        x = summable(x, most)
        proven = most * x.bound
    return step("put", (index, size), [x.view(lambda t: t.movedim(dim, -1))], proven).view(lambda t: t.movedim(-1, dim))


def pick(values: Sequence[Value], origins: torch.Tensor) -> Secret:
    """The values' elements, which are numbered from 1 in order, as `origins` names them. The number 0 gives a zero."""
    starts = list(itertools.accumulate((math.prod(value.shape) for value in values), initial=1))
    pool = blank(starts[-1:])
    places = [pool[start:end] for start, end in itertools.pairwise(starts)]
    parts = [(place.view(tuple(value.shape)), value) for place, value in zip(places, values, strict=True)]
    return take(assemble(starts[-1:], parts), 0, origins)
