"""Pooling. The positions of the maxima are shared too, and are computed when they are first used."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import OperationError
from syftnode.tensors.decompositions import per_dimension
from syftnode.tensors.shared.arithmetic import multiply, total
from syftnode.tensors.shared.comparison import best, equal
from syftnode.tensors.shared.division import divide
from syftnode.tensors.shared.movement import put, take
from syftnode.tensors.shared.rules.common import rule, shaped_like
from syftnode.tensors.shared.secret import Secret
from syftnode.tensors.shared.tensor import AdditiveSharingTensor as Shared
from syftnode.tensors.shared.tensor import value
from syftnode.tensors.shared.values import group_of, lift
from syftnode.tensors.shared.windows import Geometry, pooling_windows

Sizes = Sequence[int]


class _Pool:
    """The windows over the last `rank` dimensions of a tensor. torch checks the settings."""

    def __init__(self, rank: int, x: torch.Tensor, kernel: Sizes, *settings: Sizes, ceil_mode: bool) -> None:
        stride, padding, dilation = settings
        op = internals.overload_named(f"max_pool{rank}d_with_indices")
        self.shape = tuple(op(shaped_like(x), kernel, stride, padding, dilation, ceil_mode)[0].shape)
        self.planes, self.area = math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:])
        geometry = Geometry.of(per_dimension(kernel, rank), stride or kernel, padding, dilation)
        positions, self.inside, self.within_padding = pooling_windows(geometry, x.shape[-rank:], self.shape[-rank:])
        if not self.inside.any(1).all():
            raise OperationError("a pooling window lies wholly in the padding; use less padding or dilation")
        # Padding repeats the window's first real element, which changes neither its maximum nor where that first is.
        self.positions = positions.where(self.inside, positions.gather(1, self.inside.long().argmax(1, keepdim=True)))

    def windows(self, x: Shared) -> Secret:
        taken = take(x.secret().reshape((self.planes, self.area)), 1, self.positions.T)
        return taken.permute((0, 2, 1))  # numpy is slow along a short last dimension.

    def by_window(self, pooled: Secret) -> Secret:
        if pooled.shape != self.shape:
            raise OperationError(f"this pooling gives shape {self.shape}, not {pooled.shape}")
        return pooled.reshape((self.planes, len(self.positions), 1))

    def spread(self, windows: Secret, x: torch.Tensor) -> Shared:
        real = multiply(windows, self.inside.long()).reshape((self.planes, self.positions.numel()))
        return Shared.of(put(real, 1, self.positions.reshape(-1), self.area).reshape(x.shape))

    def divisors(self, count_padding: bool, override: int | None) -> torch.Tensor:
        counts = (self.within_padding if count_padding else self.inside).sum(1, keepdim=True)
        return counts if override is None else torch.full_like(counts, override)


def _max_pool(
    rank: int,
    x: Shared,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Shared, Shared]:
    pool = _Pool(rank, x, kernel, stride, padding, dilation, ceil_mode=ceil_mode)
    maxima, label = best(pool.windows(x), largest=True)
    # torch asks for the positions even where it drops them.
    positions = Shared.deferred(pool.shape, lambda: label(pool.positions))
    return Shared.of(maxima.reshape(pool.shape), x.dtype), positions


def _max_pool_backward(rank: int, grad: torch.Tensor, x: torch.Tensor, *settings: Any) -> Shared:
    *geometry, ceil_mode, indices = settings
    pool = _Pool(rank, x, *geometry, ceil_mode=ceil_mode)
    group = group_of([value(each) for each in (grad, x, indices)])
    change, chosen = (pool.by_window(lift(value(each), group)) for each in (grad, indices))
    return pool.spread(multiply(equal(chosen, pool.positions), change), x)


def _mean(sums: Secret, divisors: torch.Tensor) -> Secret:
    """As torch takes it for integers, rounded towards zero."""
    return sums if bool((divisors == 1).all()) else divide(sums, divisors, floor=False)[0]


def _average_pool(
    rank: int,
    x: Shared,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    override: int | None = None,
) -> Shared:
    pool = _Pool(rank, x, kernel, stride, padding, (1,), ceil_mode=ceil_mode)
    sums = total(multiply(pool.windows(x), pool.inside.long()), (2,))
    return Shared.of(_mean(sums, pool.divisors(count_padding, override)).reshape(pool.shape))


def _average_pool_backward(rank: int, grad: torch.Tensor, x: torch.Tensor, *settings: Any) -> Shared:
    kernel, stride, padding, ceil_mode, count_padding, override = settings
    pool = _Pool(rank, x, kernel, stride, padding, (1,), ceil_mode=ceil_mode)
    change = pool.by_window(lift(value(grad), group_of([value(grad), value(x)])))
    return pool.spread(_mean(change, pool.divisors(count_padding, override)), x)


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
