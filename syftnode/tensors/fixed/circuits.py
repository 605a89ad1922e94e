"""Polynomials and reciprocals as wires for `crypto.sharing.circuits`, with few products in a row.

Values are working numbers: integers over `ONE`. A wire's sum is over `ONE**2`, and must be at most 4.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from syftnode.crypto.sharing.circuits import Term, Wire

ONE = 2**30
MOST_INVERTED = 1024  # Beyond this, 30 bits are too few for the slope of the first guess.
_BLOCK = 4


class _Wires(list[Wire]):
    def add(self, *terms: Term) -> int:
        self.append(terms)
        return len(self)


@lru_cache(maxsize=16)
def polynomial(coefficients: Sequence[int], squarings: int = 0) -> tuple[Wire, ...]:
    """For |x| <= 1 and a degree of 4 or more, with the highest power first. This is Horner's rule in x**4.

    Its partial results are among those of Horner's rule in x. The result is then squared that many times.
    """
    wires, rising = _Wires(), coefficients[::-1]
    square = wires.add((1, 0, 0))
    powers, fourth = (0, square, wires.add((1, 0, square))), wires.add((1, square, square))
    result = None
    for start in reversed(range(0, len(rising), _BLOCK)):
        constant, *others = rising[start : start + _BLOCK]
        carried: list[Term] = [] if result is None else [(1, fourth, result)]
        result = wires.add((constant * ONE,), *zip(others, powers, strict=False), *carried)
    for _ in range(squarings):
        result = wires.add((1, len(wires), len(wires)))
    return tuple(wires)


@lru_cache(maxsize=16)
def reciprocal(most: int) -> tuple[Wire, ...]:
    """For x from 1 to `most`. The first guess is the best straight line, and each step squares its relative error.

    Goldschmidt's steps take one round each. The last is Newton's, which takes two, and mends their rounding too.
    """
    slope, wires = 8 / ((most + 1) ** 2 + 4 * most), _Wires()
    steps = math.ceil(math.log2(31 / -math.log2(1 - slope * most)))
    guess = wires.add((round(slope * (most + 1) * ONE) * ONE,), (-round(slope * ONE), 0))
    error = wires.add((ONE**2,), (-1, 0, guess))
    for left in reversed(range(steps - 1)):
        guess = wires.add((ONE, guess), (1, guess, error))
        error = wires.add((1, error, error)) if left else wires.add((ONE**2,), (-1, 0, guess))
    wires.add((ONE, guess), (1, guess, error))
    return tuple(wires)
