"""Exact comparisons, and what is built on them. A truth value is a shared 0 or 1, with a bound of 1."""

import torch

from syftnode.protocol.errors import OperationError
from syftnode.tensors.shared.arithmetic import ONE, ZERO, add, combine, multiply, subtract, total
from syftnode.tensors.shared.movement import concatenate
from syftnode.tensors.shared.secret import Secret, step
from syftnode.tensors.shared.values import LARGEST, Value, bound_of, fit


def _test(name: str, x: Secret) -> Secret:
    (once,) = fit([x.compact()], lambda bound: bound <= LARGEST)
    return step(name, (max(once.bound.bit_length(), 1),), [once], 1).expand(x.shape)


def _difference(left: Value, right: Value) -> Secret:
    """A value with the sign of left - right. A public operand is first clamped to the other's range."""
    reach = min(max(value.bound for value in (left, right) if isinstance(value, Secret)) + 1, LARGEST)
    near = [value if isinstance(value, Secret) else value.clamp(-reach, reach) for value in (left, right)]
    return subtract(near[0], near[1])


def less(left: Value, right: Value) -> Secret:
    return _test("is_negative", _difference(left, right))


def equal(left: Value, right: Value) -> Secret:
    return _test("is_zero", _difference(left, right))


def negated(bit: Secret) -> Secret:
    return subtract(ONE, bit, proven=1)


def differ(first: Value, second: Value) -> Secret:
    """The XOR of two truth values."""
    return combine((1, first), (1, second), (-2, multiply(first, second)), proven=1)


def select(bit: Value, chosen: Value, otherwise: Value) -> Secret:
    bound = max(bound_of(chosen), bound_of(otherwise))
    if isinstance(chosen, Secret) or isinstance(otherwise, Secret):
        gap: Value = subtract(chosen, otherwise, proven=2 * bound)
    else:
        gap = chosen - otherwise
    return add(multiply(bit, gap, proven=2 * bound), otherwise, proven=bound)


def signed_as(x: Value, is_negative: Value) -> Secret:
    """-x where the truth value holds, and x elsewhere."""
    bound = bound_of(x)
    return combine((1, x), (-2, multiply(is_negative, x, proven=bound)), proven=bound)


def extreme(left: Value, right: Value, largest: bool) -> Secret:
    below = less(left, right)
    return select(below, right, left) if largest else select(below, left, right)


def best(values: Secret, labels: torch.Tensor | None, largest: bool) -> tuple[Secret, Secret | None]:
    """The largest or smallest along the last dimension, and the label of its first occurrence, by a tournament."""
    if not values.shape[-1]:
        raise OperationError("an empty dimension has no largest or smallest value")
    rows: list[Value] = [values] if labels is None else [values, labels.expand(values.shape)]
    while (count := rows[0].shape[-1]) > 1:
        even = count - count % 2
        firsts, seconds, rests = (
            [row.at((..., part)) if isinstance(row, Secret) else row[..., part] for row in rows]
            for part in (slice(0, even, 2), slice(1, even, 2), slice(even, None))
        )
        second_wins = less(firsts[0], seconds[0]) if largest else less(seconds[0], firsts[0])
        rows = [select(second_wins, second, first) for first, second in zip(firsts, seconds, strict=True)]
        if count % 2:
            rows = [concatenate(parts, len(values.shape) - 1) for parts in zip(rows, rests, strict=True)]
    nothing = combine((0, values.at((..., slice(1)))), proven=0) if values.shape[-1] == 1 else ZERO
    winners = [add(row, nothing).at((..., 0)) for row in rows]
    return winners[0], None if labels is None else winners[1]


def require_none(bits: Secret, message: str) -> Secret:
    """A shared zero. Anything computed from it raises a RangeError if any of the bits is 1."""
    return total(bits, range(len(bits.shape))).reshape(()).checked(None, message)
