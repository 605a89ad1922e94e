"""What a scientist asks of differential privacy, and the noise and the cost that follow at one site."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from syftnode.privacy.accounting import (
    MAX_EPSILON,
    MAX_NOISE,
    MIN_EPSILON,
    MIN_NOISE,
    Cost,
    noise_for,
    renyi_costs,
    spent_epsilon,
)
from syftnode.privacy.people import default_max_rows
from syftnode.protocol.checks import check_number, check_whole
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.dp.sgd import MAX_ROWS, Mechanism

# Alone, a run's metrics would cost this share of its epsilon. Beside them, training needs about a seventh more noise.
_METRICS_SHARE = 0.5


class Noise(NamedTuple):
    training: float
    """The noise multiplier of DP-SGD."""
    metrics: float
    """That of each evaluation."""
    people: int
    max_rows: int


class Price(NamedTuple):
    noise: Noise
    cost: Cost
    """Of all the rounds."""
    renyi: dict[float, float]
    """Of one round, with its share of the evaluations."""


@dataclass(frozen=True)
class DP:
    """Differential privacy for each person at each site, over the whole run.

    Where the owner has not named the people, each row counts as one. A person's gradient is the mean over at most
    `max_rows` of their rows, and is clipped to the norm `clip`. A site finds the least noise that keeps the run within
    `epsilon` and `delta`. Given a `noise_multiplier`, it uses that, and refuses a run that would go past `epsilon`.
    """

    epsilon: float
    delta: float = 1e-5
    clip: float = 1.0
    noise_multiplier: float | None = None
    max_rows: int | None = None

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, MIN_EPSILON, MAX_EPSILON)
        check_number("delta", self.delta, 1e-30, 0.1)
        check_number("clip", self.clip, 1e-6, 1e6)
        if self.noise_multiplier is not None:
            check_number("noise_multiplier", self.noise_multiplier, MIN_NOISE, MAX_NOISE)
        if self.max_rows is not None:
            check_whole("max_rows", self.max_rows, 1, MAX_ROWS)

    def to_value(self) -> dict[str, Any]:
        return {name: each for name, each in asdict(self).items() if name != "max_rows" or each}

    def mechanism(self, settings: LocalSettings, noise: Noise) -> Mechanism:
        return Mechanism(settings, noise.people, self.clip, noise.training, noise.max_rows)

    def metrics_noise(self, evaluations: int) -> float:
        """Of each of the evaluations within a run of training."""
        return noise_for(max(self.epsilon * _METRICS_SHARE, MIN_EPSILON), self.delta, 1, evaluations)

    def for_evaluation(self) -> Price:
        noise = noise_for(self.epsilon, self.delta, 1, 1)
        return Price(Noise(0, noise, 0, 0), Cost(self.epsilon, self.delta), renyi_costs(noise, 1, 1))

    def for_training(self, settings: LocalSettings, people: int, rows: int, rounds: int, evaluations: int) -> Price:
        metrics = self.metrics_noise(evaluations) if evaluations else 0
        rho = evaluations and evaluations / (2 * metrics**2)
        noise = Noise(MAX_NOISE, metrics, people, self.max_rows or default_max_rows(rows, people))
        draft, cost = self.mechanism(settings, noise), Cost(self.epsilon, self.delta)
        rate, steps = draft.sample_rate, draft.steps
        multiplier = self.noise_multiplier or noise_for(self.epsilon, self.delta, rate, rounds * steps, rho)
        if self.noise_multiplier:
            if (spent := spent_epsilon(multiplier, rate, rounds * steps, self.delta, rho)) > self.epsilon:
                raise TrainingError(
                    f"with that noise the run would spend epsilon {spent:.3g}, which is more than {self.epsilon:g}; "
                    "add noise, train less, or leave noise_multiplier out"
                )
            cost = replace(cost, epsilon=spent)
        return Price(noise._replace(training=multiplier), cost, renyi_costs(multiplier, rate, steps, rho / rounds))
