"""What approximations of real functions need beyond torch's operators. Shared tensors go in and come out."""

from collections.abc import Sequence
from typing import Any

import torch

from syftnode.crypto.sharing.arithmetic import TRUNCATABLE
from syftnode.crypto.sharing.circuits import Wire
from syftnode.protocol.errors import OperationError
from syftnode.tensors.shared import arithmetic, comparison
from syftnode.tensors.shared.rules.products import PRODUCTS
from syftnode.tensors.shared.secret import step
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.values import LARGEST, public


def truncate(x: Shared, divisor: Any) -> Shared:
    """One of the two integers beside x / divisor, with no bias, for a positive public divisor. One round."""
    return Shared.of(arithmetic.truncate(x.secret(), public(divisor)))


def product(op: Any, *args: Any, divisor: Any = 1, bound: int | None = None) -> Shared:
    """`op(*args)`, truncated, for `aten.mul.Tensor`, `mm`, `bmm` or `convolution`.

    `bound` is the caller's proof of how large the product is before its truncation, and spares all range checks.
    """
    proven = bound if bound is not None and bound <= LARGEST else None
    return Shared.of(arithmetic.truncate(PRODUCTS[op](*args, proven=proven), public(divisor)))


def rectified(x: Shared, slope: int) -> tuple[Shared, Shared]:
    """`comparison.rectified`, and 1 where x >= 0."""
    result, negative = comparison.rectified(x.secret(), slope)
    return Shared.of(result), Shared.deferred(tuple(x.shape), lambda: comparison.negated(negative))


def circuit(x: Shared, divisor: int, wires: tuple[Wire, ...]) -> Shared:
    """What `crypto.sharing.circuits` computes. The caller has proved that x and every wire's sum are within 2**62."""
    return Shared.of(step("circuit", (divisor, wires), [x.secret()], -(-TRUNCATABLE // divisor)))


def assume(x: Shared, bound: int) -> Shared:
    """The same values, with a bound that the caller has proved. A false one gives wrong results."""
    return Shared.of(x.secret().within(bound), x.dtype)


def require(condition: Shared, message: str) -> Shared:
    """A shared zero to add to a result, which then raises a RangeError unless all the condition's bits are 1."""
    return Shared.of(comparison.require_none(comparison.negated(condition.secret()), message))


def by_bit_length(x: Shared, tables: Sequence[Sequence[int]]) -> Shared:
    """Each table's entry at the bit length of x, along a new first dimension, for x >= 0."""
    columns = max(x.bound.bit_length(), 1) + 1
    if any(len(table) <= x.bound.bit_length() for table in tables):
        raise OperationError(f"each table needs an entry for every bit length up to {x.bound.bit_length()}")
    rows = [[*table, 0][:columns] for table in tables]
    largest = max(abs(entry) for row in rows for entry in row)
    return Shared.of(step("by_bit_length", (torch.tensor(rows, device="cpu"),), [x.secret()], largest))
