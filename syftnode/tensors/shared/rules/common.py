"""Helpers for all the operators' rules."""

from functools import partial
from typing import Any

import torch

from syftnode.protocol.errors import EncodingError, OperationError, OperatorNotAllowedError
from syftnode.tensors.decompositions import rule_for
from syftnode.tensors.shared.arithmetic import ZERO
from syftnode.tensors.shared.comparison import equal, negated
from syftnode.tensors.shared.secret import Secret
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import value
from syftnode.tensors.shared.values import Value

aten = torch.ops.aten

rule = partial(rule_for, Shared)


def dtype_of(*operands: Any) -> torch.dtype:
    """bool if they all are, and otherwise int64."""
    truths = all(isinstance(each, bool) or getattr(each, "dtype", None) is torch.bool for each in operands)
    return torch.bool if truths else torch.int64


def numbers_only(what: str, *operands: Any) -> None:
    if dtype_of(*operands) is torch.bool:
        raise OperationError(f"{what} is not defined for truth values; convert them with long()")


def asked_dtype(dtype: torch.dtype | None, otherwise: torch.dtype) -> torch.dtype:
    if dtype not in (None, torch.int64, torch.bool):
        raise EncodingError(f"shares hold int64 or bool, not {dtype}; for real numbers, fix_precision() before share()")
    return dtype or otherwise


def exact(operand: Any) -> Value:
    """For an argument that does not affect the result's dtype, where 2.0 means 2."""
    return value(int(operand) if isinstance(operand, float) and operand.is_integer() else operand)


def truth(operand: Any) -> Value:
    """1 where it is not zero."""
    given = exact(operand)
    if not isinstance(given, Secret):
        return (given != 0).long()
    return given if operand.dtype is torch.bool else negated(equal(given, ZERO))


def cast(operand: Any, dtype: torch.dtype) -> Value:
    return truth(operand) if dtype is torch.bool else exact(operand)


def plain_index(index: Any) -> Any:
    if isinstance(index, Shared):
        raise OperatorNotAllowedError("an index or a mask must be public; to choose by shared values, use torch.where")
    return index


def dimension(dim: int, rank: int) -> int:
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise IndexError(f"dimension {dim} is out of range for a tensor that has {rank}")
    return dim % max(rank, 1)


def shaped_like(operand: Any) -> Any:
    """A stand-in without values, on which torch checks an operator's arguments and finds its result's shape."""
    return torch.empty(operand.shape, device="meta") if isinstance(operand, torch.Tensor) else operand
