"""The base class of strategies."""

from functools import cached_property

import torch

from syftnode.federated.summation import WeightedMean
from syftnode.protocol.errors import TrainingError
from syftnode.training.updates import LocalTerms, StateDict, StateKeys, Update


class Strategy:
    """Federated averaging, with three methods to override. This one moves a fixed distance, for example:

        class SignStep(Strategy):
            def step(self, parameters, mean, participation):
                return {name: old + 0.01 * mean.changes[name].sign() for name, old in parameters.items()}

    `terms` says what the sites do. `step` is the coordinator's optimizer, and never sees a buffer. `combine` is only
    for a strategy that has to see each site's update, which rules out secure aggregation.
    """

    min_sites = 1
    """The fewest updates that a round needs."""

    @cached_property
    def memory(self) -> StateDict:
        """All that the strategy carries from round to round, with numbers as tensors of no dimensions.

        A checkpoint saves and restores it, and a new run sets it to `{}`.
        """
        return {}

    def recall(self, key: str, like: torch.Tensor, start: float = 0.0) -> torch.Tensor:
        """A tensor in `memory`, to be changed in place. At first it is filled with `start`."""
        if key not in self.memory:
            self.memory[key] = torch.full_like(like, start, dtype=torch.promote_types(like.dtype, torch.float32))
        if self.memory[key].shape != like.shape:
            raise TrainingError(f"this {type(self).__name__} was used with another model; make a new one")
        self.memory[key] = self.memory[key].to(like.device)
        return self.memory[key]

    def terms(self, parameters: StateDict) -> LocalTerms:
        return LocalTerms()

    def combine(self, updates: list[Update], layout: StateKeys) -> Update:
        """One update from the sites', which come in the order of their names. Here, their mean, weighted by rows."""
        mean = WeightedMean(updates[0])
        for update in updates:
            mean.add(update, update.count)
        return mean.result()

    def step(self, parameters: StateDict, mean: Update, participation: float) -> StateDict:
        """The next parameters. It may overwrite `mean`, but not `parameters`.

        `participation` is the share of all sites that counted in this round.
        """
        return {name: mean.changes[name].add_(old) for name, old in parameters.items()}

    @property
    def needs_only_sum(self) -> bool:
        return type(self).combine is Strategy.combine

    def check_secure(self) -> None:
        """Raises if this strategy needs more than the sum that secure aggregation gives."""
        if not self.needs_only_sum:
            raise TrainingError(
                f"{type(self).__name__} looks at each site's update, which secure aggregation hides; "
                "use a strategy that averages, such as FedAvg"
            )
