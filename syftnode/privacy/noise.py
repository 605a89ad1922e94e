"""Sampling and noise for differential privacy. None of it comes from torch's generator."""

import numpy as np
import torch

from syftnode.crypto.stream import blocks, random_words


def poisson_sample(rows: int, rate: float) -> torch.Tensor:
    """The indices of a sample that takes each row by itself with a chance of at most `rate`, in a random order."""
    chosen = np.flatnonzero(random_words(rows) >> np.uint64(1) < np.uint64(int(rate * 2**63)))
    return torch.from_numpy(chosen[np.argsort(random_words(len(chosen)))])


def gaussian(length: int) -> torch.Tensor:
    """Standard normal values in float64.

    One floating-point sample can take so few values that it can be told apart from what it was added to. So each
    value is half the sum of four, as in Opacus's secure mode (Holohan and Braghin 2021, section 5.1).
    """
    noise = torch.empty(length, dtype=torch.float64)
    for block in blocks(length):
        uniform = ((random_words(4 * (block.stop - block.start)) >> np.uint64(12)) + 0.5) * 2.0**-52
        noise[block] = torch.special.ndtri(torch.from_numpy(uniform)).view(4, -1).sum(0) / 2
    return noise
