"""Sums, extremes and their positions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from syftnode.protocol.errors import OperationError
from syftnode.tensors.shared.arithmetic import ZERO, summable, total
from syftnode.tensors.shared.comparison import best, equal, negated
from syftnode.tensors.shared.rules.common import asked_dtype, dimension, implements, truth
from syftnode.tensors.shared.secret import Secret, step
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.values import lift

Dims = int | Sequence[int] | None


def _dims(x: Shared, dims: Dims) -> list[int]:
    """No dimension means all."""
    named = sorted(dimension(dim, x.dim()) for dim in ([dims] if isinstance(dims, int) else dims or ()))
    if len(set(named)) != len(named):
        raise OperationError("a dimension to be reduced is named twice")
    return named if named and x.dim() else list(range(x.dim()))


def _reduced(x: Shared, dims: Sequence[int], keepdim: bool) -> list[int]:
    return [1 if dim in dims else size for dim, size in enumerate(x.shape) if keepdim or dim not in dims]


def _whole(dtype: torch.dtype | None) -> None:
    if asked_dtype(dtype, torch.int64) is torch.bool:
        raise OperationError("a sum of shared values is int64; for truth values, use any()")


@implements("sum sum.dim_IntList")
def _sum(x: Shared, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Shared:
    _whole(dtype)
    dims = _dims(x, dim)
    return Shared.of(total(x.secret(), dims).reshape(_reduced(x, dims, keepdim)))


implements("count_nonzero count_nonzero.dim_IntList")(lambda x, dim=None: _sum(x != 0, dim))


@implements("cumsum")
def _running_sum(x: Shared, dim: int, *, dtype: Any = None) -> Shared:
    _whole(dtype)
    axis, secret = dimension(dim, x.dim()), x.secret().reshape(x.shape or (1,))
    secret = summable(secret, secret.shape[axis])
    return Shared.of(step("cumsum", (axis,), [secret], secret.bound * secret.shape[axis]).reshape(x.shape))


def _none(x: Shared, bits: Secret, dim: Dims, keepdim: bool) -> Secret:
    dims = [] if dim == [] else _dims(x, dim)
    return equal(total(bits, dims), ZERO).reshape(_reduced(x, dims, keepdim))


@implements("any any.dim any.dims")
def _any(x: Shared, dim: Dims = None, keepdim: bool = False) -> Shared:
    return Shared.of(negated(_none(x, lift(truth(x), x.group), dim, keepdim)), torch.bool)


@implements("all all.dim all.dims")
def _all(x: Shared, dim: Dims = None, keepdim: bool = False) -> Shared:
    return Shared.of(_none(x, negated(lift(truth(x), x.group)), dim, keepdim), torch.bool)


def _extremes(word: str, largest: bool) -> None:
    def find(x: Shared, dim: Dims, keepdim: bool, with_positions: bool) -> tuple[Shared, ...]:
        dims = _dims(x, dim)
        kept, count = [d for d in range(x.dim()) if d not in dims], math.prod(x.shape[d] for d in dims)
        rows = x.secret().permute([*kept, *dims]).reshape([*_reduced(x, dims, False), count])
        found = best(rows, torch.arange(count, device="cpu") if with_positions else None, largest)
        shape, dtypes = _reduced(x, dims, keepdim), (x.dtype, torch.int64)
        return tuple(Shared.of(each.reshape(shape), dtype) for each, dtype in zip(found, dtypes, strict=True) if each)

    implements(f"{word} a{word}")(lambda x, dim=None, keepdim=False: find(x, dim, keepdim, False)[0])
    implements(f"arg{word}")(lambda x, dim=None, keepdim=False: find(x, dim, keepdim, True)[1])
    implements(f"{word}.dim")(lambda x, dim, keepdim=False: find(x, dim, keepdim, True))


_extremes("max", largest=True)
_extremes("min", largest=False)
