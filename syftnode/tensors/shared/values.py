"""The operands of the rules, which are shared or public, and the tracking of their bounds.

Every result has a public bound, worked out from its operands' bounds and never from their values. Before a step whose
result might not fit in 64 bits, the operands with the largest bounds are checked in secret against a smaller one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.crypto.sharing.checks import MAX_UNIT_BITS
from syftnode.protocol.errors import EncodingError, OperationError, RangeError
from syftnode.tensors.shared.group import PartyGroup
from syftnode.tensors.shared.secret import Secret, step

Value = Secret | torch.Tensor  # a public one is a plain int64 tensor

LARGEST = 2**63 - 1
DTYPES = (torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32, torch.int64)

DEFAULT_BOUND = 2**48
"""It is the same for all values, so it reveals nothing. It leaves room to add 32,767 without a range check."""


def default_bound(dtype: torch.dtype) -> int:
    if dtype is torch.bool:
        return 1
    return min(DEFAULT_BOUND, max(torch.iinfo(dtype).max, -torch.iinfo(dtype).min))


def public(given: Any) -> torch.Tensor:
    """A plain tensor of integers, or an integer, as int64."""
    if isinstance(given, torch.Tensor) and given.dtype in DTYPES:
        return given.to("cpu", torch.int64)
    if not isinstance(given, int):
        kind = given.dtype if isinstance(given, torch.Tensor) else type(given).__name__
        raise EncodingError(f"shares hold integers, not {kind}; for real numbers, call fix_precision() before share()")
    if not -LARGEST - 1 <= given <= LARGEST:
        raise RangeError("an integer that does not fit in 64 bits cannot be combined with shared values")
    return torch.scalar_tensor(given, dtype=torch.int64, device="cpu")


def bound_of(value: Value) -> int:
    if isinstance(value, Secret):
        return value.bound
    return max(abs(int(extreme)) for extreme in torch.aminmax(value)) if value.numel() else 0


def group_of(values: Sequence[Value]) -> PartyGroup:
    groups = [value.group for value in values if isinstance(value, Secret)]
    return next((group for group in groups if group.records), groups[0])


def lift(value: Value, group: PartyGroup) -> Secret:
    """Public values as shared ones. The holders are told them, and the dealer is not."""
    if isinstance(value, Secret):
        return value
    once = value[tuple(slice(None if stride else 1) for stride in value.stride())]
    return step("constant", (once,), [], bound_of(once), group).expand(value.shape)


def broadcast(*values: Value) -> tuple[int, ...]:
    shapes = [tuple(value.shape) for value in values]
    rank = max(map(len, shapes))
    lengths = [{shape[-place] for shape in shapes if len(shape) >= place} - {1} for place in range(rank, 0, -1)]
    if any(len(each) > 1 for each in lengths):
        raise OperationError(f"tensors of shapes {shapes} do not broadcast together")
    return tuple([each.pop() if each else 1 for each in lengths])


def narrowed(secret: Secret, bits: int) -> Secret:
    """The same values with a checked bound of at most 3 * 2**bits. Values up to 2**bits always pass the check."""
    if secret.bound <= 3 << bits:
        return secret
    message = (
        f"a shared value exceeds 2**{bits}, so this could overflow 64 bits; scale the values down, use a lower "
        "precision, or tell share() how small the other operand is with bound="
    )
    return secret.checked(bits, message)


def fit(values: Sequence[Value], fits: Callable[..., bool]) -> list[Any]:
    """The values, narrowed no further than is needed for `fits` to accept their bounds."""
    bounds = [bound_of(value) for value in values]
    if fits(*bounds):
        return list(values)
    shared = [isinstance(value, Secret) for value in values]
    for bits in range(min(max(bounds).bit_length(), MAX_UNIT_BITS), -1, -1):
        if fits(*[min(bound, 3 << bits) if hidden else bound for bound, hidden in zip(bounds, shared, strict=True)]):
            return [narrowed(value, bits) if isinstance(value, Secret) else value for value in values]
    raise RangeError("the public operand is so large that the result could overflow 64 bits; scale it down")
