"""Reddi et al., "Adaptive Federated Optimization" (2021), algorithm 2. As there, the moments are not debiased."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from syftnode.federated.strategies.base import Strategy
from syftnode.protocol.checks import check_number
from syftnode.training.updates import StateDict, Update


@dataclass
class _Adaptive(Strategy, ABC):
    lr: float = 0.01
    beta1: float = 0.9
    tau: float = 1e-3
    """The smaller, the more a step's size adapts. The second moment starts at its square."""

    def __post_init__(self) -> None:
        check_number("lr", self.lr, 0)
        check_number("beta1", self.beta1, 0, 1)
        check_number("tau", self.tau, 1e-15)

    @abstractmethod
    def _accumulate(self, second: torch.Tensor, square: torch.Tensor) -> None:
        """Take a squared change into the second moment, in place."""

    def step(self, parameters: StateDict, mean: Update, participation: float) -> StateDict:
        stepped = {}
        for name, old in parameters.items():
            change = mean.changes[name]
            first = self.recall(f"first/{name}", old).lerp_(change, 1 - self.beta1)
            second = self.recall(f"second/{name}", old, self.tau**2)
            self._accumulate(second, change.square_())
            stepped[name] = old.addcdiv(first, torch.sqrt(second, out=change).add_(self.tau), value=self.lr)
        return stepped


@dataclass
class FedAdagrad(_Adaptive):
    """The second moment is the sum of all squared changes."""

    beta1: float = 0.0

    def _accumulate(self, second: torch.Tensor, square: torch.Tensor) -> None:
        second += square


@dataclass
class FedAdam(_Adaptive):
    """The second moment is a moving average of the squared changes."""

    beta2: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("beta2", self.beta2, 0, 1)

    def _accumulate(self, second: torch.Tensor, square: torch.Tensor) -> None:
        second.lerp_(square, 1 - self.beta2)


@dataclass
class FedYogi(FedAdam):
    """The second moment moves towards the squared change, by a step that does not depend on how far away that is."""

    def _accumulate(self, second: torch.Tensor, square: torch.Tensor) -> None:
        second.addcmul_(square, (second - square).sign_(), value=self.beta2 - 1)
