"""Byzantine-robust strategies: they tolerate a few sites that send arbitrary updates.

They hold every update of a round. They ignore the counts of rows, about which such a site would lie too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import torch

from syftnode.federated.strategies.base import Strategy
from syftnode.protocol.checks import check_number, check_whole
from syftnode.protocol.errors import TrainingError
from syftnode.training.updates import StateKeys, Update

_STACK_VALUES = 1 << 20


def _stacks(tensors: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The sites' tensors as rows of float64, a few megabytes at a time."""
    width = max(1, _STACK_VALUES // len(tensors))
    for pieces in zip(*(tensor.reshape(-1).split(width) for tensor in tensors), strict=True):
        yield torch.stack(pieces).double()


def _middle_mean(updates: list[Update], cut: int) -> Update:
    """For each value, the mean of what is left without the `cut` lowest and the `cut` highest."""
    means = []
    for group in zip(*(update.tensors() for update in updates), strict=True):
        kept = ((stack.sort(0).values[cut:-cut] if cut else stack) for stack in _stacks(group))
        means.append(torch.cat([stack.mean(0).to(group[0].dtype) for stack in kept]).view(group[0].shape))
    return updates[0].with_tensors(sum(update.count for update in updates), means)


@dataclass
class Median(Strategy):
    """Yin et al. 2018: the median of each value. Of an even number, it is the mean of the middle two."""

    def combine(self, updates: list[Update], layout: StateKeys) -> Update:
        return _middle_mean(updates, (len(updates) - 1) // 2)


@dataclass
class TrimmedMean(Strategy):
    """Yin et al. 2018: the mean of each value, without the share `beta` of the sites at each end.

    The number of sites is rounded up, so that a small round is trimmed too. At least one site is always kept.
    """

    beta: float = 0.1

    def __post_init__(self) -> None:
        check_number("beta", self.beta, 0, 0.5)

    def combine(self, updates: list[Update], layout: StateKeys) -> Update:
        cut = -(-Fraction(self.beta).limit_denominator(10**6) * len(updates) // 1)
        return _middle_mean(updates, min(cut, (len(updates) - 1) // 2))


@dataclass
class Krum(Strategy):
    """Blanchard et al. 2017: the update that is nearest to its `n - faulty - 2` nearest neighbours.

    With `keep` above 1 it is Multi-Krum, the mean of the best `keep`. Distance is measured on parameters; buffers
    are the median of all sites', since a site could otherwise win with good parameters and bring any buffers.
    """

    faulty: int = 1
    keep: int = 1

    def __post_init__(self) -> None:
        check_whole("faulty", self.faulty, 0)
        check_whole("keep", self.keep, 1)
        self.min_sites = max(2 * self.faulty + 3, self.keep + self.faulty)

    def combine(self, updates: list[Update], layout: StateKeys) -> Update:
        sites = len(updates)
        if sites < self.min_sites:
            raise TrainingError(f"{self} needs {self.min_sites} updates and has {sites}; add sites, or use Median")
        distances = torch.zeros(sites, sites, dtype=torch.float64)
        for name in layout.parameters:
            for stack in _stacks([update.changes[name] for update in updates]):
                distances += torch.cdist(stack, stack, compute_mode="donot_use_mm_for_euclid_dist").square()
        scores = distances.sort(1).values[:, 1 : sites - self.faulty - 1].sum(1)
        chosen = _middle_mean([updates[index] for index in scores.argsort(stable=True)[: self.keep]], 0)
        buffers = [Update(update.count, {name: update.changes[name] for name in layout.buffers}) for update in updates]
        return Update(chosen.count, chosen.changes | Median().combine(buffers, layout).changes, chosen.extras)
