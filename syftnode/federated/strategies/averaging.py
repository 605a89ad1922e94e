"""Federated averaging, and its corrections for sites whose data or number of steps differ."""

from dataclasses import dataclass

from syftnode.federated.strategies.base import Strategy
from syftnode.protocol.checks import check_number
from syftnode.training.updates import STEPS, LocalTerms, StateDict, Update


@dataclass
class FedAvg(Strategy):
    """McMahan et al. 2017: the mean of the sites' models, weighted by their rows."""


@dataclass
class FedAvgM(Strategy):
    """Hsu et al. 2019: the mean change passes through momentum at the coordinator."""

    lr: float = 1.0
    momentum: float = 0.9

    def __post_init__(self) -> None:
        check_number("lr", self.lr, 0)
        check_number("momentum", self.momentum, 0, 1)

    def step(self, parameters: StateDict, mean: Update, participation: float) -> StateDict:
        return {
            name: old.add(
                self.recall(f"velocity/{name}", old).mul_(self.momentum).add_(mean.changes[name]), alpha=self.lr
            )
            for name, old in parameters.items()
        }


@dataclass
class FedProx(Strategy):
    """Li et al. 2020: a site's loss gains `mu / 2` times its squared distance from the round's model."""

    mu: float = 0.01

    def __post_init__(self) -> None:
        check_number("mu", self.mu, 0)

    def terms(self, parameters: StateDict) -> LocalTerms:
        return LocalTerms(proximal=self.mu)


@dataclass
class Scaffold(Strategy):
    """Karimireddy et al. 2020, option II: control variates cancel each site's drift. Sites weigh the same.

    Each site keeps its own variate between rounds, and twice as much travels each way.
    """

    lr: float = 1.0

    def __post_init__(self) -> None:
        check_number("lr", self.lr, 0)

    def terms(self, parameters: StateDict) -> LocalTerms:
        control = {name: self.recall(f"control/{name}", old).clone() for name, old in parameters.items()}
        return LocalTerms(control=control, equal_weights=True)

    def step(self, parameters: StateDict, mean: Update, participation: float) -> StateDict:
        for name, old in parameters.items():
            self.recall(f"control/{name}", old).add_(mean.extras[name], alpha=participation)
        return {name: old.add(mean.changes[name], alpha=self.lr) for name, old in parameters.items()}


@dataclass
class FedNova(Strategy):
    """Wang et al. 2020: averages each site's change per step, so a site that takes more steps weighs no more.

    The mean is multiplied by the mean number of optimizer steps, weighted for SGD's momentum and for a schedule.
    """

    def terms(self, parameters: StateDict) -> LocalTerms:
        return LocalTerms(normalize=True)

    def step(self, parameters: StateDict, mean: Update, participation: float) -> StateDict:
        steps = mean.extras[STEPS].item()
        return {name: old.add(mean.changes[name], alpha=steps) for name, old in parameters.items()}
