import msgspec
import numpy as np
import pytest
import torch

from syftnode.protocol.checks import read_message
from syftnode.protocol.errors import TrainingError
from syftnode.training.metrics import Measuring, NoisedTally, Pooling, Tally, higher_is_better
from tests.training.metrics.pooled import CLASSIFIER

AUC = Measuring.of(["auc"], (1,), (), cutoff=0)
OF_EACH_KIND = [
    Measuring.of(CLASSIFIER, (3, 4, 4), (4, 4), class_axis=1),
    Measuring.of(CLASSIFIER, (2, 4, 4), (2, 4, 4), cutoff=0, noised=True),
    Measuring.of(["mae", "r2"], (2,), (2,)),
    Measuring.of(["mae", "r2"], (2,), (2,), noised=True, bounds=(0, 9)),
    Measuring.of(["concordance"], (), (2,)),
]


@pytest.mark.parametrize(
    ("name", "shapes", "form", "cause"),
    [
        ("auroc", [(), ()], {"cutoff": 0}, "there is no metric 'auroc'; choose from accuracy, auc"),
        ("auc", [(), ()], {}, "the loss does not show"),
        ("mae", [(3,), ()], {"class_axis": 1}, "does not suit a model that chooses one"),
        ("mae", [(3,), ()], {}, "3 outputs and 1 targets"),
        ("concordance", [(), ()], {}, "a time and an event"),
        ("dice", [(3,), ()], {"class_axis": 1}, "compares masks"),
        ("auc", [(1000,), ()], {"class_axis": 1}, "at most 256"),
        ("f1", [(3,), ()], {"class_axis": 1, "labels": [0, 3]}, "not one of the model's 3 classes"),
        ("mae", [(), ()], {"noised": True}, "needs bounds"),
        ("mae", [(), ()], {"noised": True, "bounds": (1, 1)}, "a lowest and a highest"),
        ("concordance", [(), (2,)], {"noised": True}, "no differentially private form"),
    ],
)
def test_an_unsuitable_metric_is_refused_in_the_users_terms(name, shapes, form, cause):
    with pytest.raises(TrainingError, match=cause):
        Measuring.of([name], *shapes, **form)


@pytest.mark.parametrize(
    "change",
    [
        {"classes": 10**9},
        {"class_axis": None},
        {"class_axis": -1},
        {"names": ["auc", "auc"]},
        {"names": ["AUC"]},
        {"ignored": [2**63]},
        {"ignored": list(range(2000))},
        {"bounds": [0, float("nan")]},
        {"task": "ranking"},
        {"more": 1},
    ],
)
def test_a_spec_checks_its_own_limits(change):
    value = msgspec.to_builtins(OF_EACH_KIND[0])
    assert read_message(value, Measuring, "malformed") == OF_EACH_KIND[0]
    with pytest.raises(TrainingError):
        read_message(value | change, Measuring, "malformed")


@pytest.mark.parametrize(
    ("measuring", "output", "target", "cause"),
    [
        (AUC, np.nan, 1, "holds NaN"),
        (AUC, 0.0, 77, "not one of"),
        (AUC, 0.0, 0.77, "not one of"),
        (AUC, [0.0, 0.0], 1, "shapes"),
        (Measuring.of(["brier"], (), (), cutoff=0.5), 77.0, 1, "taken for probabilities"),
        (OF_EACH_KIND[2], [0.0, 0.0], [77.0, np.nan], "NaN or infinite"),
        (OF_EACH_KIND[2], [0.0, 0.0], [77.0, 1e200], "too large"),
        (OF_EACH_KIND[4], 0.0, [1.0, 77.0], "0 or 1"),
    ],
)
def test_what_cannot_be_measured_raises_without_its_value(measuring, output, target, cause):
    def measure(tally):
        tally.add(torch.tensor([output]), torch.tensor([target], dtype=torch.float64), None, None)
        tally.first()

    with pytest.raises(TrainingError, match=cause) as caught:
        measure(Tally(measuring))
    assert "77" not in str(caught.value)


def test_a_site_answers_one_well_formed_question():
    tally, edges = Tally(AUC), np.arange(1024.0).tolist()
    for question in None, [], [edges[1:]], [edges[::-1]], [[*edges[1:], np.nan]], [["0"] * 1024], [edges, edges]:
        with pytest.raises(TrainingError, match="malformed"):
            tally.second(question)
    assert np.array_equal(tally.second([edges]), tally.second([edges]))
    with pytest.raises(TrainingError, match="already been answered"):
        tally.second([[0.0] * 1024])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("measuring", OF_EACH_KIND)
def test_odd_values_from_a_faulty_site_crash_nothing(measuring):
    random, pooling = np.random.default_rng(0), Pooling(measuring)
    for values in [0], [1], [-1], [1e308], [0, 1e-300], [0, 0.5, -3, 2**-20, 1e308, -1e308]:
        first, second = (random.choice(values, length) for length in measuring.lengths)
        if measuring.has_second_pass:
            Tally(measuring).second(pooling.question(first))
        figures = pooling.figures(first, second)
        assert figures.metrics.keys() >= set(measuring.names)
        for name in {"auc", "average_precision", "f1", "dice", "ece", "concordance"} & set(measuring.names):
            assert not abs(figures.metrics[name] - 0.5) > 0.5
    for wrong in first[1:], first * np.nan:
        with pytest.raises(TrainingError, match="faulty"):
            pooling.figures(wrong, second)


def test_noised_and_exact_metrics_cannot_be_mixed_up():
    noised = OF_EACH_KIND[1]
    for mistake in (
        lambda: Tally(noised),
        lambda: NoisedTally(AUC, 1),
        lambda: AUC.leaves(True),
        lambda: Pooling(AUC, 1),
    ):
        with pytest.raises(TrainingError):
            mistake()


def test_the_steward_is_told_when_scores_leave():
    told = [" ".join(each.leaves(each.noised)) for each in OF_EACH_KIND]
    assert ["close to a list" in each for each in told] == [True, False, False, False, True]
    assert ["None of these has noise" in each for each in told] == [True, False, True, False, True]


def test_which_way_is_better():
    assert [higher_is_better(name) for name in ("auc", "r2", "loss", "rmse", "ece")] == [True, True, *[False] * 3]
    with pytest.raises(TrainingError, match="is a table"):
        higher_is_better("calibration")
