import math
from statistics import fmean

import numpy as np
import pytest
import torch

from syftnode.privacy.queries import Count, Histogram, Mean
from syftnode.protocol.errors import TrainingError

ODD = torch.tensor([1, 2, 4, 10, math.nan, math.inf, -math.inf, 1e30])


def test_with_hardly_any_noise_the_answers_are_the_true_ones():
    assert Count(1e6).run(ODD) == 8
    assert Mean(1e6, (0, 10)).run(ODD) == pytest.approx((1 + 2 + 4 + 10 + 10 + 0 + 10) / 7, abs=1e-3)
    assert Histogram(1e6, [0, 2, 10]).run(ODD) == [1, 3]
    assert Histogram.even(1e6, 2, (0, 10)).run(ODD) == [3, 1]


def test_the_noise_has_the_scale_that_epsilon_demands():
    column = torch.zeros(10_000)
    laplace = 1 / math.sinh(0.1)  # the mean size of discrete Laplace noise at a scale of 10
    assert fmean(abs(Count(0.1).run(column) - 10_000) for _ in range(500)) == pytest.approx(laplace, rel=0.25)
    assert fmean(abs(Mean(0.1, (-1, 1)).run(column)) for _ in range(500)) == pytest.approx(20 / 10_000, rel=0.25)
    counts = Histogram.even(0.1, 1000, (0, 1000)).run(torch.arange(1000).repeat(200))
    assert fmean(abs(count - 200) for count in counts) == pytest.approx(laplace, rel=0.2)


def test_a_means_divisor_is_noised_too():
    # At the upper bound, the noise in the sum and in the count is each of scale 2 / epsilon, and half is cut off.
    errors = [1 - Mean(0.1, (-1, 1)).run(torch.ones(10_000)) for _ in range(2000)]
    assert fmean(errors) == pytest.approx(0.75 * 20 / 10_000, rel=0.2)


@pytest.mark.parametrize("column", [torch.zeros(0), torch.full((3,), math.nan), ODD, torch.tensor([2**63 - 1])])
@pytest.mark.parametrize("epsilon", [1e-6, 1])
def test_no_column_makes_a_query_fail(column, epsilon):
    assert Count(epsilon).run(column) >= 0
    assert -1e299 <= Mean(epsilon, (-1e299, 1e299)).run(column) <= 1e299
    assert len(Histogram(epsilon, [0, 1, 2]).run(column)) == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: Count(0),
        lambda: Count(1, max_rows=0),
        lambda: Count(math.inf),
        lambda: Count(math.nan),
        lambda: Mean(1, (1, 1)),
        lambda: Mean(1, (0, math.inf)),
        lambda: Mean(1, None),
        lambda: Histogram(1, 10),
        lambda: Histogram(1, [0, 2, 1]),
        lambda: Histogram.even(1, 10**9, (0, 1)),
    ],
)
def test_bad_arguments_are_refused_before_any_row_is_read(make):
    with pytest.raises(TrainingError):
        make()


def test_a_query_takes_a_bounded_number_of_each_persons_rows():
    people, values = np.array([*range(10), *[77] * 50]), torch.tensor([1.0] * 10 + [math.nan] * 10 + [9.0] * 40)
    assert [Count(1e6, max_rows=rows).run(values, people) for rows in (1, 3, 100)] == [11, 13, 60]
    assert Histogram(1e6, [0, 5, 10], max_rows=3).run(values, people) == [10, 3]
    assert Mean(1e6, (0, 10)).run(values, people) == pytest.approx(19 / 11, abs=1e-3)


@pytest.mark.parametrize(
    ("error", "scale"),
    [
        (lambda *given: Count(0.5, max_rows=5).run(*given) - 5000, 10),
        (lambda *given: Histogram(0.5, [-1, 1], max_rows=5).run(*given)[0] - 5000, 10),
        (lambda *given: 5000 * Mean(0.5, (-1, 1), max_rows=5).run(*given), 20),
    ],
)
def test_the_noise_grows_with_that_bound(error, scale):
    given = torch.zeros(5000), np.arange(5000) // 5
    assert fmean(abs(error(*given)) for _ in range(300)) == pytest.approx(scale, rel=0.3)
