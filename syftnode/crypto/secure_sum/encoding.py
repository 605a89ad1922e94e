"""Weighted values as fixed-point words, which add up modulo 2^64.

A site encodes `round(weight * value * 2^f)`, where f is `fraction_bits` and the product is taken in float64. So with n
sites, each entry of the sum is within `n * 2^-(f+1)` of the plain float64 one, and the total weight is exact. At the
default f = 24, a mean by rows over sites of 1,000 rows is within 3e-11.

`|weight * value|` must stay below `2^(63-f) / n`, 5.5e10 for ten sites, so that no sum can wrap around. A site raises
on anything larger, and on NaN and infinity. Nothing is clipped.

Two words follow the values: the weight, and a zero that shows whether the masks cancelled.
"""

from collections.abc import Sequence

import numpy as np

from syftnode.crypto.secure_sum.errors import SecureSumError, SumRangeError
from syftnode.crypto.secure_sum.terms import SumTerms
from syftnode.crypto.stream import BLOCK, WORD, blocks

TRAILER = 2
_SIGNED = np.dtype("<i8")


def encode(terms: SumTerms, arrays: Sequence[np.ndarray], weight: int) -> np.ndarray:
    """The arrays' values, end to end and times the weight, then the trailer."""
    ceiling = (2**63 - 1) // len(terms.sites)
    if type(weight) is not int or not 0 < weight <= min(ceiling, 2**53):
        raise SumRangeError("a weight in a secure sum must be a positive whole number, such as a count of rows")
    if any(array.dtype.kind != "f" for array in arrays) or sum(array.size for array in arrays) != terms.length:
        raise SecureSumError(f"this secure sum takes {terms.length} floating-point values from each site")
    words, scratch = np.empty(terms.length + TRAILER, _SIGNED), np.empty(BLOCK)
    scale, rest = weight * 2.0**terms.fraction_bits, words
    for array in arrays:
        values = array.reshape(-1)
        for block in blocks(values.size):
            # Python compares a float with an int exactly, and NaN fails both comparisons.
            low, high = float(values[block].min()) * scale, float(values[block].max()) * scale
            if not (1 - ceiling < low and high < ceiling - 1):
                raise SumRangeError(
                    f"a value is not finite, or times its weight it is beyond ±{ceiling / 2**terms.fraction_bits:.3g}, "
                    "so the secure sum would be wrong; scale the data, lower the learning rate or use fewer "
                    "fraction bits"
                )
            scaled = scratch[: block.stop - block.start]
            scaled[:] = values[block]
            scaled *= scale
            rest[block] = np.rint(scaled, out=scaled)
        rest = rest[values.size :]
    rest[:] = weight, 0
    return words.view(WORD)


def decode(terms: SumTerms, words: np.ndarray) -> tuple[np.ndarray, int]:
    """The float64 sum, which takes over the words' memory, and the total weight."""
    signed = words.view(_SIGNED)
    weight, check = signed[-TRAILER:].tolist()
    if check != 0 or weight <= 0:
        raise SecureSumError("the masks did not cancel: a site sent a wrong vector or share; run another round")
    values, scratch = words.view(np.float64)[: terms.length], np.empty(BLOCK)
    for block in blocks(terms.length):
        whole = scratch[: block.stop - block.start]
        whole[:] = signed[block]
        np.multiply(whole, 2.0**-terms.fraction_bits, out=values[block])
    return values, weight
