import math

import pytest

from syftnode.privacy.accounting import ORDERS, Cost, noise_for, spent_epsilon
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.dp.sgd import Mechanism
from syftnode.training.privacy import DP
from tests.privacy.gaussian import exact_delta


def test_one_full_step_is_bounded_closely_by_the_exact_gaussian_mechanism():
    epsilon = spent_epsilon(2, 1, 1, 1e-5)
    assert exact_delta(epsilon, 2) <= 1e-5 < exact_delta(0.85 * epsilon, 2)


def test_the_published_fashion_mnist_settings_stay_within_three():
    price = DP(100, noise_multiplier=2.15).for_training(LocalSettings(batch_size=2048), 60_000, 60_000, 40, 0)
    assert 2.4 < price.cost.epsilon < 3


def test_calibration_spends_nearly_all_of_epsilon_over_all_rounds():
    price = DP(1).for_training(LocalSettings(epochs=2), 1000, 1000, 5, 0)
    assert 0.99 < spent_epsilon(price.noise.training, 0.064, 160, 1e-5) <= 1


def test_an_epsilon_out_of_reach_is_refused():
    with pytest.raises(TrainingError, match="no noise"):
        noise_for(1e-6, 1e-9, 1, 1000)


@pytest.mark.parametrize(("clip", "noise"), [(0, 1), (math.inf, 1), (math.nan, 1), (1, 0), (1, math.nan), (1, -1)])
def test_a_mechanism_that_protects_nothing_is_refused(clip, noise):
    with pytest.raises(TrainingError):
        Mechanism(LocalSettings(), 10, clip, noise)


def test_the_conversion_to_epsilon_is_opacuss():
    from opacus.accountants.analysis import rdp

    curve = rdp.compute_rdp(q=0.01, noise_multiplier=1.1, steps=900, orders=ORDERS)
    expected = rdp.get_privacy_spent(orders=ORDERS, rdp=curve, delta=1e-5)[0]
    assert spent_epsilon(1.1, 0.01, 900, 1e-5) == pytest.approx(expected, rel=1e-12)


def test_replacing_a_row_can_cost_more_than_twice_epsilon():
    """It moves the sum by up to twice the clipping norm, which is as if the noise were halved."""
    noise = noise_for(8, 1e-5, 1, 1)
    assert exact_delta(8, noise) <= 1e-5 < exact_delta(2 * 8, noise / 2)


@pytest.mark.parametrize("epsilon", [-1, math.nan, math.inf, "1", True])
def test_a_charge_cannot_be_a_refund(epsilon):
    with pytest.raises(TrainingError):
        Cost(epsilon)
