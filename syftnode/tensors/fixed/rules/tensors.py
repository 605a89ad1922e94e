"""Views, copies, conversions and new tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from syftnode.ops.layout import storage_length
from syftnode.protocol.errors import EncodingError, OperatorNotAllowedError
from syftnode.tensors.decompositions import add_constructors, add_views, meta_like
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.context import RuleContext, checked_dtype, promoted, rule
from syftnode.tensors.fixed.scales import Real
from syftnode.tensors.fixed.tensor import DTYPES, FixedPrecisionTensor

aten = z.aten


def _on_child(op: Any, x: FixedPrecisionTensor, /, *args: Any, **kwargs: Any) -> Any:
    result = op(x.child, *args, **kwargs)
    return [x._with_view(each) for each in result] if isinstance(result, list) else x._with_view(result)


add_views(FixedPrecisionTensor, _on_child)


@rule("detach alias lift_fresh")
def alias(x: FixedPrecisionTensor) -> Any:
    return x._with_view(x.child)


@rule("clone")
def clone(x: FixedPrecisionTensor, **options: Any) -> Any:
    return x.with_child(x.child.clone(**options))


@rule("_local_scalar_dense")
def item(x: FixedPrecisionTensor) -> Any:
    return x.with_child(x.child.reshape(-1)[0]).tolist()


def converted(ctx: RuleContext, operand: Any, dtype: torch.dtype) -> Real:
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
    ctx, dtype = RuleContext(x), checked_dtype(dtype or x.dtype)
    result = ctx.wrap(converted(ctx, x, dtype), dtype)
    return result if memory_format in (None, torch.preserve_format) else result.contiguous(memory_format=memory_format)


@rule("copy_ fill_.Scalar fill_.Tensor")
def copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> Any:
    if not isinstance(target, FixedPrecisionTensor):
        raise EncodingError(
            "fixed-precision values cannot be written into a tensor of another kind; give it (or its module) fixed "
            "precision too, or call float_precision() on them"
        )
    ctx = RuleContext(target, source)
    real = converted(ctx, source, target.dtype)
    if z.is_plain(target.child) and not z.is_plain(real.integers):
        kind = type(real.integers).__name__
        raise EncodingError(f"a {kind} cannot be written into local values; use the form without `_`")
    target._write(ctx.stored(real, target.dtype))
    return target


def filled(x: FixedPrecisionTensor, meta: torch.Tensor, value: Any, dtype: Any = None, **options: Any) -> Any:
    """A tensor of one value, encoded like `x` and laid out like `meta`."""
    _check_options(**options)
    if not meta.numel() and dtype not in (None, *DTYPES):  # A kernel's empty workspace has nothing to encode.
        return torch.empty_like(meta, dtype=dtype, device="cpu")
    ctx, dtype = RuleContext(x), checked_dtype(dtype or x.dtype)
    single = ctx.wrap(converted(ctx, value, dtype), dtype)
    length = storage_length(meta.shape, meta.stride())
    return single.with_child(single.child.expand(length).clone().as_strided(meta.shape, meta.stride()))


add_constructors(FixedPrecisionTensor, filled)
rule("isnan isinf isneginf isposinf")(lambda x: filled(x, meta_like(x, None), 0, torch.bool))
rule("fill.Scalar fill.Tensor")(lambda x, value: filled(x, meta_like(x, None), value))


@rule("bernoulli_.float")
def bernoulli(target: FixedPrecisionTensor, p: float = 0.5, generator: Any = None) -> Any:
    """Dropout's mask, which the client draws, so it is public."""
    return copy(target, torch.empty(target.shape, dtype=target.dtype).bernoulli_(p, generator=generator))


@rule("cat")
def cat(tensors: Sequence[torch.Tensor], dim: int = 0) -> Any:
    ctx = RuleContext(*tensors)
    parts, scale = ctx.aligned(*tensors)
    joined = torch.cat([ctx.held(part) for part in parts], dim)
    return ctx.wrap(Real(joined, scale), promoted(*tensors, None, None))
