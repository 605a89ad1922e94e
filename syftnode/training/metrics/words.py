"""Whole numbers and numbers of any scale, as floats whose sum over sites is exact.

A word has 40 bits, and travels with 20 of them after the point. That fits the secure sum's fixed point, and the total
of up to 8,192 sites fits a float64.
"""

from fractions import Fraction

import numpy as np

from syftnode.protocol.errors import TrainingError

BITS = 40
MASK = 2**BITS - 1
WIDE = 18
"""The words of one wide number. Half are after the point, so it spans 1e-108 to 1e108."""
STEP = Fraction(1, 2 ** (BITS * WIDE // 2))
LIMIT = 1e100
_SCALE = 2.0**20
_MODULUS = 2 ** (BITS * WIDE)


def to_floats(words: np.ndarray) -> np.ndarray:
    return (words & MASK) / _SCALE


def from_floats(total: np.ndarray) -> np.ndarray:
    """The sums of the words, with their carries."""
    return np.rint(np.clip(total * _SCALE, 0, 2.0**62)).astype(np.int64)


def widen(value: float | Fraction) -> np.ndarray:
    if not -LIMIT < value < LIMIT:
        raise TrainingError("the outputs or the targets are too large to add up; scale the targets, or check training")
    whole = round(Fraction(value) / STEP) % _MODULUS
    return to_floats(np.array([whole >> BITS * place & MASK for place in range(WIDE)]))


def narrow(total: np.ndarray) -> Fraction:
    """The sum of the numbers whose `widen`ed forms add up to `total`."""
    whole = sum(word << BITS * place for place, word in enumerate(from_floats(total).tolist()))
    return ((whole + _MODULUS // 2) % _MODULUS - _MODULUS // 2) * STEP
