"""Products of scaled integers. Each keeps as many guard digits as fit."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import torch

from syftnode.tensors.fixed import encoding, scales
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.encoding import Precision
from syftnode.tensors.fixed.scales import Real

_SMALL_FACTOR = Fraction(1, 10)  # Below this, a factor adds guard digits to secret values.


def rounded(values: torch.Tensor, sizes: torch.Tensor, precision: Precision, private_scale: int) -> Real | None:
    """A result that was worked out in float64, from terms of these sizes; or None if that has too few digits for it."""
    if not z.is_visible(values):
        return scales.of_floats(values, precision, private_scale)
    size = z.magnitude(sizes)
    # Past the room for guard digits, integers give the nearest unit for sure, but on a node they would overflow.
    if not size * precision.unit * (precision.base if z.is_plain(values) else 1) <= scales.ROOM:
        return None
    scale = precision.finest(size, scales.ROOM)
    return scales.shortened(Real(encoding.encode(values, precision, scale), scale), precision)


def times(real: Real, factor: Fraction, precision: Precision) -> Real:
    """The product with a number."""
    x, scale = real
    backend, unit = z.backend(x), precision.unit
    if factor in (1, -1) or (factor.denominator == 1 and scale <= unit):
        return Real(z.scaled(x, factor), scale)
    if not backend.divides:
        factor = encoding.simplest(factor, precision)
        return Real(z.scaled(x, factor.numerator), scale * factor.denominator)
    target = max(scale, unit)
    if scale > unit or abs(factor) < _SMALL_FACTOR:
        # The integers stay as large as they were, or gain less than a digit, if that fits.
        kept = precision.finest(abs(factor), target * precision.base - 1)
        target = min(kept, precision.finest(real.size * abs(factor), scales.ADDABLE))
    if backend.readable:
        values = real.floats() * encoding.as_float(factor)
        if result := rounded(values, values, precision, target):
            return result
        target = unit
    return Real(z.scaled(x, encoding.simplest(factor * target / scale, precision)), target)


def product(op: Any, reals: Sequence[Real], rest: Sequence[Any], precision: Precision, is_square: bool) -> Real:
    """`op(*reals, *rest)`. Secrets keep guard digits if an operand has them.

    So does a square, which is far smaller than a small value, and is often followed by a root.
    """
    left, right = reals
    backend, unit = z.backend(left.integers, right.integers), precision.unit
    if not backend.divides:
        left, right = (scales.in_lowest_terms(real, precision) for real in reals)
    if not backend.divides or left.scale * right.scale <= unit:
        return Real(z.product(op, left.integers, right.integers, *rest), left.scale * right.scale)
    visible = z.is_visible(left.integers) and z.is_visible(right.integers)
    guard = not visible and (is_square or any(_is_guarded(real, precision) for real in reals))
    if backend.readable:
        x, y = left.floats(), right.floats()
        values = op(x, y, *rest)
        sizes = values if op is z.aten.mul.Tensor or not z.is_visible(values) else op(x.abs(), y.abs(), *rest)
        result = rounded(values, sizes, precision, precision.guarded if guard else unit)
        return result or _term(op, left, right, rest, unit)
    if is_square:
        square = _square(*scales.limbs(left, precision))
        return square.at(min(square.scale, precision.last))
    firsts, seconds = (scales.limbs(real, precision) for real in reals)
    target = unit
    if guard:
        target = max(firsts[0].scale * seconds[0].scale, min(max(left.scale, right.scale), precision.guarded))
        target = min(target, precision.last)
    terms = [_term(op, first, second, rest, target).integers for first in firsts for second in seconds]
    return Real(reduce(z.add, reversed(terms)), target)


def _square(high: Real, low: Real | None = None) -> Real:
    """Each rounding is of a part of a sum whose rest is whole, so that the result is never negative."""
    square = z.multiply(high.integers, high.integers)
    if low is not None:
        step = low.scale // high.scale
        rest = z.add(
            z.multiply(high.integers, z.multiply(low.integers, 2)), z.multiply(low.integers, low.integers, step)
        )
        square = z.add(square, z.truncate(rest, step))
    return Real(square, high.scale**2)


def _is_guarded(real: Real, precision: Precision) -> bool:
    return scales.needs_guard(real, precision) if z.is_visible(real.integers) else real.scale > precision.unit


def _term(op: Any, left: Real, right: Real, rest: Sequence[Any], scale: int) -> Real:
    ratio = Fraction(scale, left.scale * right.scale)
    x = z.product(op, left.integers, right.integers, *rest, divisor=ratio.denominator)
    return Real(z.scaled(x, ratio.numerator), scale)
