"""What DP-SGD costs, by Opacus's Rényi accountant, and how costs add up against a budget."""

import importlib
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from types import ModuleType

from syftnode.protocol.errors import BudgetError, TrainingError
from syftnode.training.checks import check_number, check_whole

MIN_NOISE, MAX_NOISE = 0.1, 1e4
"""Noise multipliers. Below the first, one step costs an epsilon in the tens."""
MIN_EPSILON, MAX_EPSILON = 1e-6, 1e6
_ORDERS = [1 + tenths / 10 for tenths in range(1, 100)] + [*range(11, 64), 80, 96, 128, 192, 256, 384, 512, 1024]
"""Every order gives a valid bound, and the best is taken. The high ones serve small epsilons."""


def dp_library(name: str) -> ModuleType:
    """Imported on first use: the libraries are an extra, and Opacus takes seconds to load."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise TrainingError(f"differential privacy needs {error.name}; install syftnode with its [dp] extra") from None


def spent_epsilon(noise_multiplier: float, sample_rate: float, steps: int, delta: float) -> float:
    """An upper bound on epsilon after so many Gaussian steps on Poisson samples."""
    check_number("noise_multiplier", noise_multiplier, MIN_NOISE, MAX_NOISE)
    check_number("the sampling rate", sample_rate, 1e-15, 1)
    check_whole("the number of steps", steps, 1)
    check_number("delta", delta, 1e-30, 0.1)
    rdp = dp_library("opacus.accountants.analysis.rdp")
    with warnings.catch_warnings(action="ignore"):  # that the best order is the first or the last
        curve = rdp.compute_rdp(q=sample_rate, noise_multiplier=noise_multiplier, steps=steps, orders=_ORDERS)
        epsilon = float(rdp.get_privacy_spent(orders=_ORDERS, rdp=curve, delta=delta)[0])
    return math.inf if math.isnan(epsilon) else max(epsilon, 0.0)


def noise_for(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    """A noise multiplier that stays within epsilon, and is within 0.2% of the least that does."""
    check_number("epsilon", epsilon, MIN_EPSILON, MAX_EPSILON)
    low, high = MIN_NOISE, MAX_NOISE
    while high > low * 1.002:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if spent_epsilon(middle, sample_rate, steps, delta) <= epsilon else (middle, high)
    if spent_epsilon(high, sample_rate, steps, delta) > epsilon:
        raise TrainingError(f"no noise keeps {steps} steps within epsilon {epsilon:g}; allow more, or train less")
    return high


@dataclass(frozen=True)
class Cost:
    """What a release spends, what a dataset may spend in all, or what it has left."""

    epsilon: float
    delta: float = 0.0

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, 0, MAX_EPSILON)
        check_number("delta", self.delta, 0, 0.1)


def remaining(budget: Cost, charges: Iterable[Cost]) -> Cost:
    """Epsilons add, and so do deltas, which holds even when each release is chosen in the light of the last."""
    return Cost(*(max(float(left), 0.0) for left in _balance(budget, charges)))


def check_affordable(budget: Cost, charges: Iterable[Cost], cost: Cost) -> None:
    """Raises unless `cost` fits after `charges`. Call it in the transaction that records the new charge."""
    charges = list(charges)
    if min(_balance(budget, [*charges, cost])) < 0:
        left = remaining(budget, charges)
        raise BudgetError(
            f"this needs epsilon {cost.epsilon:g} and delta {cost.delta:g}, but the dataset has {left.epsilon:g} and "
            f"{left.delta:g} left; ask for less, or ask the owner for more budget or for approval"
        )


def _balance(budget: Cost, charges: Iterable[Cost]) -> tuple[Fraction, Fraction]:
    # Exactly, and in the decimals that people wrote, so that three charges of 0.1 fit in 0.3.
    epsilon, delta = Fraction(str(budget.epsilon)), Fraction(str(budget.delta))
    for charge in charges:
        epsilon, delta = epsilon - Fraction(str(charge.epsilon)), delta - Fraction(str(charge.delta))
    return epsilon, delta
