"""Exact sums and products. At least one operand of each is shared.

Where a function takes `proven`, that is the caller's own bound on the result. Shares wrap harmlessly on the way to a
result that fits, so nothing is then checked.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from syftnode.crypto.sharing.arithmetic import GUARDED, TRUNCATABLE, guard_for
from syftnode.crypto.sharing.ring import Unfolding
from syftnode.protocol.errors import OperationError
from syftnode.tensors.shared.secret import Secret, step
from syftnode.tensors.shared.values import LARGEST, Value, bound_of, broadcast, fit, group_of, public

ZERO, ONE = public(0), public(1)


def combine(*terms: tuple[int, Value], proven: int | None = None) -> Secret:
    """The sum of each factor times its value."""
    factors, values = [factor for factor, _ in terms], [value for _, value in terms]
    shape = broadcast(*values)

    def largest(*bounds: int) -> int:
        return sum(abs(factor) * bound for factor, bound in zip(factors, bounds, strict=True))

    if proven is None:
        values = fit(values, lambda *bounds: largest(*bounds) <= LARGEST)
        proven = largest(*map(bound_of, values))
    offset, shared = ZERO, []
    for factor, value in zip(factors, values, strict=True):
        if isinstance(value, Secret):
            shared.append((factor, value.compact()))
        else:
            offset = offset + value * factor
    weights, inputs = zip(*shared, strict=True)
    if weights == (1,) and not offset.any():
        return inputs[0].within(proven).expand(shape)
    return step("combine", (weights, offset), inputs, proven).expand(shape)


def add(left: Value, right: Value, proven: int | None = None) -> Secret:
    return combine((1, left), (1, right), proven=proven)


def subtract(left: Value, right: Value, proven: int | None = None) -> Secret:
    return combine((1, left), (-1, right), proven=proven)


def _prepare(left: Value, right: Value, terms: int, proven: int | None) -> tuple[Any, Any, int, int]:
    """For a sum of that many products: the operands, narrowed if need be, the guard, and the result's bound."""
    if proven is not None:
        return left, right, 0, min(proven, terms * bound_of(left) * bound_of(right))
    both = isinstance(left, Secret) and isinstance(right, Secret)
    holders = len(group_of((left, right)).holders)

    def guard(first: int, second: int) -> int | None:
        if terms * first * second <= LARGEST:
            return 0
        return guard_for(first, second, terms, holders) if both else None

    left, right = fit((left, right), lambda *bounds: guard(*bounds) is not None)
    bounds = bound_of(left), bound_of(right)
    shift = guard(*bounds) or 0
    return left, right, shift, GUARDED if shift else terms * math.prod(bounds)


def multiply(left: Value, right: Value, proven: int | None = None) -> Secret:
    shape = broadcast(left, right)
    left, right = (left, right) if isinstance(left, Secret) else (right, left)
    x, y, guard, bound = _prepare(left, right, 1, proven)
    if isinstance(y, Secret):
        return step("multiply", (guard,), [x.compact(), y.compact()], bound).expand(shape)
    return step("scale", (y,), [x.compact()], bound).expand(shape)


def matmul(
    left: Value,
    right: Value,
    proven: int | None = None,
    unfoldings: tuple[Unfolding | None, Unfolding | None] = (None, None),
) -> Secret:
    """The product of two batches of matrices. An operand with an unfolding is first unfolded into one."""
    first, second = (how[2] if how else tuple(x.shape) for x, how in zip((left, right), unfoldings, strict=True))
    if len(first) != 3 or len(second) != 3 or (first[0], first[2]) != second[:2]:
        raise OperationError(f"stacks of matrices of shapes {first} and {second} cannot be multiplied")
    x, y, guard, bound = _prepare(left, right, first[2], proven)
    if not isinstance(x, Secret):
        return step("transform", (*unfoldings, x, 0), [y], bound)
    if not isinstance(y, Secret):
        return step("transform", (*unfoldings, y, 1), [x], bound)
    return step("matmul", (*unfoldings, guard), [x, y], bound)


def summable(x: Secret, terms: int) -> Secret:
    return fit([x], lambda bound: terms * bound <= LARGEST)[0]


def total(x: Secret, dims: Sequence[int], proven: int | None = None) -> Secret:
    """The sum along these dimensions, which are kept with length 1."""
    terms = math.prod(x.shape[dim] for dim in dims)
    if proven is None:
        x = summable(x, terms)
        proven = terms * x.bound
    return step("sum", (tuple(dims),), [x], proven)


def truncate(x: Secret, divisor: torch.Tensor) -> Secret:
    """One of the two integers beside x / divisor, with no bias; the divisor is positive."""
    shape = broadcast(x, divisor)
    smallest = int(divisor.min()) if divisor.numel() else 1
    if smallest < 1:
        raise OperationError("shared values can be truncated only by a positive divisor")
    if bound_of(divisor) == 1:
        return x.expand(shape)
    (x,) = fit([x.compact()], lambda bound: bound <= TRUNCATABLE)
    return step("truncate", (divisor,), [x.expand(broadcast(x, divisor))], -(-x.bound // smallest)).expand(shape)
