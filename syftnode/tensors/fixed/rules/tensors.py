"""Views, copies, conversions and new tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import EncodingError, OperatorNotAllowedError
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.context import Context, checked_dtype, promoted, rule
from syftnode.tensors.fixed.scales import Real
from syftnode.tensors.fixed.tensor import DTYPES, FixedPrecisionTensor

aten = z.aten

_VIEWS = """
    view _unsafe_view expand permute t transpose.int select.int slice.Tensor diagonal unfold squeeze squeeze.dim
    squeeze.dims unsqueeze split.Tensor split_with_sizes unbind.int unsafe_split.Tensor unsafe_split_with_sizes
    as_strided
"""
_RELAYOUTS = "t_ transpose_ squeeze_ squeeze_.dim squeeze_.dims unsqueeze_ as_strided_"


def _on_child(op: Any, x: FixedPrecisionTensor, /, *args: Any, **kwargs: Any) -> Any:
    result = op(x.child, *args, **kwargs)
    return [x._with_view(each) for each in result] if isinstance(result, list) else x._with_view(result)


def _relayout(op: Any, x: FixedPrecisionTensor, /, *args: Any) -> Any:
    x.adopt(x._with_view(op(x.child, *args)))
    return x


for _name in _VIEWS.split():
    rule(_name)(partial(_on_child, internals.overload_named(_name)))
for _name in _RELAYOUTS.split():
    rule(_name)(partial(_relayout, getattr(aten, _name.partition(".")[0].removesuffix("_"))))


@rule("detach alias lift_fresh")
def alias(x: FixedPrecisionTensor) -> Any:
    return x._with_view(x.child)


@rule("clone")
def clone(x: FixedPrecisionTensor, **options: Any) -> Any:
    return x.with_child(x.child.clone(**options))


@rule("is_same_size")
def is_same_size(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.shape == right.shape


@rule("_local_scalar_dense")
def item(x: FixedPrecisionTensor) -> Any:
    return x.with_child(x.child.reshape(-1)[0]).tolist()


def converted(ctx: Context, operand: Any, dtype: torch.dtype) -> Real:
    """The operand as torch would convert it to the dtype."""
    x, scale = ctx.read(operand)
    if dtype is torch.bool and getattr(operand, "dtype", None) is not torch.bool:
        return Real(int(bool(operand)) if isinstance(x, int) else z.assume(z.subtract(1, z.equal(x, 0)), 1), 1)
    if not dtype.is_floating_point and scale > 1:
        return Real(int(operand) if isinstance(x, int) else toward_zero(x, scale), 1)
    return Real(x, scale)


def toward_zero(x: z.Integers, divisor: z.Integers) -> z.Integers:
    return z.floor(z.add(x, z.multiply(z.at_least(-1, x), z.add(divisor, -1))), divisor)


def _check_options(layout: Any = None, device: Any = None, **_: Any) -> None:
    if layout not in (None, torch.strided) or (device is not None and torch.device(device).type != "cpu"):
        raise OperatorNotAllowedError("fixed-precision tensors are dense and on the CPU; leave device and layout out")


@rule("_to_copy")
def to(x: FixedPrecisionTensor, dtype: Any = None, memory_format: Any = None, **options: Any) -> Any:
    _check_options(**options)
    ctx, dtype = Context(x), checked_dtype(dtype or x.dtype)
    result = ctx.wrap(converted(ctx, x, dtype), dtype)
    return result if memory_format in (None, torch.preserve_format) else result.contiguous(memory_format=memory_format)


@rule("copy_ fill_.Scalar fill_.Tensor")
def copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> Any:
    if not isinstance(target, FixedPrecisionTensor):
        raise EncodingError(
            "fixed-precision values cannot be written into a tensor of another kind; give it (or its module) fixed "
            "precision too, or call float_precision() on them"
        )
    ctx = Context(target, source)
    real = converted(ctx, source, target.dtype)
    if z.is_plain(target.child) and not z.is_plain(real.integers):
        kind = type(real.integers).__name__
        raise EncodingError(f"a {kind} cannot be written into local values; use the form without `_`")
    target._write(ctx.stored(real, target.dtype))
    return target


@rule("zero_")
def zero(target: FixedPrecisionTensor) -> Any:
    return copy(target, 0)


def filled(x: FixedPrecisionTensor, blank: torch.Tensor, value: Any, dtype: Any = None, **options: Any) -> Any:
    """A tensor that is held as `x` is, and laid out as `blank`."""
    _check_options(**options)
    if not blank.numel() and dtype not in (None, *DTYPES):  # A kernel's empty workspace has nothing to encode.
        return torch.empty_like(blank, dtype=dtype, device="cpu")
    ctx, dtype = Context(x), checked_dtype(dtype or x.dtype)
    single = ctx.wrap(converted(ctx, value, dtype), dtype)
    steps = zip(blank.shape, blank.stride(), strict=True)
    length = 1 + sum((size - 1) * stride for size, stride in steps) if blank.numel() else 0
    return single.with_child(single.child.expand(length).clone().as_strided(blank.shape, blank.stride()))


@rule("full_like")
def full_like(x: FixedPrecisionTensor, value: Any, memory_format: Any = None, **options: Any) -> Any:
    blank = torch.empty_strided(x.shape, x.stride(), device="meta")
    return filled(x, torch.empty_like(blank, memory_format=memory_format or torch.preserve_format), value, **options)


@rule("new_full")
def new_full(x: FixedPrecisionTensor, size: Sequence[int], value: Any, **options: Any) -> Any:
    return filled(x, torch.empty(size, device="meta"), value, **options)


@rule("new_empty_strided")
def new_empty_strided(x: FixedPrecisionTensor, size: Sequence[int], stride: Sequence[int], **options: Any) -> Any:
    return filled(x, torch.empty_strided(size, stride, device="meta"), 0, **options)


rule("zeros_like empty_like")(partial(full_like, value=0))
rule("ones_like")(partial(full_like, value=1))
rule("new_zeros new_empty")(partial(new_full, value=0))
rule("new_ones")(partial(new_full, value=1))
rule("isnan isinf isneginf isposinf")(partial(full_like, value=0, dtype=torch.bool))
rule("fill.Scalar fill.Tensor")(full_like)


@rule("bernoulli_.float")
def bernoulli(target: FixedPrecisionTensor, p: float = 0.5, generator: Any = None) -> Any:
    """Dropout's mask, which is drawn here and is no secret."""
    return copy(target, torch.empty(target.shape, dtype=target.dtype).bernoulli_(p, generator=generator))


@rule("cat")
def cat(tensors: Sequence[torch.Tensor], dim: int = 0) -> Any:
    ctx = Context(*tensors)
    parts, scale = ctx.aligned(*tensors)
    joined = torch.cat([ctx.held(part) for part in parts], dim)
    return ctx.wrap(Real(joined, scale), promoted(*tensors, None, None))


@rule("stack")
def stack(tensors: Sequence[torch.Tensor], dim: int = 0) -> Any:
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)
