"""DP-SGD (Abadi et al. 2016): a site's training in one round, of which only noised gradients reach the result."""

from dataclasses import dataclass, replace

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.privacy.accounting import MAX_NOISE, MIN_NOISE, noise_for, renyi_costs, spent_epsilon
from syftnode.privacy.noise import gaussian, poisson_sample
from syftnode.privacy.people import RowsByPerson
from syftnode.protocol.checks import check_number, check_whole
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import Descent, LocalResult, LocalSettings
from syftnode.training.dp.clipping import RowGradients
from syftnode.training.updates import Forward, LocalTerms, Loss, StateDict, StateKeys


@dataclass(frozen=True)
class Mechanism:
    """All that decides a round's privacy. Every field is taken to be public."""

    settings: LocalSettings
    rows: int
    """The number of rows, or else of people, as the scientist already knows it. It sets the sampling rate, the
    number of steps and the update's count; the guarantee holds whether or not it is the true size."""
    clip: float
    noise_multiplier: float

    def __post_init__(self) -> None:
        check_whole("rows", self.rows, 1, 2**40)
        check_number("clip", self.clip, 1e-6, 1e6)  # well inside what float32 can square
        check_number("noise_multiplier", self.noise_multiplier, MIN_NOISE, MAX_NOISE)
        if self.settings.optimizer.lower() == "lbfgs":
            raise TrainingError("L-BFGS needs the loss, which private training does not release; use SGD or Adam")

    @classmethod
    def calibrated(
        cls, settings: LocalSettings, rows: int, clip: float, *, epsilon: float, delta: float, rounds: int
    ) -> "Mechanism":
        """The mechanism with the least noise at which all the rounds together stay within epsilon and delta."""
        check_whole("rounds", rounds, 1)
        draft = cls(settings, rows, clip, MAX_NOISE)
        return replace(draft, noise_multiplier=noise_for(epsilon, delta, draft.sample_rate, rounds * draft.steps))

    @property
    def batch_size(self) -> int:
        """The expected number of rows in a Poisson sample."""
        return min(self.settings.batch_size, self.rows)

    @property
    def sample_rate(self) -> float:
        return self.batch_size / self.rows

    @property
    def steps_per_epoch(self) -> int:
        return round(self.rows / self.batch_size)

    @property
    def steps(self) -> int:
        """Optimizer steps in one round."""
        steps = self.settings.epochs * self.steps_per_epoch
        return min(steps, self.settings.max_batches or steps)

    def epsilon(self, delta: float, rounds: int) -> float:
        return spent_epsilon(self.noise_multiplier, self.sample_rate, rounds * self.steps, delta)

    def round_costs(self) -> dict[float, float]:
        return renyi_costs(self.noise_multiplier, self.sample_rate, self.steps)


def train_privately(
    forward: Forward,
    loss: Loss,
    state: StateDict,
    layout: StateKeys,
    source: RowSource,
    mechanism: Mechanism,
    *,
    terms: LocalTerms | None = None,
    site_control: StateDict | None = None,
    round_index: int = 0,
) -> LocalResult:
    """As `loop.train`, but the result and any error may be released at the price of one round of the mechanism.

    The buffers' changes are zero, there is no loss, and no seed can make it repeat. `forward` and `loss` are not
    trusted, but must keep nothing between calls: all that they write to must be in `state`, which is copied for each.
    """
    people = None if source.people is None else RowsByPerson(source.people)
    descent = Descent(state, layout, mechanism.settings, terms or LocalTerms(), site_control)
    gradients = RowGradients(forward, loss, descent.state, layout.parameters, source, mechanism.batch_size)

    def sample() -> torch.Tensor:
        """Where people have several rows, it is they who are sampled, and each gives one row."""
        if people is None:
            return poisson_sample(len(source), mechanism.sample_rate)
        return torch.from_numpy(people.one_row_of(poisson_sample(len(people), mechanism.sample_rate).numpy()))

    def backward() -> None:
        sums = gradients.clipped_sum(sample(), mechanism.clip)
        for name, parameter in descent.parameters.items():
            total = sums[name]
            total.add_(gaussian(len(total)).to(total.device), alpha=mechanism.noise_multiplier * mechanism.clip)
            parameter.grad = (total / mechanism.batch_size).view(parameter.shape).to(parameter.dtype)

    for _ in descent.epochs(round_index):
        for _ in range(min(mechanism.steps_per_epoch, mechanism.steps - descent.steps)):
            descent.step(backward)
    return descent.result(mechanism.rows, None)
