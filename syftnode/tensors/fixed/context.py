"""The context of one rule: it reads the operands as integers over a scale, and wraps the result."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import torch

from syftnode.protocol.errors import EncodingError, OperatorNotAllowedError, RangeError
from syftnode.tensors.decompositions import rule_for
from syftnode.tensors.fixed import encoding, products, scales
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed.integers import Integers
from syftnode.tensors.fixed.scales import Real
from syftnode.tensors.fixed.tensor import DTYPES, FixedPrecisionTensor, mismatch
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.tensor import PointerTensor

rule = partial(rule_for, FixedPrecisionTensor)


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


class RuleContext:
    """The precision that an operator's arguments share, and the kind of tensor that holds their integers."""

    def __init__(self, *operands: Any) -> None:
        first, *others = fixed = [each for each in operands if isinstance(each, FixedPrecisionTensor)]
        self.precision = first.precision
        for other in others:
            if other.precision != self.precision:
                raise mismatch(first, other)
        self.unit = self.precision.unit
        self.like = next((each.child for each in fixed if isinstance(each.child, TensorLayer)), first.child)
        self._borrowed: list[Integers] = []

    def read(self, operand: Any) -> Real:
        """The operand as integers over a scale. Plain floats get guard digits."""
        if isinstance(operand, FixedPrecisionTensor):
            real = Real(operand.child, operand.scale)
        elif not isinstance(operand, torch.Tensor):
            return scales.of_number(encoding.fraction(operand), self.precision)
        elif isinstance(operand, PointerTensor) and not isinstance(self.like, PointerTensor):
            raise EncodingError("a pointer cannot be mixed with fixed-precision values that are not on its node")
        elif not operand.is_floating_point():
            real = Real(encoding.whole(operand), 1)
        elif isinstance(operand, TensorLayer) and not isinstance(operand, PointerTensor):
            raise EncodingError(f"a {type(operand).__name__} of floats cannot be mixed with fixed precision")
        else:
            return scales.of_floats(operand, self.precision)
        self._borrowed.append(real.integers)
        return real

    def unrounded(self, operand: Any) -> Real:
        """Like `read`, but a Python number is not rounded."""
        if (value := number(operand)) is None:
            return self.read(operand)
        return Real(*encoding.simplest(value, self.precision).as_integer_ratio())

    def aligned(self, *operands: Any, exactly: bool = False) -> tuple[list[Integers], int]:
        """The operands' integers at one scale, and that scale. Unless `exactly`, some may lose guard digits."""
        reals = [each if isinstance(each, Real) else self.read(each) for each in operands]
        if exactly:
            reals = [real.at(math.lcm(*(each.scale for each in reals))) for real in reals]
        else:
            reals = scales.common(reals, self.precision)
        return [self._checked(real.integers) for real in reals], reals[0].scale

    def _checked(self, x: Integers) -> Integers:
        if isinstance(x, int) and abs(x) >= 2**63 and self.precision.storage == "int64":
            raise RangeError(
                f"with {self.precision}, a number must be within {2**63 / self.unit:.3g}; use a smaller one"
            )
        return x

    def times(self, operand: Any, factor: Fraction) -> Real:
        return products.times(self.read(operand), factor, self.precision)

    def product(self, op: Any, left: Any, right: Any, *rest: Any) -> Real:
        reals = [self.read(left), self.read(right)]
        for operand, real in zip((left, right), reals, strict=True):
            if not isinstance(operand, TensorLayer) and operand.is_floating_point():
                scales.check_underflow(operand, operand, real.scale, self.precision)
        if op is z.aten.mul.Tensor and torch.bool in (left.dtype, right.dtype):
            bits, other = reals if left.dtype is torch.bool else reversed(reals)
            if z.backend(bits.integers, other.integers).divides:  # A product with 0 or 1 is no larger than before.
                other = self._beside(other)
                return Real(z.multiply(other.integers, bits.integers, bound=z.bound(other.integers)), other.scale)
        return products.product(op, reals, rest, self.precision, op is z.aten.mul.Tensor and left is right)

    def summed(self, x: Any, add_up: Callable[[Integers], Integers], terms: int) -> FixedPrecisionTensor:
        return self.wrap(scales.summed(Real(x.child, x.scale), self.precision, add_up, terms), x.dtype)

    def _beside(self, real: Real) -> Real:
        is_public = z.is_plain(real.integers) and not z.is_visible(self.like)
        return scales.for_secret_operand(real, self.precision) if is_public else real

    def stored(self, real: Real, dtype: torch.dtype) -> Real:
        """The value at the scale, and in the kind of integers, of a result with this dtype."""
        real = self._beside(real)
        x, scale = real.at(math.lcm(self.unit, real.scale) if dtype.is_floating_point else 1)
        return Real(self.held(x), scale)

    def wrap(self, real: Real, dtype: torch.dtype) -> FixedPrecisionTensor:
        """A tensor that shares no memory with an operand."""
        x, scale = self.stored(real, dtype)
        if any(x is borrowed for borrowed in self._borrowed):
            x = x.clone()
        return FixedPrecisionTensor.holding(x, self.precision, scale, dtype)

    def held(self, x: Integers) -> Integers:
        """The integers, in the same kind of tensor as the operands' integers."""
        if isinstance(x, int):
            return z.add(z.constant(self.like, torch.zeros((), dtype=torch.int64)), self._checked(x))
        return z.constant(self.like, x)

    def fixed(self, operand: Any, dtype: torch.dtype) -> FixedPrecisionTensor:
        """Any operand as a fixed-precision tensor."""
        return operand if isinstance(operand, FixedPrecisionTensor) else self.wrap(self.read(operand), dtype)

    def truth(self, bits: Integers) -> FixedPrecisionTensor:
        return self.wrap(Real(z.assume(bits, 1), 1), torch.bool)
