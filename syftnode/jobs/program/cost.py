"""A rough price for one run of a program, from its shapes alone, to decide whether it can be run many times."""

import math
from collections.abc import Sequence

from syftnode.jobs.program.provenance import PRODUCTS, Shape

# In seconds, on one core.
_OPERATOR, _ELEMENT, _MULTIPLICATION = 3e-5, 5e-10, 5e-11


def seconds(packet: str, inputs: Sequence[Shape], results: Sequence[Shape]) -> float:
    elements = sum(map(math.prod, (*inputs, *results)))
    multiplications = 0
    if packet in PRODUCTS and len(inputs) >= 2 and inputs[-2] and results:
        multiplications = math.prod(results[0]) * inputs[-2][-1]
    elif packet == "convolution" and len(inputs) >= 2 and results:
        multiplications = math.prod(results[0]) * math.prod(inputs[1][1:])
    elif packet == "convolution_backward" and len(inputs) >= 3:
        multiplications = 2 * math.prod(inputs[0]) * math.prod(inputs[2][1:])
    return _OPERATOR + _ELEMENT * elements + _MULTIPLICATION * multiplications
