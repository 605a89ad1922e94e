"""What every rule does first and last: read its operands as integers over a scale, and wrap its result."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch

from syftnode.ops import internals
from syftnode.protocol.errors import EncodingError, OperatorNotAllowedError, RangeError
from syftnode.tensors.fixed import encoding
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.integers import Integers
from syftnode.tensors.fixed.tensor import DTYPES, FixedPrecisionTensor, mismatch
from syftnode.tensors.kind import Rule
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.tensor import PointerTensor


class Real(NamedTuple):
    integers: Integers
    scale: int


def rule(names: str) -> Callable[[Rule], Rule]:
    """Decorates the rule for the operators with these names."""
    return FixedPrecisionTensor.implements(*map(internals.overload_named, names.split()))


def refuse(what: str) -> OperatorNotAllowedError:
    return OperatorNotAllowedError(f"fixed precision does not support {what}; compute it another way")


def number(operand: Any) -> Fraction | None:
    """The value of a Python number, or of a plain tensor without dimensions."""
    if isinstance(operand, torch.Tensor):
        return None if operand.dim() or isinstance(operand, TensorLayer) else encoding.fraction(operand.item())
    return encoding.fraction(operand)


def promoted(*operands: Any) -> torch.dtype:
    """The dtype in which torch would combine them, with int64 for all integers."""
    if len(operands) == 2:
        dtype = torch.result_type(*operands)
    else:
        dtype = reduce(torch.promote_types, (each.dtype for each in operands if isinstance(each, torch.Tensor)))
    return dtype if dtype in DTYPES else torch.int64


def floating(*operands: Any) -> torch.dtype:
    return dtype if (dtype := promoted(*operands)).is_floating_point else torch.get_default_dtype()


def checked_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype not in DTYPES:
        raise OperatorNotAllowedError(f"fixed precision stands for floats, int64 or bool, not {dtype}; use one of them")
    return dtype


class Frame:
    """The precision that an operator's arguments have in common, and how they are held.

    With `finer`, floats are read and made with that many times the usual scale: for a value that a later step would
    multiply, together with its rounding error.
    """

    def __init__(self, *operands: Any, finer: int = 1) -> None:
        first, *others = fixed = [each for each in operands if isinstance(each, FixedPrecisionTensor)]
        self.precision = first.precision
        for other in others:
            if other.precision != self.precision:
                raise mismatch(first, other)
        self.finer, self.unit = finer, self.precision.unit * finer
        self.like = next((each.child for each in fixed if isinstance(each.child, TensorLayer)), first.child)
        self._borrowed: list[Integers] = []

    def read(self, operand: Any) -> Real:
        """A plain float is rounded to the precision, like any other."""
        if isinstance(operand, FixedPrecisionTensor):
            real = Real(operand.child, operand.scale)
        elif not isinstance(operand, torch.Tensor):
            value = encoding.fraction(operand)
            return Real(round(value * self.unit), self.unit) if value.denominator > 1 else Real(int(value), 1)
        elif isinstance(operand, PointerTensor) and not isinstance(self.like, PointerTensor):
            raise EncodingError("a pointer cannot be mixed with fixed-precision values that are not on its node")
        elif not operand.is_floating_point():
            real = Real(encoding.whole(operand), 1)
        elif isinstance(operand, TensorLayer) and not isinstance(operand, PointerTensor):
            raise EncodingError(f"a {type(operand).__name__} of floats cannot be mixed with fixed precision")
        else:
            return self.encoded(operand)
        self._borrowed.append(real.integers)
        return real

    def encoded(self, floats: torch.Tensor) -> Real:
        return Real(encoding.encode(floats, self.precision, self.finer), self.unit)

    def unrounded(self, operand: Any) -> Real:
        """As `read`, but a number keeps its digits."""
        if (value := number(operand)) is None:
            return self.read(operand)
        return Real(*encoding.simplest(value, self.precision).as_integer_ratio())

    def aligned(self, *operands: Any) -> tuple[list[Integers], int]:
        """The operands' integers at one scale, and that scale."""
        reals = [each if isinstance(each, Real) else self.read(each) for each in operands]
        scale = math.lcm(*(real.scale for real in reals))
        return [self._checked(z.scaled(real.integers, scale // real.scale)) for real in reals], scale

    def _checked(self, x: Integers) -> Integers:
        if isinstance(x, int) and abs(x) >= 2**63 and self.precision.storage == "int64":
            raise RangeError(
                f"with {self.precision}, a number must be within {2**63 / self.unit:.3g}; use a smaller one"
            )
        return x

    def times(self, real: Real, factor: Fraction) -> Real:
        """The product with a number, at no finer a scale than the precision, if the integers can be divided."""
        factor = encoding.simplest(factor, self.precision)
        if factor.denominator > 1 and z.holder(real.integers).divides:
            return Real(z.scaled(real.integers, factor * self.unit / real.scale), self.unit)
        return Real(z.scaled(real.integers, factor.numerator), real.scale * factor.denominator)

    def product(self, op: Any, left: Any, right: Any, *rest: Any) -> Real:
        """One product and one truncation. A truth value is 0 or 1, so a product with it is no larger than before."""
        reals = [self.read(left), self.read(right)]
        bound = None
        if op is z.aten.mul.Tensor and torch.bool in (left.dtype, right.dtype):
            bound = z.bound(reals[left.dtype is torch.bool].integers)
        if not (divides := z.holder(*(real.integers for real in reals)).divides):
            reals = [_in_lowest_terms(real) for real in reals]
        scale = reals[0].scale * reals[1].scale
        divisor = scale // self.unit if divides and scale % self.unit == 0 else 1
        result = z.product(op, reals[0].integers, reals[1].integers, *rest, divisor=divisor, bound=bound)
        return Real(result, scale // divisor)

    def wrap(self, real: Real, dtype: torch.dtype) -> FixedPrecisionTensor:
        """A tensor that shares no memory with an operand."""
        x, scale = real
        wanted = self.unit if dtype.is_floating_point else 1
        if not z.holder(x).divides:
            wanted = math.lcm(wanted, scale)
        x = self.held(z.scaled(x, Fraction(wanted, scale)))
        if any(x is borrowed for borrowed in self._borrowed):
            x = x.clone()
        return FixedPrecisionTensor.holding(x, self.precision, wanted, dtype)

    def held(self, x: Integers) -> Integers:
        """The integers, held as the operands' are."""
        if isinstance(x, int):
            return z.add(z.constant(self.like, torch.zeros((), dtype=torch.int64)), self._checked(x))
        return z.constant(self.like, x)

    def fixed(self, operand: Any, dtype: torch.dtype) -> FixedPrecisionTensor:
        """Any operand as a fixed-precision tensor."""
        return operand if isinstance(operand, FixedPrecisionTensor) else self.wrap(self.read(operand), dtype)

    def truth(self, bits: Integers) -> FixedPrecisionTensor:
        return self.wrap(Real(z.assume(bits, 1), 1), torch.bool)


def _in_lowest_terms(real: Real) -> Real:
    """So that a product with plain whole numbers adds nothing to a scale that cannot shrink again."""
    if not z.is_plain(real.integers):
        return real
    common = math.gcd(real.scale, int(np.gcd.reduce(real.integers.reshape(-1).numpy())))
    return Real(z.truncate(real.integers, common), real.scale // common)


def dims_of(x: torch.Tensor, dim: Any) -> list[int]:
    """The dimensions that a reduction names, in order; all of them if it names none."""
    named = [dim] if isinstance(dim, int) else list(dim or range(x.dim()))
    rank = max(x.dim(), 1)
    if any(not -rank <= each < rank for each in named) or len({each % rank for each in named}) < len(named):
        raise IndexError(f"dim={dim} does not name distinct dimensions of a tensor that has {x.dim()}")
    return sorted(each % rank for each in named) if x.dim() else []
