"""DP-SGD where people have several rows, where only a cohort counts, and where rows are augmented."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from syftnode.datasets.row_source import RowSource
from syftnode.privacy.accounting import MIN_NOISE
from syftnode.privacy.people import RowsByPerson, default_max_rows
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import LocalSettings
from syftnode.training.dp import clipping, sgd
from syftnode.training.updates import StateKeys


@pytest.fixture(autouse=True)
def no_noise(monkeypatch):
    monkeypatch.setattr(sgd, "gaussian", lambda length: torch.zeros(length, dtype=torch.float64))


def product(state, x):
    return state["w"] * x


def checked(state, x):
    """It raises on some rows, and is not vectorized."""
    torch._assert_async((x != 13).all() & ~x.isnan().any())
    return product(state, x)


def step(data, clip=1.0, max_rows=1, forward=product, width=None, **fields):
    """The clipped sum of one step that samples everybody. A row's gradient is the row."""
    source = replace(RowSource.of(data, data), **fields)
    size = len(data) if source.people is None else len(set(source.people))
    settings = LocalSettings(optimizer_args={"lr": size}, batch_size=size)
    state, mechanism = (
        {"w": torch.zeros(width or data.shape[1])},
        sgd.Mechanism(settings, size, clip, MIN_NOISE, max_rows),
    )
    given = forward, lambda out, _: out.sum(), state, StateKeys(("w",)), source, mechanism
    return -sgd.train_privately(*given).update.changes["w"]


def clipped_means(data, people, clip):
    means = [data[people == each].mean(0) for each in set(people)]
    return sum(mean * min(1, clip / mean.norm()) for mean in means)


@pytest.mark.parametrize(("forward", "chunk"), [(product, 256), (product, 11), (product, 2), (checked, 256)])
def test_a_person_is_the_mean_of_their_rows_clipped_once(forward, chunk, monkeypatch):
    monkeypatch.setattr(clipping, "CHUNK_ROWS", chunk)
    people = np.random.default_rng(0).permutation(np.repeat([7, 3, 90, 4, 11], [1, 2, 3, 4, 5]))
    data = torch.randn(15, 3)
    found = step(data, 0.8, 5, forward, people=people)
    torch.testing.assert_close(found, clipped_means(data, people, 0.8), atol=2e-3, rtol=0)


@pytest.mark.parametrize("extreme", [1e3, 1e18, 3e38, torch.inf, torch.nan, 13])
@pytest.mark.parametrize(("forward", "max_rows"), [(product, 1), (product, 8), (product, 256), (checked, 8)])
def test_a_person_with_many_extreme_rows_moves_a_step_by_at_most_the_clipping_norm(extreme, forward, max_rows):
    data, people = torch.randn(505, 3), np.array([*range(5), *[5] * 500])
    data[5:] = 1e4
    data[5::2] = extreme
    without = step(data[:5], 0.5, max_rows, forward, people=people[:5])
    moved = (step(data, 0.5, max_rows, forward, people=people) - without).norm()
    assert moved <= 0.5 + 1e-5
    assert moved > 0.49 or max_rows < 256 or extreme > 1e3


def test_a_row_that_raises_spares_its_persons_others_and_its_chunk():
    def forward(state, x):
        if raising and not attempts.pop():
            raise RuntimeError
        return product(state, x)

    raising, data = False, torch.tensor([[1.0], [2.0], [4.0], [8.0]])
    given = forward, lambda out, _: out.sum(), {"w": torch.zeros(1)}, ["w"], RowSource.of(data, data), 2, 2
    gradients = clipping.RowGradients(*given)
    raising, attempts = True, [True, True, False, False, False]  # the chunk, its first half, and that half's first row
    assert gradients.clipped_sum(torch.arange(4).view(2, 2), 100)["w"].item() == 2 / 2 + (4 + 8) / 2


def test_rows_are_drawn_evenly_without_repeats_and_only_from_those_that_count():
    people = np.array([5, 1, 5, 5, 5, 9, 5, 5, 1, 1])
    by_person = RowsByPerson(people, np.array([1, 0, 1, 0, 1, 0, 1, 1, 1, 1], bool))
    rows, counted = by_person.draw(np.arange(3).repeat(4000), 3)
    assert (people[rows] == np.repeat([1, 5, 9], 4000)[:, None]).all()
    assert counted.sum(1).tolist() == [2] * 4000 + [3] * 4000 + [0] * 4000
    assert np.bincount(rows[counted])[[1, 3, 5, 8, 9]].tolist() == [0, 0, 0, 4000, 4000]
    subsets, times = np.unique(np.sort(rows[4000:8000]), axis=0, return_counts=True)
    assert len(subsets) == 10
    assert abs(times - 400).max() < 120


def test_the_default_follows_the_mean_number_of_rows():
    assert [default_max_rows(*each) for each in ((90, None), (101, 100), (290, 100), (10**6, 10))] == [1, 1, 3, 8]


@pytest.mark.parametrize("forward", [product, checked])
def test_the_work_depends_on_neither_a_persons_rows_nor_the_cohort(forward):
    def work(rows_each, counted):
        people, calls = np.repeat(np.arange(3), rows_each), []
        counted, data = np.resize(counted, len(people)), torch.ones(len(people), 2)
        data[~counted] = torch.nan
        step(
            data,
            max_rows=4,
            forward=lambda *given: calls.append("model") or forward(*given),
            people=people,
            counted=counted,
            augment=lambda *row: calls.append("augment") or row,
            targets=lambda rows: calls.append(len(rows)) or data[rows],
        )
        return calls

    assert work([1, 1, 1], True) == work([1, 3, 60], True) == work([1, 3, 60], False) == work([2, 2, 9], [True, False])


@pytest.mark.parametrize("forward", [product, checked])
@pytest.mark.parametrize("people", [None, np.array([0, 0, 0, 1, 1, 2, 3, 3])])
def test_only_counted_rows_add(forward, people):
    data, counted = torch.randn(8, 3), np.array([0, 1, 1, 0, 0, 1, 0, 1], bool)
    data[0], data[3], data[4] = torch.nan, torch.inf, 1e6
    expected = clipped_means(data[counted], (np.arange(8) if people is None else people)[counted], 1)
    found = step(data, 1, 2, forward, people=people, counted=counted)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


def test_each_row_has_its_own_draws_which_no_seed_repeats():
    def one_of_many(x, y):
        return (torch.arange(2000) == torch.randint(2000, (len(x), 1))).float(), y

    def places():
        torch.manual_seed(0)
        return set(step(torch.zeros(30, 1), 2, width=2000, augment=one_of_many).nonzero().flatten().tolist())

    first, second = places(), places()
    assert len(first) > 24
    assert len(first & second) < 8


@pytest.mark.parametrize(
    "augment",
    [
        lambda x, y: (checked({"w": 1}, x), y),
        lambda x, y: (x.repeat(1, 1 + int(x.max() == 13)), y),
        lambda x, y: (x.repeat(1 + int(x.max() == 13), 1), y),
        lambda x, y: (x.double() if x.max() == 13 else x, y),
        lambda x, y: (torch.arange(5)[None].gather(1, x.long()).float() + (x == 13), y),
        lambda x, y: (torch.empty_like(x).fill_(1) if x.max() == 13 else x, y),
    ],
)
def test_a_row_whose_augmentation_goes_wrong_counts_as_zero(augment):
    assert step(torch.tensor([[1.0], [13.0], [2.0], [4.0]]), 100, augment=augment).item() == pytest.approx(7)


def test_an_augmentation_cannot_mix_rows():
    data = torch.tensor([[1.0], [2.0], [4.0]])
    assert step(data, 100, augment=lambda x, y: (x.sum(0).expand_as(x), y)).item() == pytest.approx(7)


@pytest.mark.parametrize(
    ("augment", "words"),
    [
        (lambda x, y: (torch.empty_like(x), y), "held another row"),
        (lambda x, y: (x.repeat(1, int(torch.randint(1, 99, ()))), y), "one size"),
        (lambda x, y: (x.repeat(2, 1), y), "one row"),
    ],
)
def test_an_augmentation_that_cannot_work_is_refused_before_any_row(augment, words):
    with pytest.raises(TrainingError, match=words):
        step(torch.ones(3, 1), augment=augment)
