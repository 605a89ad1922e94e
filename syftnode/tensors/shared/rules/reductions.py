"""Sums, extremes and their positions."""

from typing import Any

import torch

from syftnode.protocol.errors import OperationError
from syftnode.tensors.decompositions import Dims, as_rows, dims_of, numbered, reduced_shape
from syftnode.tensors.shared.arithmetic import ZERO, summable, total
from syftnode.tensors.shared.comparison import best, equal, negated
from syftnode.tensors.shared.rules.common import asked_dtype, dimension, rule, truth
from syftnode.tensors.shared.secret import Secret, step
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.values import lift


def _whole(dtype: torch.dtype | None) -> None:
    if asked_dtype(dtype, torch.int64) is torch.bool:
        raise OperationError("a sum of shared values is int64; for truth values, use any()")


@rule("sum sum.dim_IntList")
def _sum(x: Shared, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Shared:
    _whole(dtype)
    dims = dims_of(x, dim)
    return Shared.of(total(x.secret(), dims).reshape(reduced_shape(x, dims, keepdim)))


rule("count_nonzero count_nonzero.dim_IntList")(lambda x, dim=None: _sum(x != 0, dim))


@rule("cumsum")
def _running_sum(x: Shared, dim: int, *, dtype: Any = None) -> Shared:
    _whole(dtype)
    axis, secret = dimension(dim, x.dim()), x.secret().reshape(x.shape or (1,))
    secret = summable(secret, secret.shape[axis])
    return Shared.of(step("cumsum", (axis,), [secret], secret.bound * secret.shape[axis]).reshape(x.shape))


def _none(x: Shared, bits: Secret, dim: Dims, keepdim: bool) -> Secret:
    dims = [] if dim == [] else dims_of(x, dim)
    return equal(total(bits, dims), ZERO).reshape(reduced_shape(x, dims, keepdim))


@rule("any any.dim any.dims")
def _any(x: Shared, dim: Dims = None, keepdim: bool = False) -> Shared:
    return Shared.of(negated(_none(x, lift(truth(x), x.group), dim, keepdim)), torch.bool)


@rule("all all.dim all.dims")
def _all(x: Shared, dim: Dims = None, keepdim: bool = False) -> Shared:
    return Shared.of(_none(x, negated(lift(truth(x), x.group)), dim, keepdim), torch.bool)


def _extremes(word: str, largest: bool) -> None:
    def find(x: Shared, dim: Dims, keepdim: bool, with_positions: bool) -> tuple[Shared, ...]:
        dims = dims_of(x, dim)
        rows, shape = as_rows(x.secret(), dims), reduced_shape(x, dims, keepdim)
        values, label = best(rows, largest)
        positions = [Shared.of(label(numbered(rows.shape[-1:])).reshape(shape))] if with_positions else []
        return Shared.of(values.reshape(shape), x.dtype), *positions

    rule(f"{word} a{word}")(lambda x, dim=None, keepdim=False: find(x, dim, keepdim, False)[0])
    rule(f"arg{word}")(lambda x, dim=None, keepdim=False: find(x, dim, keepdim, True)[1])
    rule(f"{word}.dim")(lambda x, dim, keepdim=False: find(x, dim, keepdim, True))


_extremes("max", largest=True)
_extremes("min", largest=False)
