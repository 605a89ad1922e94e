"""Exact division of integers."""

import torch

from syftnode.protocol.errors import OperationError, RangeError
from syftnode.tensors.shared.arithmetic import ONE, ZERO, add, combine, multiply, subtract, truncate
from syftnode.tensors.shared.comparison import differ, equal, less, negated, require_none, select, signed_as
from syftnode.tensors.shared.secret import Secret, step
from syftnode.tensors.shared.values import LARGEST, Value, bound_of, lift


def divide(x: Value, y: Value, floor: bool) -> tuple[Secret, Secret]:
    """The quotient, rounded down or else towards zero, and the remainder."""
    if isinstance(y, Secret):
        return _by_shared(lift(x, y.group), y, floor)
    assert isinstance(x, Secret)
    if not y.all():
        raise OperationError("shared values cannot be divided by zero")
    if bound_of(y) > LARGEST:
        raise RangeError("shared values cannot be divided by -2**63")
    sign, size = y.sign(), y.abs()
    if floor:
        quotient, rest = _by_public(x if bool((y > 0).all()) else multiply(x, sign), size)
        return quotient, multiply(rest, sign)
    negative = less(x, ZERO)
    quotient, rest = _by_public(signed_as(x, negative), size)
    return multiply(signed_as(quotient, negative), sign), signed_as(rest, negative)


def _by_public(x: Secret, divisor: torch.Tensor) -> tuple[Secret, Secret]:
    near, below = truncate(x, divisor), max(bound_of(divisor) - 1, 0)
    rest = subtract(x, multiply(near, divisor, proven=LARGEST), proven=below)
    too_high = less(rest, ZERO)
    return subtract(near, too_high, proven=near.bound), add(rest, multiply(too_high, divisor), proven=below)


def _by_shared(x: Secret, y: Secret, floor: bool) -> tuple[Secret, Secret]:
    """Long division, with one comparison for each bit of the dividend's bound."""
    x_negative, y_negative = less(x, ZERO), less(y, ZERO)
    dividend, divisor = signed_as(x, x_negative), signed_as(y, y_negative)
    count, reach = max(x.bound.bit_length(), 1), min(y.bound, LARGEST)
    digits = step("bits", (count,), [dividend], 1)
    quotient = rest = require_none(equal(y, ZERO), "a shared divisor is zero")
    for place in reversed(range(count)):
        reduced = combine((2, rest), (1, digits.at(place)), (-1, divisor), proven=reach)
        too_far = less(reduced, ZERO)
        rest = add(reduced, multiply(too_far, divisor), proven=reach)
        quotient = combine((2, quotient), (1, ONE), (-1, too_far), proven=x.bound)
    opposite = differ(x_negative, y_negative)
    quotient, rest = signed_as(quotient, opposite), signed_as(rest, x_negative)
    if not floor:
        return quotient, rest
    inexact = multiply(opposite, negated(equal(rest, ZERO)))
    return subtract(quotient, inexact, proven=x.bound), add(rest, select(inexact, y, ZERO), proven=reach)
