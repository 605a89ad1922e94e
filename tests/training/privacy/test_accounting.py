import math

import pytest

from syftnode.protocol.errors import BudgetError, TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.privacy.accounting import Cost, check_affordable, noise_for, remaining, spent_epsilon
from syftnode.training.privacy.sgd import Mechanism


def test_one_full_step_is_bounded_closely_by_the_exact_gaussian_mechanism():
    def exact_delta(epsilon, sigma=2):  # Balle and Wang 2018, theorem 8
        def tail(x):
            return math.erfc(x / math.sqrt(2)) / 2

        return tail(epsilon * sigma - 0.5 / sigma) - math.exp(epsilon) * tail(epsilon * sigma + 0.5 / sigma)

    epsilon = spent_epsilon(2, 1, 1, 1e-5)
    assert exact_delta(epsilon) <= 1e-5 < exact_delta(0.85 * epsilon)


def test_the_published_fashion_mnist_settings_stay_within_three():
    assert 2.4 < Mechanism(LocalSettings(batch_size=2048), 60_000, 0.1, 2.15).epsilon(1e-5, rounds=40) < 3


def test_calibration_spends_nearly_all_of_epsilon_over_all_rounds():
    mechanism = Mechanism.calibrated(LocalSettings(epochs=2), 1000, 1.0, epsilon=1, delta=1e-5, rounds=5)
    assert 0.99 < spent_epsilon(mechanism.noise_multiplier, 0.064, 160, 1e-5) <= 1


def test_an_epsilon_out_of_reach_is_refused():
    with pytest.raises(TrainingError, match="no noise"):
        noise_for(1e-6, 1e-9, 1, 1000)


@pytest.mark.parametrize(("clip", "noise"), [(0, 1), (math.inf, 1), (math.nan, 1), (1, 0), (1, math.nan), (1, -1)])
def test_a_mechanism_that_protects_nothing_is_refused(clip, noise):
    with pytest.raises(TrainingError):
        Mechanism(LocalSettings(), 10, clip, noise)


def test_charges_add_up_exactly():
    check_affordable(Cost(0.3), [Cost(0.1)] * 2, Cost(0.1))
    assert remaining(Cost(1, 1e-5), [Cost(0.4, 4e-6)] * 2) == Cost(0.2, 2e-6)
    for charges, cost in [([Cost(0.4)] * 2, Cost(0.4)), ([Cost(1)], Cost(1e-20)), ([], Cost(0.1, 2e-5))]:
        with pytest.raises(BudgetError):
            check_affordable(Cost(1, 1e-5), charges, cost)


@pytest.mark.parametrize("epsilon", [-1, math.nan, math.inf, "1", True])
def test_a_charge_cannot_be_a_refund(epsilon):
    with pytest.raises(TrainingError):
        Cost(epsilon)
