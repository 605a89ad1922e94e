"""Sums, products and quotients."""

import math
from fractions import Fraction
from typing import Any

import torch

from syftnode.protocol.errors import OperationError, RangeError
from syftnode.tensors.fixed import approximations, encoding
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.frame import Frame, Real, dims_of, floating, number, promoted, refuse, rule
from syftnode.tensors.fixed.rules.tensors import toward_zero

aten = z.aten

_BY_ZERO = "division by zero, or by a value too small for this precision"


def _numeric(*operands: Any) -> torch.dtype:
    if (dtype := promoted(*operands)) is torch.bool:
        raise refuse("this arithmetic on truth values, unless they are converted with long()")
    return dtype


def _sum(left: Any, right: Any, alpha: Any, combine: Any) -> Any:
    frame, dtype = Frame(left, right), _numeric(left, right)
    if isinstance(alpha, float) and not dtype.is_floating_point:
        raise OperationError("alpha must be an integer for tensors of integers; convert them with float() first")
    if alpha != 1:
        factor = encoding.fraction(alpha)
        value = number(right)
        right = frame.times(frame.read(right), factor) if value is None else value * factor
    (x, y), scale = frame.aligned(left, right)
    return frame.wrap(Real(combine(x, y), scale), dtype)


@rule("add.Tensor add.Scalar")
def add(left: Any, right: Any, alpha: Any = 1) -> Any:
    return _sum(left, right, alpha, z.add)


@rule("sub.Tensor sub.Scalar")
def subtract(left: Any, right: Any, alpha: Any = 1) -> Any:
    return _sum(left, right, alpha, z.subtract)


@rule("rsub.Tensor rsub.Scalar")
def subtract_from(right: Any, left: Any, alpha: Any = 1) -> Any:
    return subtract(left, right, alpha)


@rule("neg")
def negate(x: Any) -> Any:
    return times(x, Fraction(-1), _numeric(x))


def times(x: Any, factor: Fraction, dtype: torch.dtype | None = None) -> Any:
    frame = Frame(x)
    return frame.wrap(frame.times(frame.read(x), factor), dtype or x.dtype)


@rule("mul.Tensor mul.Scalar")
def multiply(left: Any, right: Any) -> Any:
    dtype = promoted(left, right)
    for x, other in ((left, right), (right, left)):
        if (factor := number(other)) is not None:
            return times(x, factor, dtype)
    frame = Frame(left, right)
    return frame.wrap(frame.product(aten.mul.Tensor, left, right), dtype)


@rule("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def divide(left: Any, right: Any, rounding_mode: str | None = None) -> Any:
    if (value := number(right)) == 0:
        raise RangeError(_BY_ZERO)
    if value is not None and rounding_mode is None:
        return times(left, 1 / value, floating(left, right))
    frame = Frame(left, right)
    (x, y), _ = frame.aligned(left, right)
    if not z.holder(y).readable:
        if rounding_mode is not None:
            raise refuse("a rounded quotient or a remainder by shared values")
        quotient = approximations.quotient(frame.held(x), y)
        return frame.wrap(Real(quotient, approximations.ONE), floating(left, right))
    if isinstance(y, int):
        y = torch.tensor(y)
    sign = z.subtract(z.at_least(y, 1), z.at_least(-1, y))
    size = z.multiply(y, sign)
    size = z.require(size, z.at_least(size, 1), _BY_ZERO)
    if rounding_mode is None:
        return frame.wrap(Real(z.multiply(x, z.multiply(sign, frame.unit), size), frame.unit), floating(left, right))
    if rounding_mode not in ("floor", "trunc"):
        raise OperationError("rounding_mode must be None, 'floor' or 'trunc'")
    rounded = (z.floor if rounding_mode == "floor" else toward_zero)(z.multiply(x, sign), size)
    return frame.wrap(Real(rounded, 1), _numeric(left, right))


@rule("reciprocal")
def reciprocal(x: Any) -> Any:
    return divide(1, x)


@rule("floor_divide floor_divide.Scalar")
def floor_divide(left: Any, right: Any) -> Any:
    return divide(left, right, "floor")


def _rest(left: Any, right: Any, rounding_mode: str) -> Any:
    frame = Frame(left, right)
    dtype = promoted(left, right)
    return left - divide(left, right, rounding_mode) * (frame.fixed(right, dtype) if number(right) else right)


@rule("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(left: Any, right: Any) -> Any:
    return _rest(left, right, "floor")


@rule("fmod.Tensor fmod.Scalar")
def fmod(left: Any, right: Any) -> Any:
    return _rest(left, right, "trunc")


@rule("addcmul")
def addcmul(x: Any, first: Any, second: Any, value: Any = 1) -> Any:
    return torch.add(x, first * second, alpha=value)


@rule("addcdiv")
def addcdiv(x: Any, first: Any, second: Any, value: Any = 1) -> Any:
    return torch.add(x, first / second, alpha=value)


@rule("lerp.Scalar lerp.Tensor")
def lerp(start: Any, end: Any, weight: Any) -> Any:
    return start + (end - start) * weight


def _matrix_product(op: Any, left: Any, right: Any) -> Any:
    frame = Frame(left, right)
    return frame.wrap(frame.product(op, left, right), _numeric(left, right))


@rule("mm")
def mm(left: Any, right: Any) -> Any:
    return _matrix_product(aten.mm.default, left, right)


@rule("bmm")
def bmm(left: Any, right: Any) -> Any:
    return _matrix_product(aten.bmm.default, left, right)


@rule("mv")
def mv(matrix: Any, vector: Any) -> Any:
    return mm(matrix, vector.unsqueeze(1)).squeeze(1)


@rule("dot vdot")
def dot(left: Any, right: Any) -> Any:
    return mv(left.unsqueeze(0), right).squeeze(0)


def _affine(bias: Any, product: Any, beta: Any, alpha: Any) -> Any:
    bias = bias.expand(product.shape)
    if not product.is_floating_point() and (isinstance(alpha, float) or isinstance(beta, float)):
        raise OperationError("alpha and beta must be integers for tensors of integers; convert them with float() first")
    return torch.add(product if alpha == 1 else product * alpha, bias, alpha=beta)


@rule("addmm")
def addmm(bias: Any, left: Any, right: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return _affine(bias, torch.mm(left, right), beta, alpha)


@rule("baddbmm")
def baddbmm(bias: Any, left: Any, right: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return _affine(bias, torch.bmm(left, right), beta, alpha)


@rule("addmv")
def addmv(bias: Any, matrix: Any, vector: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return _affine(bias, torch.mv(matrix, vector), beta, alpha)


def _summand(x: Any, dtype: torch.dtype | None) -> Any:
    x = x if dtype is None else x.to(dtype)
    if dtype is torch.bool:
        raise refuse("sums of dtype bool")
    return x.long() if x.dtype is torch.bool else x


@rule("sum sum.dim_IntList")
def total(x: Any, dim: Any = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Any:
    x, frame = _summand(x, dtype), Frame(x)
    return frame.wrap(Real(z.total(x.child, dims_of(x, dim), keepdim), x.scale), x.dtype)


@rule("cumsum")
def cumsum(x: Any, dim: int, dtype: torch.dtype | None = None) -> Any:
    x, frame = _summand(x, dtype), Frame(x)
    return frame.wrap(Real(z.holder(x.child).run(aten.cumsum.default, x.child, dim), x.scale), x.dtype)


@rule("trace")
def trace(x: Any) -> Any:
    return x.t().diagonal().sum()


def count(x: torch.Tensor, dim: Any) -> int:
    return math.prod(x.shape[each] for each in dims_of(x, dim))


@rule("mean mean.dim")
def mean(x: Any, dim: Any = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Any:
    return total(x, dim, keepdim, dtype) / count(x, dim)


@rule("var_mean.correction")
def var_mean(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    middle = mean(x, dim, keepdim=True)
    deviations = x - middle
    freedom = max(0, count(x, dim) - (1 if correction is None else correction))
    variance = total(deviations * deviations, dim, keepdim) / freedom
    return variance, middle.reshape(variance.shape)


@rule("var.correction")
def var(x: Any, *args: Any, **kwargs: Any) -> Any:
    return var_mean(x, *args, **kwargs)[0]


@rule("std.correction")
def std(x: Any, *args: Any, **kwargs: Any) -> Any:
    return var(x, *args, **kwargs).sqrt()


@rule("std_mean.correction")
def std_mean(x: Any, *args: Any, **kwargs: Any) -> Any:
    variance, middle = var_mean(x, *args, **kwargs)
    return variance.sqrt(), middle


@rule("linalg_vector_norm")
def norm(x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Any:
    if order == 1:
        return total(x.abs(), dim, keepdim, dtype)
    if order != 2:
        raise refuse("norms other than 1 and 2")
    # Truncated squares would lose all of a small gradient, whose norm need not be small.
    squares = z.total(z.multiply(x.child, x.child), dims_of(x, dim), keepdim)
    return power(Frame(x), Real(squares, x.scale**2), Fraction(1, 2), dtype or floating(x))


def power(frame: Frame, real: Real, exponent: Fraction, dtype: torch.dtype) -> Any:
    exponent = encoding.simplest(exponent, frame.precision)
    return evaluate(
        frame,
        real,
        dtype,
        lambda values: values ** float(exponent),
        lambda x, scale: approximations.power(x, scale, exponent),
    )


def evaluate(frame: Frame, real: Real, dtype: torch.dtype, in_the_clear: Any, in_secret: Any) -> Any:
    """A function that integers cannot compute exactly: by torch in float64 if they can be read, else approximately."""
    holder = z.holder(real.integers)
    if not holder.readable:
        return frame.wrap(Real(in_secret(*real), approximations.ONE), dtype)
    values = in_the_clear(holder.floats(*real))
    values = z.require(values, values.isfinite(), "a value is outside this function's domain, or its result too large")
    return frame.wrap(Real(encoding.encode(values, frame.precision), frame.unit), dtype)
