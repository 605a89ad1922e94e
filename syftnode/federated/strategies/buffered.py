"""Asynchronous averaging, in which no site waits for another."""

from dataclasses import dataclass

from syftnode.federated.strategies.base import Strategy
from syftnode.protocol.checks import check_number, check_whole
from syftnode.protocol.errors import TrainingError, UpdateError
from syftnode.training.updates import LocalTerms, StateDict, StateKeys, Update, changes_between


@dataclass
class FedBuff(Strategy):
    """Nguyen et al. 2022: the model moves by the mean of every `buffer_size` updates, whichever model they began from.

    The run gives a site the newest model whenever it is free, passes its update through `discount`, and finishes an
    aggregation once that holds `buffer_size` updates. A fast site may be in one twice, so each needs its own name.
    """

    buffer_size: int = 10
    lr: float = 1.0
    staleness_exponent: float = 0.5
    max_staleness: int | None = None

    def __post_init__(self) -> None:
        check_whole("buffer_size", self.buffer_size, 1)
        check_number("lr", self.lr, 0)
        check_number("staleness_exponent", self.staleness_exponent, 0)
        if self.max_staleness is not None:
            check_whole("max_staleness", self.max_staleness, 0)

    def terms(self, parameters: StateDict) -> LocalTerms:
        return LocalTerms(equal_weights=True)

    def discount(
        self, update: Update, staleness: int, began: StateDict, current: StateDict, layout: StateKeys
    ) -> Update:
        """Adjust a validated update for the current model, which is `staleness` rounds newer than the site's.

        Parameters' changes shrink by `(1 + staleness) ** -staleness_exponent`. A floating-point buffer is a statistic
        and not a step, so it keeps the value that the site reached. Of `began`, only the buffers are read.
        """
        check_whole("staleness", staleness, 0)
        if self.max_staleness is not None and staleness > self.max_staleness:
            raise UpdateError(f"it is {staleness} rounds old, and max_staleness is {self.max_staleness}")
        scale = (1 + staleness) ** -self.staleness_exponent
        statistics = StateKeys((), tuple(name for name in layout.buffers if current[name].is_floating_point()))
        back = changes_between(current, began, statistics)
        changes = update.changes | {name: update.changes[name] * scale for name in layout.parameters}
        return Update(update.count, changes | {name: changes[name] + back[name].cpu() for name in back})

    def step(self, parameters: StateDict, mean: Update, participation: float) -> StateDict:
        return {name: old.add(mean.changes[name], alpha=self.lr) for name, old in parameters.items()}

    def check_secure(self) -> None:
        raise TrainingError("secure aggregation needs synchronous rounds, which FedBuff does not have; use FedAvg")
