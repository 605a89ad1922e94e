"""Comparisons and truth values, and all that chooses by them. Over shares, each result is as secret as its inputs."""

import math
from functools import partial
from typing import Any

import torch

from syftnode.protocol.errors import OperationError
from syftnode.tensors.decompositions import (
    as_rows,
    dims_of,
    reduced_shape,
)
from syftnode.tensors.fixed import encoding, scales
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.context import RuleContext, promoted, refuse, rule
from syftnode.tensors.fixed.rules.arithmetic import total
from syftnode.tensors.fixed.rules.tensors import converted, toward_zero
from syftnode.tensors.fixed.scales import Real

aten = z.aten

_FAR = 2**60  # A threshold beyond this many of a tensor's last digits is compared at a coarser scale.


def _as_encoded(ctx: RuleContext, operand: Any, other: Any) -> Real:
    """Plain floats are rounded as the other operand's were, so that a tensor equals its own encoding."""
    real = ctx.read(operand)
    if type(operand) not in (torch.Tensor, torch.nn.Parameter) or not operand.is_floating_point():
        return real
    scale = max(other.scale, ctx.unit)
    return real if real.scale <= scale or scales.mostly_underflows(operand, scale) else real.at(scale)


def _compare(test: Any, swapped: bool, negated: bool, left: Any, right: Any) -> Any:
    if isinstance(right, float) and math.isinf(right):  # All finite values compare with it alike, as isfinite() asks.
        left, right = torch.zeros_like(left), math.copysign(1, right)
    ctx = RuleContext(left, right)
    threshold = encoding.fraction(right) * left.scale if isinstance(right, float) else 0
    if threshold.denominator > 1 and abs(threshold) < _FAR:
        # It lies between two values that the tensor can hold, and so compares as their midpoint does.
        (x, y), _ = ctx.aligned(left, Real(2 * math.floor(threshold) + 1, 2 * left.scale), exactly=True)
    else:
        (x, y), _ = ctx.aligned(_as_encoded(ctx, left, right), _as_encoded(ctx, right, left))
    bits = test(y, x) if swapped else test(x, y)
    return ctx.truth(z.subtract(1, bits) if negated else bits)


for _name, _test, _swapped, _negated in (
    ("ge", z.at_least, False, False),
    ("le", z.at_least, True, False),
    ("lt", z.at_least, False, True),
    ("gt", z.at_least, True, True),
    ("eq", z.equal, False, False),
    ("ne", z.equal, False, True),
):
    rule(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _test, _swapped, _negated))


def _logic(both: int, either: int, bitwise: bool, left: Any, right: Any) -> Any:
    """`both * left * right + either * (left + right)`."""
    if bitwise and promoted(left, right) is not torch.bool:
        raise refuse("bitwise operators on numbers")
    ctx = RuleContext(left, right)
    x, y = (converted(ctx, each, torch.bool).integers for each in (left, right))
    return ctx.truth(z.add(z.scaled(z.multiply(x, y), both), z.scaled(z.add(x, y), either)))


for _name, _both, _either in (("and", 1, 0), ("or", -1, 1), ("xor", -2, 1)):
    rule(f"logical_{_name}")(partial(_logic, _both, _either, False))
    rule(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(partial(_logic, _both, _either, True))
rule("logical_not")(lambda x: _logic(-2, 1, False, x, True))
rule("bitwise_not")(lambda x: _logic(-2, 1, True, x, True))


def _trues(x: Any, dim: Any, keepdim: bool) -> Any:
    return x.bool().long() if dim is not None and dim in ([], ()) else total(x.bool(), dim, keepdim)


@rule("any any.dim any.dims")
def any_(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _trues(x, dim, keepdim) > 0


@rule("all all.dim all.dims _is_all_true")
def all_(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _trues(x.logical_not(), dim, keepdim) < 1


@rule("equal")
def equal(left: Any, right: Any) -> bool:
    return left.shape == right.shape and bool((left == right).all())


@rule("where.self")
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if condition.dtype is not torch.bool:
        raise OperationError(f"a condition or mask holds truth values, not {condition.dtype}")
    ctx = RuleContext(condition, chosen, otherwise)
    (x, y), scale = ctx.aligned(chosen, otherwise)
    return ctx.wrap(Real(z.select(ctx.read(condition).integers, x, y), scale), promoted(chosen, otherwise))


@rule("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    ctx = RuleContext(x, mask, value)
    return where(mask, ctx.wrap(converted(ctx, value, x.dtype), x.dtype), x)


@rule("maximum fmax clamp_min clamp_min.Tensor")
def maximum(left: Any, right: Any) -> Any:
    return where(left >= right, left, right)


@rule("minimum fmin clamp_max clamp_max.Tensor")
def minimum(left: Any, right: Any) -> Any:
    return where(left <= right, left, right)


@rule("clamp clamp.Tensor")
def clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    if low is None and high is None:
        raise OperationError("clamp needs a min or a max")
    result = x if low is None else maximum(x, low)
    result = result if high is None else minimum(result, high)
    if isinstance(low, int | float) and isinstance(high, int | float):
        return result.with_child(z.assume(result.child, int(max(abs(low), abs(high)) * result.scale) + 1))
    return result


@rule("relu")
def relu(x: Any) -> Any:
    return x.with_child(z.positive_part(x.child)[0])


@rule("abs")
def absolute(x: Any) -> Any:
    return x.with_child(z.absolute(x.child)[0])


rule("sign sgn")(lambda x: ((x > 0).long() - (x < 0).long()).to(x.dtype))
rule("threshold")(lambda x, threshold, value: where(x <= threshold, value, x).to(x.dtype))
rule("threshold_backward")(lambda grad, x, threshold: grad * (x > threshold))
rule("hardtanh")(lambda x, low=-1, high=1: clamp(x, low, high).to(x.dtype))
rule("hardtanh_backward")(lambda grad, x, low, high: grad * ((x > low) & (x < high)))
rule("leaky_relu")(lambda x, slope=0.01: where(x > 0, x, x * slope))
rule("leaky_relu_backward")(lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope))
rule("_prelu_kernel")(lambda x, slope: where(x > 0, x, x * slope))
rule("_prelu_kernel_backward")(lambda grad, x, slope: (where(x > 0, grad, grad * slope), grad * x.clamp(max=0)))


def _whole(rounded: Any, x: Any) -> Any:
    return RuleContext(x).wrap(Real(rounded(x.child, x.scale), 1), x.dtype) if x.scale > 1 else x.clone()


def _to_even(x: z.Integers, scale: int) -> z.Integers:
    lifted = z.add(z.multiply(x, 2), scale)
    up = z.floor(lifted, 2 * scale)
    is_odd_tie = z.equal(lifted, z.multiply(z.add(z.multiply(z.floor(up, 2), 2), 1), 2 * scale))
    return z.subtract(up, is_odd_tie)


rule("floor")(partial(_whole, z.floor))
rule("ceil")(partial(_whole, lambda x, scale: z.floor(z.add(x, scale - 1), scale)))
rule("trunc")(partial(_whole, toward_zero))
rule("round")(partial(_whole, _to_even))


def ordered(op: Any, x: Any, *rest: Any) -> tuple[Any, Any]:
    values, places = z.backend(x.child).order(op, x.child, *rest)
    return x.with_child(values), RuleContext(x).wrap(Real(places, 1), torch.int64)


def _extreme(largest: bool, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    dims = dims_of(x, dim)
    rows = as_rows(x, dims).child
    return x.with_child(z.backend(rows).extreme(rows, largest)).reshape(reduced_shape(x, dims, keepdim))


def _position(op: Any, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    dims = dims_of(x, dim)
    return ordered(op, as_rows(x, dims), -1, False)[1].reshape(reduced_shape(x, dims, keepdim))


for _name in ("max", "min"):
    _op = getattr(aten, _name).dim
    rule(f"{_name}.dim")(partial(ordered, _op))
    rule(f"{_name} a{_name}")(partial(_extreme, _name == "max"))
    rule(f"arg{_name}")(partial(_position, _op))
