"""The keywords of `fit`, `sweep` and `simulate`."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn

from syftnode.federated.history import Round
from syftnode.federated.strategies.base import Strategy
from syftnode.federated.strategies.buffered import FedBuff
from syftnode.protocol.checks import check_number, check_whole, look_up
from syftnode.protocol.errors import TrainingError
from syftnode.training.metrics.names import TABLES, TASKS, Scores, higher_is_better
from syftnode.training.privacy import DP
from syftnode.training.spec import CHECKS, MAX_ROUNDS

Callback = Callable[[Round, nn.Module], Mapping[str, float] | bool | None]


class Asked(NamedTuple):
    """What a model is to be scored by."""

    metrics: tuple[str, ...] = ()
    scores: Scores | None = None
    bounds: Sequence[float] | None = None

    @classmethod
    def of(cls, metrics: str | Sequence[str], scores: Scores | None, bounds: Sequence[float] | None) -> "Asked":
        names = [str(each).lower() for each in ([metrics] if isinstance(metrics, str) else metrics or ())]
        for name in names:
            look_up("metric", {"loss": (), **TASKS}, name)
        return cls(tuple(dict.fromkeys(name for name in names if name != "loss")), scores, bounds)


def check_dp(dp: Any) -> None:
    if not isinstance(dp, DP | None):
        raise TrainingError("dp must be an object such as sy.DP(epsilon=3)")


@dataclass(frozen=True)
class Options:
    rounds: int = 10
    strategy: Strategy | None = None
    """FedAvg by default."""
    secure: bool = False
    dp: DP | None = None
    sample: int | float | None = None
    """How many sites, or what share of them, each round chooses. By default all."""
    min_nodes: int | None = None
    """The fewest chosen sites that must count in a round. By default all must."""
    round_timeout: float | None = None
    """The seconds that a site has for its training, and again for each later step of the round."""
    approval_timeout: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    """A file, or a folder for one, that is written after each round. If it exists, the run goes on from it."""
    seed: int | None = None
    callbacks: Sequence[Callback] = ()
    """Each is called with the round and the model. It may return metrics for the history, or False to stop."""
    progress: bool = True
    reason: str = "Federated training"
    """For the owners of private data to read."""
    columns: Sequence[str] | None = None
    classes: Sequence[str] | Sequence[int] | None = None
    validate: Any = None
    """The rows to score after each round."""
    test: Any = None
    """The rows to score once, with the weights that are kept."""
    metrics: str | Sequence[str] = ()
    monitor: str | None = None
    """The figure by which a round is best. By default the first metric that is one number, or else the loss."""
    patience: int | None = None
    """Stop after so many rounds that are no better than the best."""
    keep: str = "last"
    scores: Scores | None = None
    bounds: Sequence[float] | None = None
    personal: Mapping[str, Any] | None = None
    """An earlier run's `personal`, to go on from. By default the model's own, and with {} none."""

    def __post_init__(self) -> None:
        check_whole("rounds", self.rounds, 1, MAX_ROUNDS)
        for name in ("round_timeout", "approval_timeout"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0)
        if self.seed is not None:
            check_whole("seed", self.seed, -(2**63), 2**64)
        if not isinstance(self.strategy, Strategy | None):
            raise TrainingError("strategy must be an object such as sy.FedAvg()")
        check_dp(self.dp)
        self._check_validation()

    def _check_validation(self) -> None:
        if self.keep not in ("last", "best"):
            raise TrainingError('keep is "last" or "best"')
        if self.patience is not None:
            check_whole("patience", self.patience, 1)
        if self.validate is None and (self.patience or self.monitor or self.keep == "best"):
            raise TrainingError("the best round is found on held-out rows; pass them as validate=, as from split()")
        if self.asked.metrics and not self.checks:
            raise TrainingError("metrics are of held-out rows; pass them as validate= or test=, as from split()")
        if self.checks and isinstance(self.strategy, FedBuff):
            raise TrainingError("under FedBuff the sites never pause, so they cannot validate; call evaluate() after")
        higher_is_better(self.monitored)
        if self.dp and self.monitored == "loss":
            raise TrainingError("under differential privacy there is no loss to monitor; name a metric")

    @property
    def checks(self) -> dict[str, Any]:
        return {name: rows for name, rows in zip(CHECKS, (self.validate, self.test), strict=True) if rows is not None}

    @property
    def asked(self) -> Asked:
        given = Asked.of(self.metrics, self.scores, self.bounds)
        monitored = [str(self.monitor).lower().removeprefix("val_")] if self.monitor else []
        return Asked.of([*given.metrics, *monitored], self.scores, self.bounds)

    @property
    def monitored(self) -> str:
        numbers = (name for name in self.asked.metrics if name not in TABLES)
        return str(self.monitor or next(numbers, "accuracy" if self.dp else "loss")).lower().removeprefix("val_")

    def chosen(self, sites: int) -> int:
        """How many sites a round chooses."""
        sample = self.sample
        if isinstance(sample, float):
            check_number("sample, as a share,", sample, 1e-9, 1)
            sample = math.ceil(round(sample * sites, 6))
        check_whole("sample", sites if sample is None else sample, 1, sites)
        if self.min_nodes is not None:
            check_whole("min_nodes", self.min_nodes, 1, sample or sites)
        return sample or sites
