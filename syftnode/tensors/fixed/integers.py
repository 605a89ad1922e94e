"""Exact arithmetic on whatever holds the integers of a fixed-precision tensor.

The functions here are all that fixed precision asks of its child. Each picks the `IntegerBackend` for its operands, so
a plain tensor or a Python int mixes with any kind. Every result is exact, or a RangeError.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NoReturn

import torch

from syftnode.protocol.errors import EncodingError, OperatorNotAllowedError, RangeError
from syftnode.tensors.layer import TensorLayer

aten = torch.ops.aten

Integers = Any  # an int64 tensor of any kind, or a Python int


class IntegerBackend:
    """Integer arithmetic for one kind of tensor. This base has only exact sums and products, as Paillier does."""

    divides = False  # Without division, a product keeps both of its operands' scales.
    readable = False  # whether the values are in the clear, wherever they are

    def run(self, op: Any, *args: Any) -> Integers:
        """A sum, a difference or a product."""
        return op(*args)

    def product(self, op: Any, args: Sequence[Any], divisor: Integers, bound: int | None) -> Integers:
        return truncate(self.run(op, *args), divisor)

    def scaled(self, x: Integers, ratio: Fraction) -> Integers:
        return multiply(x, ratio.numerator, ratio.denominator)

    def truncate(self, x: Integers, divisor: Integers) -> Integers:
        self.refuse("divide", x)

    def at_least(self, left: Integers, right: Integers) -> Integers:
        self.refuse("compare", left, right)

    def equal(self, left: Integers, right: Integers) -> Integers:
        return multiply(at_least(left, right), at_least(right, left))

    def order(self, op: Any, x: Integers, *rest: Any) -> tuple[Integers, Integers]:
        """An operator such as `max.dim`, which chooses elements by their order, and says where they were."""
        self.refuse("compare", x)

    def extreme(self, x: Integers, largest: bool) -> Integers:
        """Along the last dimension."""
        return self.order(aten.max.dim if largest else aten.min.dim, x, -1, False)[0]

    def positive_part(self, x: Integers) -> tuple[Integers, Integers]:
        bit = at_least(x, 0)
        return multiply(x, bit), bit

    def absolute(self, x: Integers) -> tuple[Integers, Integers]:
        bit = at_least(x, 0)
        return multiply(x, add(multiply(bit, 2), -1)), bit

    def circuit(self, x: Integers, divisor: int, wires: Any) -> Integers:
        """A chain of rounded products, as in `crypto.sharing.circuits`. Its sums are proved to be within 2**62."""
        self.refuse("divide", x)

    def by_bit_length(self, x: Integers, row: Callable[[int], Sequence[int]]) -> Sequence[Integers]:
        """For each element of `x`, which is not negative, the numbers in `row(element.bit_length())`."""
        self.refuse("compare", x)

    def select(self, bit: Integers, chosen: Integers, otherwise: Integers) -> Integers:
        return add(multiply(bit, chosen), multiply(subtract(1, bit), otherwise))

    def require(self, x: Integers, bits: Integers, message: str) -> Integers:
        self.refuse("check", bits)

    def constant(self, like: Integers, values: torch.Tensor) -> Integers:
        return add(total(multiply(like.reshape(-1)[:1], 0), [0]), values)

    def bound(self, x: Integers) -> int:
        return 2**63

    def visible(self, x: Integers) -> bool:
        """Whether this process can look at the values now."""
        return self.readable

    def magnitude(self, x: Integers) -> float:
        return self.bound(x)

    def assume(self, x: Integers, bound: int) -> Integers:
        return x

    def floats(self, x: Integers, scale: int) -> torch.Tensor:
        """`x / scale`, in float64."""
        raise EncodingError(f"these values are held in a {type(x).__name__}; get() or decrypt() them first")

    @staticmethod
    def refuse(verb: str, *operands: Integers) -> NoReturn:
        kind = next(type(each).__name__ for each in operands if isinstance(each, TensorLayer))
        raise OperatorNotAllowedError(f"this operator has to {verb} values, which a {kind} cannot; decrypt() it first")


BACKENDS: dict[type, IntegerBackend] = {TensorLayer: IntegerBackend()}


def backend(*operands: Any) -> IntegerBackend:
    for operand in operands:
        if isinstance(operand, TensorLayer):
            return next(BACKENDS[kind] for kind in type(operand).__mro__ if kind in BACKENDS)
    return BACKENDS[torch.Tensor]


def is_plain(x: Integers) -> bool:
    return not isinstance(x, TensorLayer)


def add(left: Integers, right: Integers) -> Integers:
    if isinstance(left, int):
        if isinstance(right, int):
            return left + right
        left, right = right, left
    return backend(left, right).run(aten.add.Tensor, left, right)


def subtract(left: Integers, right: Integers) -> Integers:
    if isinstance(left, int):
        return add(multiply(right, -1), left)
    return backend(left, right).run(aten.sub.Tensor, left, right)


def multiply(left: Integers, right: Integers, divisor: Integers = 1, bound: int | None = None) -> Integers:
    if isinstance(left, int):
        if isinstance(right, int):
            return truncate(left * right, divisor)
        left, right = right, left
    return product(aten.mul.Tensor, left, right, divisor=divisor, bound=bound)


def product(op: Any, *args: Any, divisor: Integers = 1, bound: int | None = None) -> Integers:
    """`op(*args) / divisor`, for an `op` that is linear in each of its first two arguments.

    A caller that has proved how large the product can be says so with `bound`, which spares shares a range check.
    """
    return backend(*args[:2], divisor).product(op, args, divisor, bound)


def truncate(x: Integers, divisor: Integers) -> Integers:
    """One of the two integers beside `x / divisor`, for a positive divisor that is not secret."""
    if isinstance(divisor, int):
        if divisor == 1:
            return x
        if isinstance(x, int):
            return round(Fraction(x, divisor))
    return backend(x, divisor).truncate(x, divisor)


def split(x: Integers, divisor: int) -> tuple[Integers, Integers]:
    """`high` and `low`, for which `x = high * divisor + low` and `|low| < divisor`."""
    high = truncate(x, divisor)
    return high, assume(subtract(x, multiply(high, divisor)), divisor)


def scaled(x: Integers, ratio: Fraction | int) -> Integers:
    """`x * ratio`, to within one. For a ratio of 1 this is `x` itself, and no copy."""
    if ratio.denominator == 1:
        return x if ratio == 1 else multiply(x, ratio.numerator)
    return backend(x).scaled(x, Fraction(ratio))


def total(x: Integers, dims: Sequence[int], keepdim: bool = False) -> Integers:
    return backend(x).run(aten.sum.dim_IntList, x, list(dims), keepdim)


def accumulate(x: Integers, dim: int, places: torch.Tensor, size: int) -> Integers:
    """A tensor of `size` along `dim`, in which each slice of `x` is added to the place that `places` names."""
    zeros = constant(x, torch.zeros((*x.shape[:dim], size, *x.shape[dim:][1:]), dtype=torch.int64))
    return backend(x).run(aten.index_add.default, zeros, dim, places, x)


def at_least(left: Integers, right: Integers) -> Integers:
    """1 where `left >= right`, and 0 elsewhere."""
    if isinstance(left, int) and isinstance(right, int):
        return int(left >= right)
    return backend(left, right).at_least(left, right)


def equal(left: Integers, right: Integers) -> Integers:
    return backend(left, right).equal(left, right)


def select(bit: Integers, chosen: Integers, otherwise: Integers) -> Integers:
    return backend(bit, chosen, otherwise).select(bit, chosen, otherwise)


def positive_part(x: Integers) -> tuple[Integers, Integers]:
    """`max(x, 0)`, and the bit that says whether `x >= 0`."""
    return backend(x).positive_part(x)


def absolute(x: Integers) -> tuple[Integers, Integers]:
    """`|x|`, and the bit that says whether `x >= 0`."""
    return backend(x).absolute(x)


def floor(x: Integers, divisor: Integers) -> Integers:
    near = truncate(x, divisor)
    return add(add(near, at_least(x, multiply(near, divisor))), -1)


def require(x: Integers, bits: Integers, message: str) -> Integers:
    """`x`, if every bit is 1. Otherwise a RangeError is raised now, or when a result that depends on `x` is read."""
    return backend(bits).require(x, bits, message)


def constant(like: Integers, values: Integers) -> Integers:
    """Public values in the same kind of tensor as `like`. Values that are not plain are returned unchanged."""
    return backend(like).constant(like, values) if is_plain(values) and not is_plain(like) else values


def bound(x: Integers) -> int:
    """A public bound on the magnitude of every element."""
    return abs(x) if isinstance(x, int) else backend(x).bound(x)


def is_visible(x: Integers) -> bool:
    return backend(x).visible(x)


def magnitude(x: Integers) -> float:
    """A close upper bound on the magnitudes of integers or floats. For secret values, it is their public bound."""
    return abs(x) if isinstance(x, int) else backend(x).magnitude(x)


def assume(x: Integers, bound: int) -> Integers:
    """`x`, of which the caller has proved that no element exceeds `bound` in magnitude."""
    return backend(x).assume(x, bound)


def overflow(bits: int, advice: str) -> RangeError:
    return RangeError(f"a fixed-precision result does not fit in {bits} bits; {advice}")
