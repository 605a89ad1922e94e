"""The backend for secret-shared integers. Their operators are exact, so this only adds the other protocols."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import torch

from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.integers import IntegerBackend, Integers
from syftnode.tensors.shared import AdditiveSharingTensor, primitives

_TRUNCATABLE = 2**62


class SharesBackend(IntegerBackend):
    divides = True

    def product(self, op: Any, args: Sequence[Any], divisor: Integers, bound: int | None) -> Integers:
        return primitives.product(op, *args, divisor=divisor, bound=bound)

    def scaled(self, x: Integers, ratio: Fraction) -> Integers:
        if ratio.numerator in (1, -1):
            return z.truncate(z.scaled(x, ratio.numerator), ratio.denominator)
        if x.bound * abs(ratio.numerator) <= _TRUNCATABLE:
            return super().scaled(x, ratio)
        # Dividing first costs one more round, where a range check would cost three, and some of the range.
        high, low = z.split(x, ratio.denominator)
        return z.add(z.multiply(high, ratio.numerator), super().scaled(low, ratio))

    def truncate(self, x: Integers, divisor: Integers) -> Integers:
        return primitives.truncate(x, divisor)

    def at_least(self, left: Integers, right: Integers) -> Integers:
        return (left >= right).long()

    def equal(self, left: Integers, right: Integers) -> Integers:
        return (left == right).long()

    def order(self, op: Any, x: Integers, *rest: Any) -> tuple[Integers, Integers]:
        return op(x, *rest)

    def extreme(self, x: Integers, largest: bool) -> Integers:
        return x.amax(-1) if largest else x.amin(-1)

    def positive_part(self, x: Integers) -> tuple[Integers, Integers]:
        return primitives.rectified(x, 0)

    def absolute(self, x: Integers) -> tuple[Integers, Integers]:
        return primitives.rectified(x, -1)

    def circuit(self, x: Integers, divisor: int, wires: Any) -> Integers:
        return primitives.circuit(x, divisor, wires)

    def by_bit_length(self, x: Integers, row: Callable[[int], Sequence[int]]) -> Sequence[Integers]:
        rows = map(row, range(x.bound.bit_length() + 1))
        return primitives.by_bit_length(x, list(zip(*rows, strict=True))).unbind()

    def select(self, bit: Integers, chosen: Integers, otherwise: Integers) -> Integers:
        condition = bit.bool() if z.is_plain(bit) else AdditiveSharingTensor.of(bit.secret(), torch.bool)
        return torch.where(condition, chosen, otherwise)

    def require(self, x: Integers, bits: Integers, message: str) -> Integers:
        return x + primitives.require(bits, message)

    def constant(self, like: Integers, values: torch.Tensor) -> Integers:
        return like.new_empty(values.shape).copy_(values)

    def bound(self, x: Integers) -> int:
        return x.bound

    def assume(self, x: Integers, bound: int) -> Integers:
        return primitives.assume(x, bound)


z.BACKENDS[AdditiveSharingTensor] = SharesBackend()
