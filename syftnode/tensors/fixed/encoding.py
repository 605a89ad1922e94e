"""Turns real numbers into integers: `x` becomes the integer nearest to `x * base**digits`."""

import math
import sys
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from syftnode.protocol.errors import EncodingError, RangeError
from syftnode.tensors.fixed import integers
from syftnode.tensors.fixed.int64 import LIMIT
from syftnode.tensors.fixed.integers import Integers
from syftnode.tensors.fixed.residues import ResidueTensor

# With five decimal digits, a shared product may reach 2e8, and a small network's outputs are right to about 2e-4.
BASE, DIGITS = 10, 5

# The largest scale of each storage, at which a product of two numbers of about 1 still fits.
_SCALE_BITS = {"int64": 60, "crt": 120}
_GUARD_BITS = 60  # A scale stays below this many bits in int64, and gains no more than that with residues.
_NOT_FINITE = "NaN and infinity have no fixed-precision form; replace them first, as torch.nan_to_num does"


class Precision(NamedTuple):
    base: int
    digits: int
    storage: str

    @classmethod
    def checked(cls, base: Any, digits: Any, storage: Any) -> "Precision":
        if not isinstance(storage, str) or storage not in _SCALE_BITS:
            raise EncodingError("storage must be 'int64' or 'crt'")
        if type(base) is not int or type(digits) is not int or base < 2 or digits < 0:
            raise EncodingError("base must be an integer of 2 or more, and precision_fractional one of 0 or more")
        bits = _SCALE_BITS[storage]
        if base >> bits or digits > bits or base**digits > 2**bits:
            more = ", or storage='crt'" if storage == "int64" else ""
            raise EncodingError(f"base**precision_fractional may be at most 2**{bits}; use fewer digits{more}")
        return cls(base, digits, storage)

    @property
    def unit(self) -> int:
        """The integer that stands for 1."""
        return int(self.base**self.digits)

    def finest(self, size: Fraction | float, limit: int) -> int:
        """The largest scale at which a value of that size is an integer within the limit; the unit if there is none."""
        scale = self.unit
        most = 2**_GUARD_BITS * (scale if self.storage == "crt" else 1)
        most = min(most, limit // Fraction(size)) if size else most
        while scale * self.base <= most:
            scale *= self.base
        return scale

    @property
    def last(self) -> int:
        """The finest scale of all."""
        return self.finest(0, 0)

    @property
    def guarded(self) -> int:
        """The scale of secret values of unknown size that have guard digits: ten digits, which leave room for 1e8."""
        return self.finest(1, 2**34)

    @property
    def limb(self) -> int:
        """The power of the base that a factor of shares may reach at no cost in range: about the integer for 1."""
        return self.finest(1, 2**17)

    def __str__(self) -> str:
        storage = "" if self.storage == "int64" else f", storage={self.storage!r}"
        return f"base={self.base}, precision_fractional={self.digits}{storage}"


def finite(values: torch.Tensor) -> torch.Tensor:
    return integers.require(values, values.isfinite(), _NOT_FINITE)


def encode(values: torch.Tensor, precision: Precision, scale: int) -> Integers:
    """The integers for a tensor of finite floats. For a pointer, they are made and checked on its node."""
    if precision.storage == "crt" and scale == precision.unit:
        exact = [round(Fraction(value) * scale) for value in values.reshape(-1).tolist()]
        return ResidueTensor.of(np.array(exact, object).reshape(values.shape))
    rounded = (values.double() * float(scale)).round()
    if scale > precision.unit and integers.is_visible(values):
        return rounded.long()  # The scale was chosen to fit. Residues are made of them when they are needed.
    message = f"with {precision}, values must be within {LIMIT / scale:.3g}; use fewer digits, or storage='crt'"
    return integers.require(rounded, rounded.abs() < LIMIT, message).long()


def whole(values: torch.Tensor) -> Integers:
    """A tensor of integers or truth values, as int64."""
    if values.is_complex():
        raise EncodingError("complex numbers have no fixed-precision form; encode .real and .imag apart")
    converted = values.to(torch.int64)
    if values.dtype is torch.uint64:
        return integers.require(converted, converted >= 0, "integers must be below 2**63 for fixed precision")
    return converted


def fraction(number: Any) -> Fraction:
    """A Python number as it is written: 0.1 is one tenth."""
    if isinstance(number, complex):
        raise EncodingError("complex numbers have no fixed-precision form; use their real and imaginary parts apart")
    if isinstance(number, float):
        if not math.isfinite(number):
            raise RangeError(_NOT_FINITE)
        return Fraction(repr(float(number)))
    return Fraction(number)


def as_float(number: Fraction) -> float:
    if abs(number) > sys.float_info.max:
        raise RangeError("a factor is too large for fixed precision; use a smaller one")
    return float(number)


@lru_cache(maxsize=1024)
def simplest(ratio: Fraction, precision: Precision) -> Fraction:
    """A factor with small terms, which costs little range, and is right to the last digit and 12 significant ones."""
    if precision.storage == "crt":
        return ratio
    tolerance = min(Fraction(1, 2 * precision.unit), abs(ratio) / 2**40)
    for bits in range(0, 61, 4):
        if abs((near := ratio.limit_denominator(2**bits)) - ratio) <= tolerance:
            break
    return near
