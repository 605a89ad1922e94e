"""Division, exp, log and related functions of secret values, computed from sums, products and comparisons alone.

Each function brings its argument into a short interval by comparisons, and there uses a polynomial or Newton's method
with 30 fractional bits, whatever the tensor's own precision. Results are at that working scale, `ONE`. The bounds
passed to `multiply` and `assume` are proved in the comments beside them; no integer here exceeds 2**62.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
import torch

from syftnode.tensors.fixed import circuits
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.circuits import ONE
from syftnode.tensors.fixed.integers import Integers

LARGEST = 2**61
EXP_FLOOR, EXP_CEILING = -22, 20  # Below the floor, exp is under 1 / ONE. Above the ceiling, it nears 2**60 / ONE.
_SQUARINGS = 5
_NORMAL_EDGE = 6


def _times(left: Integers, right: Integers) -> Integers:
    """The product of two working numbers, if that is at most 2."""
    return z.multiply(left, right, ONE, LARGEST)


@cache
def _coefficients(function: Callable[[Any], Any], low: float, high: float, degree: int) -> tuple[int, ...]:
    """The polynomial that interpolates the function at the interval's Chebyshev points, highest power first."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return tuple(round(float(each) * ONE) for each in series.convert(kind=np.polynomial.Polynomial).coef[::-1])


def _polynomial(x: Integers, coefficients: tuple[int, ...], squarings: int = 0) -> Integers:
    return z.backend(x).circuit(x, ONE, circuits.polynomial(coefficients, squarings))


def _signed(x: Integers, bit: Integers) -> Integers:
    return z.multiply(x, z.add(z.multiply(bit, 2), -1), bound=z.bound(x))


def _normalise(x: Integers, row: Callable[[int], Sequence[int]]) -> tuple[Integers, Integers, Sequence[Integers]]:
    """Shift a positive `x` up to between 2**59 and 2**60. Gives that as a working number from 1 to 2, the power of two
    that did it, and the numbers in `row(shift)`."""
    if z.bound(x) >= 2**60:
        x = z.require(x, z.at_least(2**60 - 1, x), "a shared value is too large for this function; scale it down")
        x = z.assume(x, 2**60 - 1)
    shifts = [60 - max(length, 1) for length in range(61)]
    factor, *numbers = z.backend(x).by_bit_length(x, lambda length: (2 ** shifts[length], *row(shifts[length])))
    return z.multiply(x, factor, 2**29, 2**60), factor, numbers


def _reciprocal(x: Integers, most: int = 2) -> Integers:
    """`1 / x`, for `x` from 1 to `most`."""
    return z.assume(z.backend(x).circuit(x, ONE, circuits.reciprocal(most)), 2 * ONE)


def quotient(dividend: Integers, divisor: Integers) -> Integers:
    size, sign = z.absolute(divisor)
    size = z.require(size, z.at_least(size, 1), "division by zero, or by a value too small for this precision")
    if z.bound(dividend) > 2**29:
        part = z.truncate(dividend, 2**29)
        fits = z.subtract(z.at_least(size, part), z.at_least(z.subtract(-1, size), part))
        size = z.require(size, fits, "a shared quotient may be at most 5e8; scale the dividend down")
    return positive_quotient(_signed(dividend, sign), size)


def positive_quotient(dividend: Integers, divisor: Integers) -> Integers:
    """For a positive divisor and a quotient below 2**30."""
    mantissa, factor, (up, down) = _normalise(divisor, lambda shift: (2**shift // ONE, 2**shift % ONE))
    # Shift the dividend as the divisor was, less 30 bits. That makes it quotient * mantissa / 2, which is below 2**60.
    high, low = z.split(dividend, ONE)
    shifted = z.add(z.multiply(high, factor, bound=3 * 2**59), z.multiply(low, up, bound=2**59))
    shifted = z.assume(z.add(shifted, z.multiply(low, down, ONE, 2**59)), 2**60 + 1)
    high, low = z.split(shifted, 2**29)
    inverse = _reciprocal(mantissa)
    return z.add(z.multiply(high, inverse, bound=2**60 + 2**32), z.multiply(low, inverse, 2**29, 2**60))


def _square(x: Integers) -> Integers:
    """The square of a working number up to exp(10), which is below 2**44.5, in two halves that each fit."""
    high, low = z.split(x, 2**15)
    rest = z.multiply(low, z.subtract(z.multiply(x, 2), low), ONE, LARGEST)
    return z.add(z.multiply(high, high, bound=min(z.bound(high) ** 2, 2**59)), rest)


def _exp(x: Integers, scale: int, squarings: int) -> Integers:
    """exp(x / 32), squared that many times, if that is at most 2; and exactly 0 below `EXP_FLOOR`."""
    above, counts = z.positive_part(z.add(x, -EXP_FLOOR * scale))
    x = z.assume(z.add(z.assume(above, (EXP_CEILING - EXP_FLOOR) * scale), EXP_FLOOR * scale), -EXP_FLOOR * scale)
    steps = 2**_SQUARINGS
    reduced = z.scaled(x, Fraction(ONE, steps * scale))
    result = _polynomial(reduced, _coefficients(np.exp, EXP_FLOOR / steps, EXP_CEILING / steps, 9), squarings)
    return z.multiply(result, counts, bound=2 * ONE)


def exp(x: Integers, scale: int) -> Integers:
    if z.bound(x) > EXP_CEILING * scale:
        message = f"a shared exponential or power may be at most exp({EXP_CEILING}), or 4.8e8; scale its argument down"
        x = z.require(x, z.at_least(EXP_CEILING * scale, x), message)
    result = _exp(x, scale, 0)
    for _ in range(_SQUARINGS):
        result = _square(result)
    return result


def decay(x: Integers, scale: int) -> Integers:
    """exp, for an `x` that is known to be at most 0."""
    return z.assume(_exp(x, scale, _SQUARINGS), ONE + 2**10)


def _log_of_mantissa(offset: Any) -> Any:
    return np.log(offset + 1.5)


def positive_log(x: Integers, scale: int) -> Integers:
    mantissa, _, (rest,) = _normalise(x, lambda shift: (round(((59 - shift) * math.log(2) - math.log(scale)) * ONE),))
    return z.add(_polynomial(z.add(mantissa, -3 * ONE // 2), _coefficients(_log_of_mantissa, -0.5, 0.5, 9)), rest)


def log(x: Integers, scale: int) -> Integers:
    message = "log needs values above 0, and one is not at this precision; add a small number first"
    return positive_log(z.require(x, z.at_least(x, 1), message), scale)


def power(x: Integers, scale: int, exponent: Fraction) -> Integers:
    """exp(exponent * log(x)), and exactly 0 for a positive power of 0."""
    least = int(exponent < 0)
    x = z.require(x, z.at_least(x, least), f"this power or root needs values {'above' if least else 'of at least'} 0")
    if least:
        return exp(z.scaled(positive_log(x, scale), exponent), ONE)
    positive = z.at_least(x, 1)
    result = exp(z.scaled(positive_log(z.select(positive, x, 1), scale), exponent), ONE)
    return z.multiply(result, positive, bound=z.bound(result))


def _tail(x: Integers, scale: int) -> tuple[Integers, Integers]:
    """sigmoid(-|x|), which is never negative and is exactly 0 far out, and the bit that says whether `x >= 0`."""
    size, sign = z.absolute(x)
    small = decay(z.multiply(size, -1), scale)
    return _times(small, _reciprocal(z.add(small, ONE))), sign


def sigmoid(x: Integers, scale: int) -> Integers:
    tail, sign = _tail(x, scale)
    return z.assume(z.select(sign, z.subtract(ONE, tail), tail), ONE)


def tanh(x: Integers, scale: int) -> Integers:
    tail, sign = _tail(z.multiply(x, 2), scale)
    return z.assume(_signed(z.subtract(ONE, z.multiply(tail, 2)), sign), ONE)


def soft_rest(x: Integers, scale: int) -> Integers:
    """log(1 + exp(-|x|)), whose logarithm needs no normalising."""
    small = decay(z.multiply(z.absolute(x)[0], -1), scale)
    return _polynomial(z.add(small, -ONE // 2), _coefficients(_log_of_mantissa, -0.5, 0.5, 9))


def _root_of_normal_tail(offset: Any) -> Any:
    return np.vectorize(math.erfc)((offset + 0.5) * _NORMAL_EDGE / math.sqrt(2)) ** (1 / 16)


def normal_cdf(x: Integers, scale: int) -> Integers:
    """The tail's sixteenth root is smooth enough for a short polynomial. Past `_NORMAL_EDGE` the tail is 0."""
    size, sign = z.absolute(x)
    counts = z.at_least(_NORMAL_EDGE * scale, size)
    size = z.multiply(size, counts, bound=_NORMAL_EDGE * scale)
    offset = z.add(z.scaled(size, Fraction(ONE, _NORMAL_EDGE * scale)), -ONE // 2)
    tails = _polynomial(offset, _coefficients(_root_of_normal_tail, -0.5, 0.5, 13), squarings=4)
    tails = z.multiply(tails, counts, bound=2 * ONE)
    tail = z.truncate(tails, 2)
    return z.assume(z.select(sign, z.subtract(ONE, tail), tail), ONE)


def softmax(shifted: Integers, scale: int, dim: int) -> Integers:
    """The caller has subtracted the maximum along `dim` from the values."""
    powers = decay(shifted, scale)
    total = z.total(powers, [dim], keepdim=True)
    terms = shifted.shape[dim] if shifted.dim() else 1
    if terms <= circuits.MOST_INVERTED:  # Each term is at most 1, and the maximum's is 1.
        inverse = _reciprocal(total, max(terms, 2))
    else:
        inverse = positive_quotient(z.constant(total, torch.tensor(ONE)), total)
    return z.assume(_times(powers, inverse), ONE + 2**10)


def log_sum_exp(shifted: Integers, scale: int, dim: int) -> Integers:
    """The caller has subtracted the maximum along `dim` from the values. That dimension is kept."""
    return positive_log(z.total(decay(shifted, scale), [dim], keepdim=True), ONE)
