"""Rules that are the same for fixed-precision and shared tensors, in terms of each kind's own primitives.

A kind calls the `add_*` functions to fill its table. A rule that it registers afterwards replaces the one from here.
Convolution's gradient, pooling and padding are not here: on shares they have forms that take fewer steps.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch

from syftnode.ops import internals, traits
from syftnode.protocol.errors import OperationIndexError
from syftnode.tensors.kind import Rule, TensorKind

aten = torch.ops.aten

T = TypeVar("T")
Dims = int | Sequence[int] | None

# Operators that only copy elements and make zeros, by the positions of the arguments that they copy from.
_COPYING = {
    (0,): """
        flip roll repeat tril triu diag_embed take masked_select pixel_shuffle pixel_unshuffle channel_shuffle
        reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
        """,
    (0, 1): "slice_scatter select_scatter diagonal_scatter",
    (0, 2): "masked_scatter",
    (0, 3): "index_copy",
}


def rule_for(kind: type[TensorKind], names: str) -> Callable[[Rule], Rule]:
    """Decorates the kind's rule for the operators with these names, such as "add.Tensor neg"."""
    return kind.implements(*map(internals.overload_named, names.split()))


# Views and new tensors


def add_views(kind: type[TensorKind], view: Callable[..., Any]) -> None:
    """`view(op, x, *args)` gives the view, or the list of views. The forms that work in place follow from it."""

    def relayout(op: Any, x: TensorKind, /, *args: Any) -> Any:
        x.adopt(view(op, x, *args))
        return x

    for name in traits.VIEWS:
        rule_for(kind, name)(partial(view, internals.overload_named(name)))
    for name in traits.RELAYOUTS:
        rule_for(kind, name)(partial(relayout, getattr(aten, name.partition(".")[0].removesuffix("_"))))


def meta_like(x: torch.Tensor, memory_format: torch.memory_format | None) -> torch.Tensor:
    """A meta tensor with the strides that torch gives a copy of `x`."""
    return aten.empty_like(torch.empty_strided(x.shape, x.stride(), device="meta"), memory_format=memory_format)


def add_constructors(kind: type[TensorKind], filled: Callable[..., Any]) -> None:
    """`filled(x, meta, value, **options)` gives a tensor that is encoded like `x`, and laid out like `meta`."""

    def full_like(x: Any, value: Any, memory_format: Any = None, **options: Any) -> Any:
        return filled(x, meta_like(x, memory_format), value, **options)

    def new_full(x: Any, size: Sequence[int], value: Any, **options: Any) -> Any:
        return filled(x, torch.empty(size, device="meta"), value, **options)

    def new_empty_strided(x: Any, size: Sequence[int], stride: Sequence[int], **options: Any) -> Any:
        return filled(x, torch.empty_strided(size, stride, device="meta"), 0, **options)

    rule = partial(rule_for, kind)
    rule("full_like")(full_like)
    rule("zeros_like empty_like")(partial(full_like, value=0))
    rule("ones_like")(partial(full_like, value=1))
    rule("new_full")(new_full)
    rule("new_zeros new_empty")(partial(new_full, value=0))
    rule("new_ones")(partial(new_full, value=1))
    rule("new_empty_strided")(new_empty_strided)


# Moving elements


def numbered(shape: Sequence[int], first: int = 0, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """A tensor whose elements count up from `first`, in row-major order."""
    return torch.arange(first, first + math.prod(shape), dtype=dtype, device="cpu").view(tuple(shape))


def origins(op: Any, sources: Sequence[int], args: Sequence[Any], kwargs: Any, public: Callable[..., Any]) -> Any:
    """Where each element of a copying operator's result comes from, found by running it on the elements' numbers.

    The elements of the arguments at `sources` are numbered from 1, in order, and 0 means a zero. The numbers are
    float64, since some of these operators take no integers. `public` turns any other argument into a plain one.
    """
    given, first = [each if place in sources else public(each) for place, each in enumerate(args)], 1
    for place in sources:
        is_tensor = isinstance(args[place], torch.Tensor)
        given[place] = numbered(args[place].shape, first, torch.float64) if is_tensor else first
        first += args[place].numel() if is_tensor else 1
    return op(*given, **kwargs).long()


def add_copying(kind: type[TensorKind], copied: Callable[..., Any], more: dict[tuple[int, ...], str]) -> None:
    """`copied(op, sources, *args)` computes a copying operator. `more` has those that only this kind supports."""
    for sources, names in (*_COPYING.items(), *more.items()):
        for name in names.split():
            rule_for(kind, name)(partial(copied, internals.overload_named(name), sources))


def cropped_to(x: Any, index: torch.Tensor, but: int | None = None) -> Any:
    """`x` without what lies beyond the index's shape, which gather and scatter ignore."""
    return x[tuple(slice(None if dim == but else size) for dim, size in enumerate(index.shape))]


def per_dimension(sizes: Sequence[int], rank: int) -> tuple[int, ...]:
    """A kernel size, stride, padding or dilation, which may be given once for all dimensions."""
    return tuple(sizes) * rank if len(sizes) == 1 else tuple(sizes)


# Reductions


def dims_of(x: torch.Tensor, dim: Dims) -> list[int]:
    """The dimensions that a reduction names, in order. If it names none, all of them."""
    named = [dim] if isinstance(dim, int) else list(dim or range(x.dim()))
    rank = max(x.dim(), 1)
    if any(not -rank <= each < rank for each in named) or len({each % rank for each in named}) < len(named):
        raise OperationIndexError(f"dim={dim} does not name distinct dimensions of a tensor that has {x.dim()}")
    return sorted(each % rank for each in named) if x.dim() else []


def reduced_shape(x: Any, dims: Sequence[int], keepdim: bool) -> list[int]:
    return [1 if dim in dims else size for dim, size in enumerate(x.shape) if keepdim or dim not in dims]


def as_rows(x: Any, dims: Sequence[int]) -> Any:
    """`x` with these dimensions flattened into a last one. It needs only `shape`, `permute` and `reshape`."""
    kept = [dim for dim in range(len(x.shape)) if dim not in dims]
    return x.permute([*kept, *dims]).reshape([*reduced_shape(x, dims, False), math.prod(x.shape[dim] for dim in dims)])


# Arithmetic


def whole_power(base: T, exponent: int, multiply: Callable[[T, T], T]) -> T:
    """By repeated squaring, for an exponent of at least 1."""
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = multiply(result, result)
        result = multiply(result, base) if bit == "1" else result
    return result


def add_derived(kind: type[TensorKind]) -> None:
    """The operators that are another of the kind's, with the arguments rearranged."""

    def run(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        return kind.operators[op](*args, **kwargs)

    def mv(matrix: Any, vector: Any) -> Any:
        return run(aten.mm.default, matrix, vector.unsqueeze(1)).squeeze(1)

    def embedding(weight: Any, indices: Any, *_: Any) -> Any:
        return run(aten.index_select.default, weight, 0, indices.reshape(-1)).view(*indices.shape, *weight.shape[1:])

    rule = partial(rule_for, kind)
    rule("embedding")(embedding)
    rule("rsub.Tensor rsub.Scalar")(lambda x, y, alpha=1: run(aten.sub.Tensor, y, x, alpha))
    rule("floor_divide floor_divide.Scalar")(partial(run, aten.div.Tensor_mode, rounding_mode="floor"))
    rule("mv")(mv)
    rule("dot")(lambda x, y: mv(x.unsqueeze(0), y).squeeze(0))
    rule("stack")(lambda tensors, dim=0: run(aten.cat.default, [each.unsqueeze(dim) for each in tensors], dim))
    rule("_index_put_impl_ index_put_")(lambda x, *args: aten.copy_(x, run(aten.index_put.default, x, *args[:3])))
    rule("zero_")(lambda x: run(aten.copy_.default, x, 0))
    rule("is_same_size")(lambda x, y: x.shape == y.shape)
