"""Guard digits: a scale that is finer than the precision, for values that would lose too much by rounding to a unit.

A mean's gradient of 1 / 200,000 is half a unit, and later sums multiply whatever it loses. So a scale is the unit times
a power of the base, as an exponent is in floating point, but there is one for the whole tensor. Where the values can be
read, it follows from the largest. Where they cannot, it follows from public facts alone: factors, shapes and bounds.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch

from syftnode.ops import internals
from syftnode.tensors.fixed import encoding
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.encoding import Precision
from syftnode.tensors.fixed.integers import Integers

# Readable values get guard digits until their integers reach this. float64 has 6 bits more, for its own rounding.
ROOM = 2**47
ADDABLE = 2**62 - 1  # Two such integers have a sum in 64 bits.
_SMALL = 256  # Public values that are all below 1 / 256 keep their guard digits among secret ones.

_NEGLIGIBLE = 2.0**-64  # of the largest value, as are dead weights and the tails of a softmax
_UNDERFLOW = "most of these values are too small for {}, and would become 0; scale them up, or use more digits"


class Real(NamedTuple):
    integers: Integers
    scale: int

    @property
    def size(self) -> Fraction:
        return Fraction(z.magnitude(self.integers)) / self.scale

    def at(self, scale: int) -> "Real":
        return Real(z.scaled(self.integers, Fraction(scale, self.scale)), scale)

    def floats(self) -> torch.Tensor:
        if isinstance(self.integers, int):
            return torch.tensor(self.integers / self.scale, dtype=torch.float64)
        return z.backend(self.integers).floats(self.integers, self.scale)


def of_number(value: Fraction, precision: Precision) -> Real:
    if value.denominator == 1:
        return Real(int(value), 1)
    scale = precision.finest(abs(value), ROOM)
    return shortened(Real(round(value * scale), scale), precision)


def of_floats(values: torch.Tensor, precision: Precision, private_scale: int | None = None) -> Real:
    """With all the digits that there is room for. Private values, which cannot be measured, get `private_scale`."""
    values = encoding.finite(values)
    if not z.is_visible(values):
        scale = private_scale or precision.unit
    elif (scale := precision.finest(z.magnitude(values), ROOM)) > precision.unit and z.is_plain(values):
        at_a_unit = (values.double() * precision.unit).round() / precision.unit
        scale = precision.unit if at_a_unit.to(values.dtype).equal(values) else scale  # A float32's 0.1 is one tenth.
    return shortened(Real(encoding.encode(values, precision, scale), scale), precision)


def encoded(values: torch.Tensor, precision: Precision) -> Real:
    """Rounded to a unit, unless that would turn most of them into 0."""
    values, scale = encoding.finite(values), precision.unit
    if not z.is_visible(values):
        values = check_underflow(values, values, scale, precision)
    elif mostly_underflows(values, scale):
        scale = precision.finest(z.magnitude(values), ROOM)
        values = check_underflow(values, values, scale, precision)
    return Real(encoding.encode(values, precision, scale), scale)


def mostly_underflows(values: torch.Tensor, scale: int) -> torch.Tensor:
    """Whether most of the floats that are not 0 would round to it."""
    sizes = torch.cat([values.detach().double().abs().reshape(-1), values.new_zeros(1, dtype=torch.float64)])
    counted = sizes > sizes.max() * _NEGLIGIBLE
    return 2 * (counted & (sizes * float(scale) <= 0.5)).sum() > counted.sum()


def check_underflow(x: Integers, values: torch.Tensor, scale: int, precision: Precision) -> Integers:
    """`x`, or a RangeError if that scale would turn most of the values into 0."""
    return z.require(x, ~mostly_underflows(values, scale), _UNDERFLOW.format(precision))


def shortened(real: Real, precision: Precision) -> Real:
    """Without the guard digits that are 0 in every element, if the integers are here in the clear."""
    x, scale = real
    if scale <= precision.unit or not z.is_plain(x):
        return real
    factor, step = _common_factor(x), 1
    while scale % (step * precision.base * precision.unit) == 0 and factor % (step * precision.base) == 0:
        step *= precision.base
    return Real(x // step, scale // step) if step > 1 else real


def _common_factor(x: Integers) -> int:
    return x if isinstance(x, int) else int(np.gcd.reduce(x.reshape(-1).numpy()))


def needs_guard(real: Real, precision: Precision) -> bool:
    """Whether these public values would lose too much by rounding to a unit."""
    if real.scale <= precision.unit:
        return False
    return real.size * _SMALL < 1 or bool(mostly_underflows(real.floats(), precision.unit))


def for_secret_operand(real: Real, precision: Precision) -> Real:
    """Public values to combine with secret ones. Guard digits slow products of shares, so few values keep them."""
    return real if needs_guard(real, precision) else real.at(min(real.scale, precision.unit))


def at_public_scale(real: Real, precision: Precision) -> Real:
    """Readable values, about to be shared or encrypted. Their scale would be public, and tell how large they are.

    So they are rounded to a unit, or, if that would turn most into 0, to the first of a few fixed scales that does not.
    """
    if real.scale <= precision.unit or not z.backend(real.integers).readable:
        return real
    values, scale = real.floats(), precision.unit
    if not z.is_visible(values):
        return Real(check_underflow(real.at(scale).integers, values, scale, precision), scale)
    while scale < real.scale and mostly_underflows(values, scale):
        scale = max(scale * precision.limb, scale * precision.base)
    return real.at(scale if scale <= precision.finest(real.size, ADDABLE) else real.scale)


def common(reals: Sequence[Real], precision: Precision) -> list[Real]:
    """The values at one scale, for a sum or a choice. The largest decide how many guard digits the result keeps."""
    backend = z.backend(*(real.integers for real in reals))
    if not backend.divides:
        reals = [
            _for_ciphertexts(for_secret_operand(real, precision), precision) if z.is_plain(real.integers) else real
            for real in reals
        ]
    scale = math.lcm(*(real.scale for real in reals))
    if backend.divides and scale > precision.unit:
        scale = min(scale, *(_room(real, precision) for real in reals))
        for real in reals:  # An eps must not round to 0 when it is added to a secret of unknown size.
            if real.scale > scale and z.is_plain(real.integers) and _is_an_eps(real, reals, precision):
                scale = max(scale, min(real.scale, precision.guarded))
    return [real.at(scale) for real in reals]


def _is_an_eps(real: Real, reals: Sequence[Real], precision: Precision) -> bool:
    is_beside_secrets = not all(z.is_visible(each.integers) for each in reals)
    return is_beside_secrets and needs_guard(real, precision) and 2 * real.size * precision.guarded > 1


def _room(real: Real, precision: Precision) -> int:
    """The finest scale at which it can be added. A secret keeps the digits that fit, and gains by a small bound."""
    size = real.size
    if z.is_visible(real.integers):
        return precision.finest(size, ROOM)
    if (
        z.backend(real.integers).readable and internals.in_backward()
    ):  # A private gradient may be zeros, but has no bound that says so.
        return max(real.scale, precision.guarded)
    return max(min(real.scale, precision.finest(size, ADDABLE)), precision.finest(size, ROOM))


def summed(real: Real, precision: Precision, add_up: Callable[[Integers], Integers], terms: int) -> Real:
    """`add_up`, each of whose sums has that many terms at most. Guard digits that do not fit are dropped afterwards."""
    x, scale = real
    if scale <= precision.unit or not z.backend(x).divides or (size := real.size * terms) * scale <= ADDABLE:
        return Real(add_up(x), scale)
    coarser = precision.finest(size, ADDABLE)
    high, low = z.split(x, scale // coarser)
    return Real(z.add(add_up(high), z.truncate(add_up(low), scale // coarser)), coarser)


def leading_scale(real: Real, precision: Precision) -> int:
    """The scale at which a secret is about as large an integer as ordinary values are at a unit."""
    return max(precision.finest(real.size, precision.limb), precision.finest(precision.limb**2, real.scale))


def limbs(real: Real, precision: Precision) -> list[Real]:
    """Parts that add up to it, each of which takes no more of a product's range than ordinary values do at a unit.

    A secret value has at most two parts. A public one has as many as its smallest element needs.
    """
    if real.scale <= precision.unit:
        return [real]
    scale = leading_scale(real, precision)
    wanted = max(scale * precision.limb, _scale_for_smallest(real, precision) if z.is_plain(real.integers) else 0)
    x, fine = real.at(min(real.scale, wanted))
    parts = []
    while scale < fine:
        high, x = z.split(x, fine // scale)
        parts.append(Real(high, scale))
        scale *= precision.limb
    return [*parts, Real(x, fine)]


def _scale_for_smallest(real: Real, precision: Precision) -> int:
    """The scale at which each of these plain values has four significant digits, if it has that many now."""
    sizes = torch.as_tensor(real.integers).abs()
    if real.scale <= precision.unit or not sizes.any():
        return real.scale
    return min(real.scale, precision.finest(Fraction(int(sizes[sizes > 0].min()), real.scale), 1000 * precision.base))


def _for_ciphertexts(real: Real, precision: Precision) -> Real:
    """A ciphertext's scale cannot shrink again, so each digit of a plain operand costs range for good."""
    return real.at(_scale_for_smallest(real, precision))


def in_lowest_terms(real: Real, precision: Precision) -> Real:
    """A plain factor of ciphertexts. Whole numbers then add nothing to the scale."""
    if not z.is_plain(real.integers):
        return real
    x, scale = _for_ciphertexts(real, precision)
    factor = math.gcd(scale, _common_factor(x))
    return Real(z.truncate(x, factor), scale // factor)
