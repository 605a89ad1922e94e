import math
import random

import pytest

from syftnode.privacy.accounting import ORDERS, Cost
from syftnode.privacy.privacy_filter import Charge, choose_shares, epsilon_left
from syftnode.training.descent import LocalSettings
from syftnode.training.privacy import DP
from tests.privacy.gaussian import exact_delta

BUDGET = Cost(3, 1e-4)


def job(epsilon, rows=1000, batch_size=64, rounds=2, delta=1e-5):
    price = DP(epsilon, delta).for_training(LocalSettings(batch_size=batch_size), rows, rows, rounds, 0)
    return Charge(epsilon, delta, rounds, rounds, price.renyi)


def gaussian(sigma):
    return Charge(1e6, 0.1, 1, 1, {order: order / (2 * sigma**2) for order in ORDERS})


def test_queries_add_up_exactly():
    assert epsilon_left(Cost(0.3), [Charge(0.1)] * 3) == 0
    assert epsilon_left(Cost(1, 1e-5), [Charge(0.4)] * 2) == 0.2
    for charges in ([Charge(0.4)] * 3, [Charge(1), Charge(1e-20)], [Charge(0.001)] * 1001):
        assert epsilon_left(Cost(1, 1e-4), charges) < 0


@pytest.mark.parametrize(("rows", "batch_size", "rounds"), [(40, 64, 1), (2000, 100, 2), (60_000, 64, 3)])
def test_eight_jobs_of_epsilon_1_fit_a_budget_of_3(rows, batch_size, rounds):
    assert epsilon_left(BUDGET, [job(1, rows, batch_size, rounds)] * 8) >= 0


def test_what_is_admitted_is_within_the_budget_by_the_exact_formula_and_not_far_below():
    """Gaussian steps compose to one Gaussian, whose privacy is known exactly."""
    draw = random.Random(0)
    for _ in range(30):
        budget, charges, precision = Cost(draw.uniform(0.5, 10), 10 ** draw.uniform(-8, -3)), [], 0.0
        while epsilon_left(budget, [*charges, gaussian(sigma := draw.uniform(20, 60) / budget.epsilon)]) >= 0:
            charges, precision = [*charges, gaussian(sigma)], precision + sigma**-2
        assert exact_delta(budget.epsilon, precision**-0.5) <= budget.delta
        assert exact_delta(0.65 * budget.epsilon, precision**-0.5) > budget.delta
        assert sum(choose_shares(budget, charges).values()) == 1


def test_the_filters_do_not_depend_on_what_follows_the_first_job():
    first = [Charge(0.5), job(1)]
    for later in ([], [Charge(1)], [gaussian(0.5), gaussian(9)]):
        assert choose_shares(BUDGET, [*first, *later]) == choose_shares(BUDGET, first)
    assert choose_shares(BUDGET, [first[0], first[1]._replace(rounds_charged=1)]) == choose_shares(BUDGET, first)


def test_a_run_that_ends_early_pays_for_the_rounds_that_it_began():
    whole = job(2, rounds=100)
    left = [epsilon_left(BUDGET, [whole._replace(rounds_charged=rounds)]) for rounds in (1, 25, 100)]
    assert left[0] > 2.4 > left[1] > left[2] >= 1


@pytest.mark.parametrize("delta", [1e-4, 1e-5])
def test_a_query_and_a_job_may_take_a_whole_budget(delta):
    charges = [Charge(1), job(4, rows=60_000)]
    assert 0 <= epsilon_left(Cost(5, delta), charges) < 0.5
    assert epsilon_left(Cost(5, delta), [*charges, Charge(0.5)]) < 0


def test_a_job_that_was_charged_whole_comes_off_both_halves_of_the_budget():
    earlier, new = Charge(2, 9e-5), job(1)
    assert epsilon_left(BUDGET, [earlier]) == 1
    assert epsilon_left(BUDGET, [earlier, new]) == epsilon_left(Cost(1, 1e-5), [new]) >= 0
    assert epsilon_left(BUDGET, [Charge(0.1, 1e-5)] * 10 + [new]) == -math.inf


def test_a_job_whose_rounds_have_no_price_is_added_up():
    unpriced = Charge(1, 1e-5, 2, 1)
    assert epsilon_left(BUDGET, [unpriced] * 3) == 0 > epsilon_left(BUDGET, [unpriced] * 3 + [job(0.1)])


@pytest.mark.parametrize(("epsilon", "budget"), [(1, 3), (3, 4)])
def test_the_jobs_that_are_admitted_are_within_the_budget_by_another_accountant(epsilon, budget):
    from opacus.accountants import PRVAccountant

    price = (dp := DP(epsilon)).for_training(settings := LocalSettings(batch_size=100), 2000, 2000, 2, 0)
    mechanism = dp.mechanism(settings, price.noise)
    charge, accountant = Charge(epsilon, 1e-5, 2, 2, price.renyi), PRVAccountant()
    admitted = max(count for count in range(40) if epsilon_left(Cost(budget, 1e-4), [charge] * count) >= 0)
    accountant.history = [(mechanism.noise_multiplier, mechanism.sample_rate, admitted * 2 * mechanism.steps)]
    assert 0.6 * budget < accountant.get_epsilon(1e-4) <= budget
