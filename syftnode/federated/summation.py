"""A weighted mean of updates that is the same to the bit in any order of arrival, in memory that does not grow.

Two floats add up alike in either order, so two updates are simply kept and added. From the third on, the sum is binned
(Demmel and Nguyen, "Parallel Reproducible Summation", 2015): each weighted value is cut at exponents that are multiples
of `_WIDTH`, and the slices of one bin add up without rounding. A block of values keeps only its highest bins. Those are
the same whichever update raised them, and a bin that was opened late has missed only zeros.
"""

import math

import numpy as np
import torch

from syftnode.crypto.stream import BLOCK, blocks
from syftnode.protocol.errors import TrainingError, UpdateError
from syftnode.training.updates import Update

_WIDTH = 36
MAX_UPDATES = 1 << 17
"""This many slices of `_WIDTH` bits add up exactly in float64's 53."""
_LOWEST_BIN = -24
"""2^-864, which keeps the bins below it among the normal floats."""
_LARGEST = 2.0**900


class _BinnedSum:
    """Keeps at least 36 bits below a block's largest value for float32, and 108 for float64, which buffers are."""

    def __init__(self, like: torch.Tensor) -> None:
        self._shape, self._dtype = like.shape, like.dtype
        self._bins = np.zeros((4 if like.dtype == torch.float64 else 2, like.numel()))
        self._tops = [_LOWEST_BIN for _ in blocks(like.numel())]

    def add(self, tensor: torch.Tensor, weight: int) -> None:
        values, scratch = tensor.detach().numpy().reshape(-1), np.empty((2, BLOCK))
        for index, block in enumerate(blocks(len(values))):
            part, bins = values[block], self._bins[:, block]
            largest = max(float(part.max()), -float(part.min())) * weight
            if largest == 0:
                continue
            needed = math.frexp(largest)[1] // _WIDTH  # so the values are below half a unit of the next bin
            if (rise := min(needed - self._tops[index], len(bins))) > 0:
                bins[rise:] = bins[: len(bins) - rise]
                bins[:rise] = 0
                self._tops[index] = needed
            rest, piece = scratch[:, : len(part)]
            rest[:] = part
            rest *= weight
            for depth, total in enumerate(bins):
                # Adding and taking away a number whose last bit is the bin's unit rounds to a multiple of that unit.
                rounder = math.ldexp(1.5, 52 + (self._tops[index] - depth) * _WIDTH)
                np.add(rest, rounder, out=piece)
                piece -= rounder
                total += piece
                if depth + 1 < len(bins):
                    rest -= piece

    def divided_by(self, weight: int) -> torch.Tensor:
        mean = torch.empty(self._shape, dtype=self._dtype)
        values = mean.numpy().reshape(-1)
        for block in blocks(len(values)):
            values[block] = self._bins[::-1, block].sum(0) / weight
        return mean


class WeightedMean:
    """Takes validated updates, which the caller must not change afterwards. It is not safe to call from two threads."""

    def __init__(self, template: Update) -> None:
        self._template = template
        self._waiting: list[tuple[list[torch.Tensor], int]] = []
        self._sums: list[_BinnedSum] = []
        self._updates = self._count = self._weight = 0

    def add(self, update: Update, weight: int) -> None:
        """If this raises, the mean is as it was."""
        tensors = update.tensors()
        if self._updates == MAX_UPDATES:
            raise TrainingError(f"a round takes at most {MAX_UPDATES} updates; sample fewer sites")
        doubles = (tensor for tensor in tensors if tensor.dtype == torch.float64 and tensor.numel())
        if any(tensor.abs().max().item() * weight > _LARGEST for tensor in doubles):
            raise UpdateError("its values are too large to add up; lower the learning rate, or check its data")
        self._updates, self._count, self._weight = self._updates + 1, self._count + update.count, self._weight + weight
        self._waiting.append((tensors, weight))
        if self._updates > 2:
            self._sums = self._sums or [_BinnedSum(like) for like in self._template.tensors()]
            while self._waiting:
                tensors, weight = self._waiting.pop()
                for total, tensor in zip(self._sums, tensors, strict=True):
                    total.add(tensor, weight)

    def result(self) -> Update:
        """The weighted mean of each tensor, with the sum of the counts."""
        if not self._updates:
            raise TrainingError("there is no update to average")
        if self._updates > 2:
            means = [total.divided_by(self._weight) for total in self._sums]
        else:
            shares = [weight / self._weight for _, weight in self._waiting]
            means = [_blend(group, shares) for group in zip(*(tensors for tensors, _ in self._waiting), strict=True)]
        return self._template.with_tensors(self._count, means)


def _blend(tensors: tuple[torch.Tensor, ...], shares: list[float]) -> torch.Tensor:
    # Each product is rounded before the sum. A fused multiply-add would treat the two sites differently.
    first, *others = (tensor.detach().numpy().reshape(-1) for tensor in tensors)
    mean = np.empty_like(first)
    for block in blocks(len(mean)):
        np.multiply(first[block], shares[0], out=mean[block])
        for values, share in zip(others, shares[1:], strict=True):
            mean[block] += values[block] * share
    return torch.from_numpy(mean).view(tensors[0].shape)
