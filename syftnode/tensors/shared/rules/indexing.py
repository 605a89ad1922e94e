"""Joining, padding, and indexing by public indices."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import OperationError, OperationIndexError
from syftnode.tensors.decompositions import add_copying, cropped_to, numbered, origins
from syftnode.tensors.shared.arithmetic import add, combine
from syftnode.tensors.shared.movement import assemble, blank, concatenate, pick, put, take
from syftnode.tensors.shared.rules.common import aten, cast, dimension, dtype_of, plain_index, rule
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import value
from syftnode.tensors.shared.values import Value, group_of, lift, public


def _plain(args: Any) -> Any:
    return internals.tree_map(plain_index, args)


def _copied(op: Any, sources: tuple[int, ...], /, *args: Any, **kwargs: Any) -> Shared:
    places = origins(op, sources, args, kwargs, _plain)
    return Shared.of(pick([cast(args[each], args[0].dtype) for each in sources], places), dtype_of(args[0]))


add_copying(Shared, _copied, {(0,): "rot90 gather", (0, 3): "scatter.src"})


@rule("cat")
def _cat(tensors: Sequence[torch.Tensor], dim: int = 0) -> Shared:
    parts = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors  # torch skips those too.
    dim = dimension(dim, parts[0].dim())
    if not parts[0].dim() or len({(each.dim(), *each.shape[:dim], *each.shape[dim + 1 :]) for each in parts}) > 1:
        raise OperationError(f"tensors of shapes {[tuple(each.shape) for each in tensors]} cannot be joined")
    group = group_of([value(tensor) for tensor in tensors])
    return Shared.of(concatenate([lift(value(each), group) for each in parts], dim), dtype_of(*tensors))


@rule("constant_pad_nd")
def _pad(x: Shared, pad: Sequence[int], number: Any = 0) -> Shared:
    if len(pad) % 2 or len(pad) > 2 * x.dim():
        raise OperationError("padding needs two numbers for each of some of the last dimensions")
    sides = [(0, 0)] * (x.dim() - len(pad) // 2) + [(pad[at], pad[at + 1]) for at in range(len(pad) - 2, -1, -2)]
    shape = [before + size + after for size, (before, after) in zip(x.shape, sides, strict=True)]

    def crop(view: torch.Tensor, sign: int) -> torch.Tensor:
        for dim, (before, after) in enumerate(sides):
            start = max(sign * before, 0)
            view = view.narrow(dim, start, view.shape[dim] - start - max(sign * after, 0))
        return view

    inner = x.secret().view(lambda t: crop(t, -1))
    border = [(blank(shape), cast(number, x.dtype))] if number else []
    return Shared.of(assemble(shape, [*border, (crop(blank(shape), 1), inner)]), x.dtype)


def _among_zeros(view: Any) -> Callable[..., Shared]:
    """The gradient of a view."""
    return lambda grad, shape, *args: Shared.of(assemble(shape, [(view(blank(shape), *args), value(grad))]), grad.dtype)


rule("select_backward")(_among_zeros(aten.select.int))
rule("slice_backward")(_among_zeros(aten.slice.Tensor))
rule("diagonal_backward")(_among_zeros(aten.diagonal.default))


def _positions(index: torch.Tensor, size: int, from_end: bool = False) -> torch.Tensor:
    if plain_index(index).dtype not in (torch.int64, torch.int32):
        raise OperationIndexError(f"an index must be int64 or int32, not {index.dtype}")
    if index.numel() and not -size * from_end <= int(index.min()) <= int(index.max()) < size:
        raise OperationIndexError(f"an index is out of range for a dimension of size {size}")
    return public(index) % max(size, 1)


@rule("index_select")
def _index_select(x: torch.Tensor, dim: int, index: torch.Tensor) -> Shared:
    dim, shape = dimension(dim, x.dim()), tuple(x.shape) or (1,)
    if plain_index(index).dim() > 1:
        raise OperationIndexError("index_select needs an index with one dimension")
    assert isinstance(x, Shared)
    taken = take(x.secret().reshape(shape), dim, _positions(index.reshape(-1), shape[dim]))
    return Shared.of(taken if x.dim() else taken.reshape(()), x.dtype)


@rule("index.Tensor")
def _index(x: Shared, indices: Sequence[torch.Tensor | None]) -> Shared:
    given = [(dim, index) for dim, index in enumerate(_plain(indices)) if index is not None]
    if len(given) == 1 and given[0][1].dtype is torch.int64 and len(indices) <= x.dim():
        dim, index = given[0]  # This way costs the client no more than the index, however large the tensor is.
        return Shared.of(take(x.secret(), dim, _positions(index, x.shape[dim], from_end=True)), x.dtype)
    return _copied(aten.index.Tensor, (0,), x, indices)


def _added(x: torch.Tensor, places: torch.Tensor, source: Value) -> Shared:
    """`x`, with each element of the source added at its flat place."""
    if x.dtype is torch.bool:
        raise OperationError("truth values cannot be accumulated; convert them with long()")
    flat = lift(source, group_of([value(x), source])).expand(places.shape).reshape((places.numel(),))
    return Shared.of(add(value(x), put(flat, 0, places.reshape(-1), x.numel()).reshape(x.shape)))


@rule("index_put")
def _index_put(x: torch.Tensor, indices: Any, source: torch.Tensor, accumulate: bool = False) -> Shared:
    mask = indices[0] if len(indices) == 1 and isinstance(indices[0], Shared) else None
    if mask is not None and mask.shape == x.shape[: mask.dim()] and not (source.dim() or accumulate):
        return aten.masked_fill.Tensor(x, mask[(..., *[None] * (x.dim() - mask.dim()))], source)
    _plain(indices)
    if accumulate:
        return _added(x, aten.index.Tensor(numbered(x.shape), indices), value(source))
    return _copied(aten.index_put, (0, 2), x, indices, source)


@rule("scatter_add")
def _scatter_add(x: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor) -> Shared:
    places = numbered(x.shape).gather(dim, plain_index(index))
    return _added(x, places, value(cropped_to(source, index)))


@rule("index_add")
def _index_add(x: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: Any = 1) -> Shared:
    dim, shape = dimension(dim, x.dim()), tuple(x.shape) or (1,)
    places = _positions(plain_index(index).reshape(-1), shape[dim])
    if (tuple(source.shape) or (1,)) != (*shape[:dim], len(places), *shape[dim + 1 :]) or x.dtype is torch.bool:
        raise OperationError(f"slices of shape {tuple(source.shape)} cannot be added to this tensor by that index")
    slices = lift(value(source), group_of([value(x), value(source)])).reshape(source.shape or (1,))
    sums = put(slices, dim, places, shape[dim]).reshape(x.shape)
    return Shared.of(combine((1, value(x)), (int(public(alpha)), sums)))
