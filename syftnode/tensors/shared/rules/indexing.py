"""Joining, padding, and indexing by public indices."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import OperationError, OperationIndexError
from syftnode.tensors.shared.arithmetic import add, combine
from syftnode.tensors.shared.movement import assemble, blank, concatenate, numbered, put, rearrange, take
from syftnode.tensors.shared.rules.common import aten, cast, dimension, dtype_of, implements, plain_index
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import value
from syftnode.tensors.shared.values import Value, group_of, lift, public

# Operators that only copy elements, by the positions of the arguments that the elements come from.
_COPYING = {
    (0,): """
        flip roll rot90 repeat tril triu gather take masked_select diag_embed pixel_shuffle pixel_unshuffle
        channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
        replication_pad2d replication_pad3d
    """,
    (0, 1): "slice_scatter select_scatter diagonal_scatter",
    (0, 2): "masked_scatter",
    (0, 3): "scatter.src index_copy",
}


def _plain(args: Any) -> Any:
    return internals.tree_map(plain_index, args)


def _copying(op: Any, sources: tuple[int, ...]) -> Callable[..., Shared]:
    def rule(*args: Any, **kwargs: Any) -> Shared:
        _plain([arg for position, arg in enumerate(args) if position not in sources])

        def move(*numbers: torch.Tensor) -> torch.Tensor:
            given = dict(zip(sources, numbers, strict=True))
            return op(*[given.get(position, arg) for position, arg in enumerate(args)], **kwargs)

        return Shared.of(rearrange([cast(args[each], args[0].dtype) for each in sources], move), dtype_of(args[0]))

    return rule


for _sources, _names in _COPYING.items():
    for _name in _names.split():
        implements(_name)(_copying(internals.overload_named(_name), _sources))


def _join(tensors: Sequence[torch.Tensor], values: Sequence[Value], dim: int) -> Shared:
    dim = dimension(dim, len(values[0].shape))
    if (
        not values[0].shape
        or len({(len(each.shape), *each.shape[:dim], *each.shape[dim + 1 :]) for each in values}) > 1
    ):
        raise OperationError(f"tensors of shapes {[tuple(each.shape) for each in tensors]} cannot be joined")
    group = group_of([value(tensor) for tensor in tensors])
    return Shared.of(concatenate([lift(each, group) for each in values], dim), dtype_of(*tensors))


@implements("cat")
def _cat(tensors: Sequence[torch.Tensor], dim: int = 0) -> Shared:
    counted = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors  # as torch skips those
    return _join(tensors, [value(tensor) for tensor in counted], dim)


@implements("stack")
def _stack(tensors: Sequence[torch.Tensor], dim: int = 0) -> Shared:
    dim = dimension(dim, tensors[0].dim() + 1)
    return _join(tensors, [value(each).reshape((*each.shape[:dim], 1, *each.shape[dim:])) for each in tensors], dim)


@implements("constant_pad_nd")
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


implements("select_backward")(_among_zeros(aten.select.int))
implements("slice_backward")(_among_zeros(aten.slice.Tensor))
implements("diagonal_backward")(_among_zeros(aten.diagonal.default))


def _positions(index: torch.Tensor, size: int, from_end: bool = False) -> torch.Tensor:
    if plain_index(index).dtype not in (torch.int64, torch.int32):
        raise OperationIndexError(f"an index must be int64 or int32, not {index.dtype}")
    if index.numel() and not -size * from_end <= int(index.min()) <= int(index.max()) < size:
        raise OperationIndexError(f"an index is out of range for a dimension of size {size}")
    return public(index) % max(size, 1)


@implements("index_select")
def _index_select(x: torch.Tensor, dim: int, index: torch.Tensor) -> Shared:
    dim, shape = dimension(dim, x.dim()), tuple(x.shape) or (1,)
    if plain_index(index).dim() > 1:
        raise OperationIndexError("index_select needs an index with one dimension")
    assert isinstance(x, Shared)
    taken = take(x.secret().reshape(shape), dim, _positions(index.reshape(-1), shape[dim]))
    return Shared.of(taken if x.dim() else taken.reshape(()), x.dtype)


@implements("embedding")
def _embedding(weight: Shared, index: torch.Tensor, *_: Any) -> Shared:
    positions = _positions(index, len(weight))
    return Shared.of(take(weight.secret(), 0, positions), weight.dtype)


@implements("index.Tensor")
def _index(x: Shared, indices: Sequence[torch.Tensor | None]) -> Shared:
    given = [(dim, index) for dim, index in enumerate(_plain(indices)) if index is not None]
    if len(given) == 1 and given[0][1].dtype is torch.int64 and len(indices) <= x.dim():
        dim, index = given[0]  # This way costs the client no more than the index, however large the tensor is.
        return Shared.of(take(x.secret(), dim, _positions(index, x.shape[dim], from_end=True)), x.dtype)
    return Shared.of(rearrange([x.secret()], lambda numbers: aten.index.Tensor(numbers, indices)), x.dtype)


def _added(x: torch.Tensor, places: torch.Tensor, source: Value) -> Shared:
    """`x`, with each element of the source added at its flat place."""
    if x.dtype is torch.bool:
        raise OperationError("truth values cannot be accumulated; convert them with long()")
    flat = lift(source, group_of([value(x), source])).expand(places.shape).reshape((places.numel(),))
    return Shared.of(add(value(x), put(flat, 0, places.reshape(-1), x.numel()).reshape(x.shape)))


@implements("index_put")
def _index_put(x: torch.Tensor, indices: Any, source: torch.Tensor, accumulate: bool = False) -> Shared:
    mask = indices[0] if len(indices) == 1 and isinstance(indices[0], Shared) else None
    if mask is not None and mask.shape == x.shape[: mask.dim()] and not (source.dim() or accumulate):
        return aten.masked_fill.Tensor(x, mask[(..., *[None] * (x.dim() - mask.dim()))], source)
    _plain(indices)
    if accumulate:
        return _added(x, aten.index.Tensor(numbered(x.shape), indices), value(source))
    written = rearrange([value(x), cast(source, x.dtype)], lambda old, new: aten.index_put(old, indices, new))
    return Shared.of(written, dtype_of(x))


@implements("_index_put_impl_")
def _index_put_in_place(x: torch.Tensor, indices: Any, source: torch.Tensor, accumulate: bool = False, *_: Any) -> Any:
    return aten.copy_(x, _index_put(x, indices, source, accumulate))


@implements("scatter_add")
def _scatter_add(x: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor) -> Shared:
    places = numbered(x.shape).gather(dim, plain_index(index))
    return _added(x, places, value(source[tuple(map(slice, index.shape))]))


@implements("index_add")
def _index_add(x: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: Any = 1) -> Shared:
    dim, shape = dimension(dim, x.dim()), tuple(x.shape) or (1,)
    places = _positions(plain_index(index).reshape(-1), shape[dim])
    if (tuple(source.shape) or (1,)) != (*shape[:dim], len(places), *shape[dim + 1 :]) or x.dtype is torch.bool:
        raise OperationError(f"slices of shape {tuple(source.shape)} cannot be added to this tensor by that index")
    slices = lift(value(source), group_of([value(x), value(source)])).reshape(source.shape or (1,))
    sums = put(slices, dim, places, shape[dim]).reshape(x.shape)
    return Shared.of(combine((1, value(x)), (int(public(alpha)), sums)))
