"""Operators that put elements in other places.

With public indices, the integers need only be indexed and added. A secret index becomes a one-hot row, and the operator
becomes a product with it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import OperationError
from syftnode.tensors.decompositions import (
    add_copying,
    cropped_to,
    dims_of,
    numbered,
    origins,
)
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.context import RuleContext, promoted, refuse, rule
from syftnode.tensors.fixed.rules.tensors import converted
from syftnode.tensors.fixed.scales import Real
from syftnode.tensors.fixed.tensor import FixedPrecisionTensor
from syftnode.tensors.layer import TensorLayer

aten = z.aten


def is_secret(index: Any) -> bool:
    inner = index.child if isinstance(index, FixedPrecisionTensor) else index
    return isinstance(inner, TensorLayer) and (not z.backend(inner).readable or inner.is_remote)


def public(argument: Any) -> Any:
    """An index or a mask as a plain tensor."""
    if isinstance(argument, list | tuple):
        return [public(each) for each in argument]
    if not isinstance(argument, TensorLayer):
        return argument
    if is_secret(argument):
        raise refuse("this operator with an index or mask that is shared or remote (where and gather take one)")
    return torch.tensor(argument.tolist(), dtype=argument.dtype).view(argument.shape)


def copied(op: Any, sources: Sequence[int], /, *args: Any, **kwargs: Any) -> Any:
    ctx, dtype = RuleContext(*internals.tree_leaves(args)), promoted(args[0])
    parts, scale = ctx.aligned(0, *(converted(ctx, args[place], dtype) for place in sources))
    places = origins(op, sources, args, kwargs, public)
    pool = torch.cat([ctx.held(part).reshape(-1) for part in parts])
    return ctx.wrap(Real(aten.index.Tensor(pool, [places.reshape(-1)]).view(places.shape), scale), dtype)


add_copying(
    FixedPrecisionTensor,
    copied,
    {
        (0,): """
            im2col upsample_nearest1d upsample_nearest2d upsample_nearest3d slice_backward select_backward
            diagonal_backward
            """,
        (0, 3): "index_fill.int_Scalar index_fill.int_Tensor",
    },
)


@rule("constant_pad_nd")
def pad(x: Any, widths: Sequence[int], value: Any = 0) -> Any:
    return copied(lambda inside, outside: aten.constant_pad_nd(inside, widths, outside), (0, 1), x, value)


def summed_into(shape: Sequence[int], places: torch.Tensor, values: Any) -> Any:
    """A tensor of that shape, with each value added at its place in it. A place of -1 is nowhere."""
    if not isinstance(values, FixedPrecisionTensor):
        values = values.expand(places.shape).reshape(-1)
        sums = values.new_zeros(torch.Size(shape).numel() + 1).index_add(0, places.reshape(-1).long() + 1, values)
        return sums[1:].view(shape)
    if values.dtype is torch.bool:
        raise refuse("sums of dtype bool")
    flat = values.expand(places.shape).reshape(-1)
    return accumulated(flat, 0, places.reshape(-1).long() + 1, torch.Size(shape).numel() + 1)[1:].clone().view(shape)


def accumulated(x: Any, dim: int, places: torch.Tensor, size: int) -> Any:
    most = int(places.bincount(minlength=1).max())
    return RuleContext(x).summed(x, partial(z.accumulate, dim=dim, places=places, size=size), most)


def _adjoint(forward: Any, grad: Any, x: Any, *rest: Any) -> Any:
    """The derivative of an operator that only copies. `x` is its input, or that input's shape."""
    shape = x.shape if isinstance(x, torch.Tensor) else x
    return summed_into(shape, forward(numbered(shape, 1, torch.float64), *rest) - 1, grad)


def _upsample_backward(forward: Any, grad: Any, output_size: Any, shape: Any, *scales: Any) -> Any:
    return _adjoint(forward, grad, shape, output_size, *scales)


rule("unfold_backward")(partial(_adjoint, aten.unfold))
for _rank in "123":
    for _name in (f"reflection_pad{_rank}d", f"replication_pad{_rank}d"):
        rule(f"{_name}_backward")(partial(_adjoint, getattr(aten, _name)))
    rule(f"upsample_nearest{_rank}d_backward")(partial(_upsample_backward, getattr(aten, f"upsample_nearest{_rank}d")))


@rule("col2im")
def fold(x: Any, size: Sequence[int], kernel: Sequence[int], *rest: Any) -> Any:
    return _adjoint(aten.im2col, x, (*x.shape[:-2], x.shape[-2] // (kernel[0] * kernel[1]), *size), kernel, *rest)


def one_hot(ctx: RuleContext, index: Any, classes: int) -> Any:
    """Truth values, with a new last dimension. The index must be in range."""
    if index.is_floating_point() or index.dtype is torch.bool:
        raise OperationError(f"an index or a label holds integers, not {index.dtype}")
    x = ctx.read(index).integers
    hot = z.equal(x.unsqueeze(-1), ctx.held(torch.arange(classes)))
    return ctx.truth(z.require(hot, z.total(hot, [-1]), f"a secret index or label is not from 0 to {classes - 1}"))


def _chosen(x: Any, hot: Any, dim: int) -> Any:
    """A sum in which only one term counts, and which is therefore no larger than that."""
    terms = x * hot
    return terms.with_child(z.assume(z.total(terms.child, [dim]), z.bound(terms.child)))


@rule("index.Tensor")
def index(x: Any, indices: Sequence[Any]) -> Any:
    x = RuleContext(x, *indices).fixed(x, promoted(x))
    return x.with_child(aten.index.Tensor(x.child, public(indices)))


@rule("index_select")
def index_select(x: Any, dim: int, index: Any) -> Any:
    if not is_secret(index):
        return copied(aten.index_select, (0,), x, dim, index)
    if not x.dim():
        return index_select(x.view(1), dim, index).view(())
    hot = one_hot(RuleContext(x, index), index.reshape(-1), x.shape[dim])
    return (x.movedim(dim, -1) @ hot.t().to(promoted(x))).movedim(-1, dim).contiguous()


@rule("embedding_dense_backward")
def embedding_backward(grad: Any, indices: Any, rows: int, padding: int, by_frequency: bool) -> Any:
    if by_frequency:
        raise refuse("scale_grad_by_freq")
    flat = grad.reshape(indices.numel(), grad.shape[-1])
    sums = index_add(flat.new_zeros(rows, flat.shape[1]), 0, indices.reshape(-1), flat)
    return sums * (torch.arange(rows) != padding).unsqueeze(1) if padding >= 0 else sums


@rule("index_add")
def index_add(x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    if is_secret(index) and not x.dim():
        return index_add(x.view(1), dim, index, source.view(1), alpha).view(())
    if is_secret(index):
        hot = one_hot(RuleContext(x, index, source), index.reshape(-1), x.shape[dim])
        sums = (source.movedim(dim, -1) @ hot.to(promoted(source))).movedim(-1, dim)
    else:
        places = numbered(x.shape).index_select(dim, public(index))
        if places.shape != source.shape and source.dim():
            raise OperationError(f"index_add needs a source of shape {tuple(places.shape)}")
        sums = summed_into(x.shape, places, source)
    return torch.add(x, sums, alpha=alpha)


@rule("gather")
def gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    if not index.numel():
        return RuleContext(x, index).fixed(x, promoted(x)).new_zeros(index.shape)
    if not is_secret(index):
        return copied(aten.gather, (0,), x, dim, index)
    if not x.dim() or not index.dim():
        return gather(torch.atleast_1d(x), 0, torch.atleast_1d(index)).view(index.shape)
    (dim,) = dims_of(x, dim)
    hot = one_hot(RuleContext(x, index), index, x.shape[dim])
    return _chosen(cropped_to(x, index, dim).unsqueeze(-1).transpose(dim, -1), hot, -1)


def _spread(x: Any, dim: int, index: Any, source: Any) -> Any:
    """The sums that scatter_add adds to `x`."""
    if not index.numel():
        return 0
    if not is_secret(index):
        return summed_into(x.shape, numbered(x.shape).gather(dim, public(index)), cropped_to(source, index))
    if not x.dim():
        return _spread(x.view(1), 0, index.reshape(-1), source.reshape(-1)).view(())
    (dim,) = dims_of(x, dim)
    hot = one_hot(RuleContext(x, index, source), index, x.shape[dim])
    sums = (cropped_to(source, index).unsqueeze(-1) * hot).sum(dim).movedim(-1, dim)
    widths = [width for full, size in zip(x.shape, sums.shape, strict=True) for width in (full - size, 0)]
    return pad(sums, widths[::-1]) if any(widths) else sums


@rule("scatter_add")
def scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    if x.dtype is torch.bool:
        raise refuse("sums of dtype bool")
    return x + _spread(x, dim, index, source)


@rule("scatter.src scatter.value")
def scatter(x: Any, dim: int, index: Any, source: Any) -> Any:
    if not is_secret(index):
        return copied(aten.scatter, (0, 3), x, dim, index, source)
    if index.dim() and index.shape[dim] > 1:
        raise refuse("scatter with several secret indices along its dimension, which could collide")
    x = RuleContext(x, index, source).fixed(x, promoted(x))
    source = source if isinstance(source, torch.Tensor) else torch.full(index.shape, source, dtype=x.dtype)
    written = _spread(x, dim, index, torch.ones(index.shape, dtype=torch.int64))
    return (x * (1 - written) + _spread(x, dim, index, source)).to(x.dtype)


@rule("index_put _index_put_impl")
def index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False, unsafe: bool = False) -> Any:
    mask = indices[0]
    if len(indices) == 1 and is_secret(mask) and mask.dtype is torch.bool and values.numel() == 1 and not accumulate:
        return x.masked_fill(mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim())), values.reshape(()))
    if not accumulate:
        return copied(aten.index_put, (0, 2), x, indices, values)
    places = aten.index.Tensor(numbered(x.shape), public(indices))
    return RuleContext(x, *indices, values).fixed(x, promoted(x)) + summed_into(x.shape, places, values)
