import math

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from torch.nn.functional import cross_entropy

from syftnode.datasets.row_source import RowSource
from syftnode.training.evaluation import evaluate, weighted_loss
from syftnode.training.metrics import Measuring, Pooling, Tally
from tests.training.metrics.pooled import added, pooled

RATES = ["precision", "recall", "f1"]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_loss_accuracy_and_confusion_are_those_of_evaluate(random):
    output, targets = torch.tensor(random.normal(size=(40, 3))), torch.tensor(random.choice([0, 1, 2, -100], 40))
    targets[:4] = -100  # a batch whose loss is 0 / 0

    def loss(scores, truth):
        return cross_entropy(scores, truth, weight=torch.tensor([1e-9, 3e-9, 7e-9], dtype=torch.float64))

    measuring, vectors = Measuring.of([], (3,), (), class_axis=1, ignored=[-100]), []
    for rows in torch.arange(40).tensor_split([4, 11]):
        tally = Tally(measuring)
        tally.add(output[rows], targets[rows], *weighted_loss(loss, output[rows], targets[rows], 0))
        vectors.append(tally.first())
    figures = Pooling(measuring).figures(added(vectors))
    whole = evaluate(lambda _, x: x, loss, {}, RowSource.of(output, targets), ignored=[-100], loss_weight=0)
    assert (figures.rows, figures.loss, figures.accuracy) == pytest.approx((40, whole.loss, whole.accuracy), rel=1e-12)
    assert torch.equal(figures.confusion, whole.confusion)
    assert not measuring.has_second_pass


@pytest.mark.parametrize(("loss", "mean"), [(None, math.nan), (math.nan, math.nan), (math.inf, math.inf), (-5, -2)])
def test_a_loss_that_is_no_number_survives_the_sum(loss, mean):
    measuring = Measuring.of([], (5,), (2,))
    tallies = Tally(measuring), Tally(measuring)
    for tally, each in zip(tallies, (loss, 1.0), strict=True):
        tally.add(torch.zeros(2, 5), torch.zeros(2, 2), each, None)
    assert Pooling(measuring).figures(added([t.first() for t in tallies])).loss == pytest.approx(mean, nan_ok=True)


@pytest.mark.parametrize("classes", [2, 5, 70])
def test_rates_for_each_class(random, classes):
    truth = random.integers(classes, size=400)
    output = random.normal(size=(400, classes)) + 2 * np.eye(classes)[truth]
    figures, _ = pooled([*RATES, "specificity", "accuracy"], output, truth[:, None].astype("f4"), class_axis=1)
    labels, predicted = [1] if classes == 2 else np.arange(classes), output.argmax(1)
    expected = sk.precision_recall_fscore_support(truth, predicted, labels=labels, zero_division=np.nan)
    np.testing.assert_allclose(figures.by_class[[*RATES, "support"]].T, expected)
    means = sk.precision_recall_fscore_support(truth, predicted, labels=labels, zero_division=0, average="macro")
    assert figures.metrics["precision"] == pytest.approx(means[0])
    assert [figures.metrics[name] for name in RATES[1:]] == pytest.approx(np.nanmean(expected[1:3], 1))
    assert figures.by_class.specificity[1] == pytest.approx(sk.recall_score(truth != 1, predicted != 1))
    assert figures.accuracy == figures.metrics["accuracy"] == pytest.approx(sk.accuracy_score(truth, predicted))
    assert (figures.confusion is None) == (classes > 64)


def test_a_class_that_is_never_predicted_lowers_the_mean_precision():
    truth, output = np.arange(40) % 4, np.tile([1.0, 0, 0, 0], (40, 1))
    figures, _ = pooled(["precision"], output, truth, class_axis=1)
    assert figures.metrics["precision"] == sk.precision_score(truth, 0 * truth, average="macro", zero_division=0)


def test_ten_labels_and_a_model_that_never_says_yes(random):
    truth, names = random.random((200, 10)) < 0.1, list("abcdefghij")
    output = random.normal(size=truth.shape) + truth - 9
    figures, _ = pooled([*RATES, "auc", "confusion"], output, truth.astype("u1"), classes=names, cutoff=0)
    table = figures.by_class
    assert list(table.index) == names
    assert table.support.tolist() == truth.sum(0).tolist()
    assert (table[["predicted", "recall", "f1"]] == 0).all(axis=None)
    assert table.precision.isna().all()
    assert table.auc.tolist() == pytest.approx(sk.roc_auc_score(truth, output, average=None))
    assert figures.metrics["confusion"].loc["yes", "no"] == truth.sum()
    assert figures.accuracy == pytest.approx(1 - truth.mean())


@pytest.mark.parametrize("cutoff", [0, 0.5, None])
def test_calibration(random, cutoff):
    if cutoff is None:
        logits, labels = 2 * random.normal(size=(500, 3)), random.integers(3, size=500)
        output = softmax(logits, 1)
        figures, _ = pooled(["calibration"], output, labels, class_axis=1, example=torch.tensor(output[:2]))
        chances, truth, brier = output.max(1), output.argmax(1) == labels, sk.brier_score_loss(labels, output)
    else:
        logits = np.append(2 * random.normal(size=497), [0, 99, -np.inf])
        chances, truth = expit(logits), random.random(500) < expit(logits / 2)
        figures, _ = pooled(["calibration"], chances if cutoff else logits, truth, cutoff=cutoff)
        brier = sk.brier_score_loss(truth, chances)
    observed, predicted = calibration_curve(truth, chances, n_bins=10)
    table = figures.metrics["calibration"].dropna()
    np.testing.assert_allclose(table[["observed", "predicted"]].T, [observed, predicted], atol=1e-7)
    assert figures.metrics["brier"] == pytest.approx(brier)
    assert figures.metrics["ece"] == pytest.approx(table["count"] @ abs(observed - predicted) / 500)


def mean_dice(truth, predicted):
    pairs = [(a, b) for a, b in zip(truth, predicted, strict=True) if a.any() or b.any()]
    return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])


@pytest.mark.parametrize("channels", [1, 3])
def test_dice_is_a_mean_over_the_images_that_have_a_mask(random, channels):
    truth = random.random((9, channels, 6, 6)) < random.random((9, channels, 1, 1)) ** 2
    output = random.normal(size=truth.shape) + 2 * truth - 1
    truth[0], output[0] = False, -1
    figures, _ = pooled(["dice", "f1"], output, truth, cutoff=0)
    each = [mean_dice(truth[:, at], output[:, at] > 0) for at in range(channels)]
    assert figures.by_class.dice.tolist() == pytest.approx(each)
    assert figures.metrics["dice"] == pytest.approx(np.mean(each))
    assert figures.by_class.f1.iloc[0] == pytest.approx(sk.f1_score(truth[:, 0].ravel(), output[:, 0].ravel() > 0))


@pytest.mark.parametrize("axis", [1, 3])
def test_dice_of_classes_leaves_out_ignored_pixels_and_the_background(random, axis):
    truth, output = random.choice([0, 1, 2, 255], (7, 5, 4)).astype("u1"), random.normal(size=(7, 3, 5, 4))
    figures, _ = pooled(["dice"], np.moveaxis(output, 1, axis), truth, class_axis=axis, ignored=[255])
    each = [mean_dice(truth == at, (output.argmax(1) == at) & (truth != 255)) for at in range(3)]
    assert figures.by_class.dice.tolist() == pytest.approx(each)
    assert figures.metrics["dice"] == pytest.approx(np.mean(each[1:]))


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (0, 1e-30), (0, 1e30), (-1e9, 1e-2)])
def test_errors_of_targets_of_any_scale(random, centre, scale):
    truth = centre + scale * random.normal(size=(90, 2)) * [1, 50]
    output = truth + scale * random.normal(size=truth.shape)
    oracles = sk.mean_absolute_error, sk.mean_squared_error, sk.root_mean_squared_error, sk.r2_score
    figures, site = pooled(["mae", "mse", "rmse", "r2"], output, truth, batch=7)
    for name, oracle in zip(figures.metrics, oracles, strict=True):
        np.testing.assert_allclose(figures.by_class[name], oracle(truth, output, multioutput="raw_values"), rtol=1e-8)
        np.testing.assert_allclose(figures.metrics[name], oracle(truth, output), rtol=1e-8)
        np.testing.assert_allclose(site(0).metrics[name], oracle(truth[::3], output[::3]), rtol=1e-8)
        assert math.isnan(site(3).metrics[name])


@pytest.mark.parametrize("value", [0.1, -3e-40, 7e20])
def test_equal_targets_have_no_r2(value):
    assert math.isnan(pooled(["r2"], np.arange(9.0)[:, None], np.full(9, value))[0].metrics["r2"])
