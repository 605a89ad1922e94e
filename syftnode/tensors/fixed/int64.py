"""Integers in plain int64 tensors, here or behind a pointer. torch would let them wrap, so each result is checked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from syftnode.protocol.errors import RangeError
from syftnode.tensors.fixed.integers import BACKENDS, IntegerBackend, Integers, overflow
from syftnode.tensors.fixed.residues import ResidueTensor, exact, magnitudes, operands_of
from syftnode.tensors.pointer.tensor import PointerTensor, PrivateTensor

# Just under 2**63, by more than float64 can have lost in a sum of magnitudes.
LIMIT = 2.0**63 * (1 - 2.0**-16)
_PRIVATE_MAGNITUDE = 2**61  # What guard digits are planned for. The job that has the values checks each result.
_ADVICE = "scale the values down, use fewer digits, or use storage='crt'"


def _magnitude(x: Integers) -> Any:
    return x.double().abs() if isinstance(x, torch.Tensor) else float(abs(x))


def _is_wide(x: Integers) -> bool:
    return isinstance(x, int) and abs(x) >= 2**63


def narrow(wide: Any) -> torch.Tensor:
    """An int64 tensor, from an array of Python ints."""
    if wide.size and abs(wide.ravel()).max() >= 2**63:
        raise overflow(64, _ADVICE)
    return torch.from_numpy(wide.astype(np.int64))


class Int64Backend(IntegerBackend):
    divides = readable = True

    def run(self, op: Any, *args: Any) -> Integers:
        return self.product(op, args, 1, None)

    def product(self, op: Any, args: Sequence[Any], divisor: Integers, bound: int | None) -> Integers:
        if any(_is_wide(args[place]) for place in operands_of(op)) or _is_wide(divisor):
            return self.product_in_residues(op, args, divisor)
        fits = magnitudes(op, args, _magnitude) < LIMIT
        if isinstance(fits, PrivateTensor):
            return self.truncate(self.require(op(*args), fits, ""), divisor)
        return self.truncate(op(*args), divisor) if fits.all() else self.product_in_residues(op, args, divisor)

    def product_in_residues(self, op: Any, args: Sequence[Any], divisor: Integers) -> Integers:
        """A product can be too large until it is divided, and the terms of a sum can cancel."""
        residues = BACKENDS[ResidueTensor]
        return narrow(exact(residues.product(op, args, divisor, None)))

    def truncate(self, x: Integers, divisor: Integers) -> Integers:
        if isinstance(divisor, int) and divisor == 1:
            return x
        if _is_wide(divisor):
            return self.product_in_residues(torch.ops.aten.mul.Tensor, (x, 1), divisor)
        quotient, remainder = x // divisor, x % divisor
        return quotient + (remainder + (quotient & 1) > divisor - remainder)  # to nearest, and a tie to even

    def at_least(self, left: Integers, right: Integers) -> Integers:
        return (left >= right).long()

    def order(self, op: Any, x: Integers, *rest: Any) -> tuple[Integers, Integers]:
        return op(x, *rest)

    def select(self, bit: Integers, chosen: Integers, otherwise: Integers) -> Integers:
        return bit * chosen + (1 - bit) * otherwise

    def require(self, x: Integers, bits: Integers, message: str) -> Integers:
        if isinstance(bits, PrivateTensor):
            # Nothing can be read yet, and a request leaves out what its result does not need. So the result is made to
            # need an index that is out of range unless all is well, which fails the job that has the values.
            return x + bits.new_zeros(1, dtype=torch.int64).index_select(0, (~bits.bool().all()).long()).squeeze()
        if not bits.all():
            raise RangeError(message)
        return x

    def floats(self, x: Integers, scale: int) -> torch.Tensor:
        return x.double() / float(scale)

    def magnitude(self, x: Integers) -> float:
        return x.double().abs().max().item() if x.numel() else 0


class RemoteInt64Backend(Int64Backend):
    def product_in_residues(self, op: Any, args: Sequence[Any], divisor: Integers) -> Integers:
        raise overflow(64, "scale the values down, or use fewer digits")

    def visible(self, x: Integers) -> bool:
        return not isinstance(x, PrivateTensor)

    def magnitude(self, x: Integers) -> float:
        if not self.visible(x):
            return _PRIVATE_MAGNITUDE
        # Only the exponent is fetched, since the values may be on their way into shares.
        return 2.0 ** x.double().abs().max().log2().ceil().clamp(max=1023).item() if x.numel() else 0

    def constant(self, like: Integers, values: torch.Tensor) -> Integers:
        return PointerTensor.from_local(values, like.location)


BACKENDS[torch.Tensor] = Int64Backend()
BACKENDS[PointerTensor] = RemoteInt64Backend()
