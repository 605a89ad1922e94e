import numpy as np
import pytest
import torch

from syftnode.protocol.errors import TrainingError
from syftnode.training.metrics import Measuring, NoisedTally, Pooling, tally
from tests.training.metrics.pooled import CLASSIFIER, pooled

ODD = [np.nan, np.inf, -np.inf, 1e308, -1e308, -100, 0.5, 0, 1, 2]
NUMBERS = ["mae", "mse", "rmse", "r2"]


def vector(measuring, output, targets, people=None, noise=0):
    noised = NoisedTally(measuring, noise)
    noised.add(torch.as_tensor(output), torch.as_tensor(targets), people)
    return noised.first()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("names", "output", "target", "form"),
    [
        (CLASSIFIER, (1, 2, 2), (2, 2), {"cutoff": 0.5}),
        (CLASSIFIER, (2, 2, 2), (2, 2), {"class_axis": 1}),
        (CLASSIFIER, (3, 2, 2), (2, 2), {"class_axis": 1, "ignored": [-100]}),
        (CLASSIFIER, (3, 2, 2), (2, 2), {"class_axis": 1, "scores": "probabilities"}),
        (CLASSIFIER, (3, 2, 2), (3, 2, 2), {"cutoff": 0}),
        (NUMBERS, (2,), (2,), {"bounds": (0, 1)}),
    ],
)
def test_a_person_adds_a_norm_of_at_most_one(names, output, target, form):
    random = np.random.default_rng(0)
    for asked in [names, *([name] for name in names)]:
        measuring = Measuring.of(asked, output, target, noised=True, **form)
        people = [(random.choice(ODD, (rows, *output)), random.choice(ODD, (rows, *target))) for rows in (1, 30)]
        people += [
            (np.full((5, *output), score), np.full((5, *target), label)) for score, label in ((1.0, 0), (0.0, 1))
        ]
        people.append((np.ones((5, *output)).cumsum(1) / output[0], np.full((5, *target), 1)))
        norms = [np.linalg.norm(vector(measuring, *person)) for person in people]
        assert all(norm <= 1 for norm in norms), asked
        assert max(norms) > 0.5, asked
        assert not vector(measuring, np.full((3, *output), np.nan), np.zeros((3, *target))).any()
        assert not vector(measuring, np.zeros((3, *output)), np.full((3, *target), np.nan)).any()


def test_a_batch_with_person_numbers_adds_what_each_person_would():
    random, measuring = np.random.default_rng(0), Measuring.of(CLASSIFIER, (3, 4), (4,), class_axis=1, noised=True)
    output, targets, people = (
        random.normal(size=(20, 3, 4)),
        random.integers(4, size=(20, 4)),
        random.choice(ODD[5:], 20),
    )
    apart = sum(vector(measuring, output[people == each], targets[people == each]) for each in set(people))
    np.testing.assert_allclose(vector(measuring, output, targets, people), apart, atol=1e-12)


def test_the_noise_has_its_deviation_and_is_drawn_once():
    noised = NoisedTally(Measuring.of(["confusion"], (100,), (), class_axis=1, noised=True), 3)
    assert noised.first().std() == pytest.approx(3, rel=0.06)
    assert np.array_equal(noised.first(), noised.first())
    with pytest.raises(TrainingError, match="already been given out"):
        noised.add(torch.zeros(1, 100), torch.zeros(1))


@pytest.fixture
def _seeded(monkeypatch):
    monkeypatch.setattr(tally, "gaussian", lambda length: torch.tensor(np.random.default_rng(0).normal(size=length)))


@pytest.mark.usefixtures("_seeded")
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
def test_noised_figures_are_near_the_exact_ones(task):
    random, rows = np.random.default_rng(0), 10_000
    names, form = ["accuracy", "auc", "average_precision", "f1", "specificity", "brier", "ece"], {"cutoff": 0}
    if task == "multiclass":
        targets, form = random.integers(3, size=rows), {"class_axis": 1}
        output = random.normal(size=(rows, 3)) + np.eye(3)[targets]
    elif task == "regression":
        targets, names, form = random.uniform(11, 14, rows), NUMBERS, {"bounds": (10, 15)}
        output = targets + random.uniform(-1, 1, rows)
    else:
        targets = random.random((rows, 1 if task == "binary" else 2)) < 0.3
        output = random.normal(size=targets.shape) + 2 * targets - 1.5
    measuring = Measuring.of(names, output.shape[1:], targets.shape[1:], noised=True, **form)
    figures = Pooling(measuring, noise=1).figures(vector(measuring, output, targets, np.arange(rows), noise=1))
    assert figures.metrics == pytest.approx(pooled(names, output, targets, 1, **form)[0].metrics, abs=0.015)
    assert figures.rows == pytest.approx(rows, abs=40)
    assert np.isnan(figures.loss)


@pytest.mark.usefixtures("_seeded")
def test_noise_alone_gives_no_figures():
    measuring = Measuring.of(CLASSIFIER, (4, 4), (4, 4), cutoff=0, noised=True)
    figures = Pooling(measuring, noise=5).figures(NoisedTally(measuring, 5).first())
    assert np.isnan([each for each in figures.metrics.values() if isinstance(each, float)]).all()
    assert figures.confusion.min() == 0
