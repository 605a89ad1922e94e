import numpy as np
import pytest
from lifelines.utils import concordance_index
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score, roc_auc_score

from syftnode.training.metrics import held
from syftnode.training.metrics.sample import Sample
from tests.training.metrics.pooled import pooled

BOTH = ["auc", "average_precision"]
SCALES = {
    "untrained": lambda s, y, site: (0.37 + 1e-5 * s).astype("f4"),
    "tight with outliers": lambda s, y, site: np.where(np.arange(len(s)) % 50, 37 + 1e-9 * s, 1e6 * s),
    "saturated": lambda s, y, site: expit(30 * s).astype("f4"),
    "huge logits": lambda s, y, site: np.sign(s) * np.exp(20 * abs(s)),
    "ties": lambda s, y, site: np.round(s),
    "a cluster for each site": lambda s, y, site: 100 * site + 1e-5 * s,
    "tight negatives": lambda s, y, site: np.where(y, s, 1 + 1e-7 * s),
}


def scored(rows, rate, seed=0):
    random = np.random.default_rng(seed)
    truth = random.random(rows) < rate
    return random.normal(size=rows) + 1.5 * truth, truth


def oracle(truth, scores):
    return {"auc": roc_auc_score(truth, scores), "average_precision": average_precision_score(truth, scores)}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("rows", "rate", "error"), [(50, 0.4, 1e-9), (8000, 0.3, 3e-4), (8000, 0.002, 1e-9)])
def test_any_scale_of_scores_gives_scikit_learns_figures(scale, rows, rate, error):
    (scores, truth), sites = scored(rows, rate), np.arange(rows) % 3
    scores = SCALES[scale](scores, truth, sites)
    assert pooled(BOTH, scores, truth, sites, cutoff=0)[0].metrics == pytest.approx(oracle(truth, scores), abs=error)


def test_many_small_sites_whose_scores_do_not_overlap():
    scores, truth = scored(4000, 0.2)
    sites = (np.random.default_rng(1).random(4000) ** 3 * 40).astype(int)
    scores = 100 * sites + 1e-5 * scores
    assert pooled(BOTH, scores, truth, sites, cutoff=0)[0].metrics == pytest.approx(oracle(truth, scores), abs=3e-4)


def test_a_small_site_beside_a_large_one_has_exact_figures_and_an_empty_one_has_none():
    (scores, truth), sites = scored(20_000, 0.3), (np.arange(20_000) < 50).astype(int)
    _, site = pooled(BOTH, scores, truth, sites, cutoff=0)
    assert site(1).metrics == pytest.approx(oracle(truth[:50], scores[:50]), abs=1e-12)
    assert site(2).rows == 0
    assert np.isnan(list(site(2).metrics.values())).all()


def test_sites_with_the_same_rows():
    scores, truth = scored(200, 0.4)
    figures, _ = pooled(BOTH, np.tile(scores, 3), np.tile(truth, 3), np.arange(600) // 200, cutoff=0)
    assert figures.metrics == pytest.approx(oracle(truth, scores), abs=1e-9)


def test_pixels_are_held_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(held, "_LOOSE", 2**13)
    monkeypatch.setattr(held, "_KEPT", 2**11)
    scores, truth = scored(100_000, 0.02)
    figures, _ = pooled(BOTH, scores.reshape(-1, 1, 20, 20), truth.reshape(-1, 20, 20), 2, batch=8, cutoff=0)
    assert figures.metrics == pytest.approx(oracle(truth, scores), abs=5e-4)
    kept = held.Held()
    kept.add(scores)
    values, counts = kept.distinct()
    assert len(values) <= 2**11
    assert counts.sum() == len(scores)


def test_edges_that_missed_the_scores_give_no_figure(monkeypatch):
    monkeypatch.setattr(Sample, "read", lambda *_: (np.zeros(0), np.zeros(0)))
    scores, truth = scored(200, 0.4)
    assert np.isnan(pooled(BOTH, scores, truth, cutoff=0)[0].metrics["auc"])
    assert np.isnan(pooled(["concordance"], scores, np.c_[np.arange(200), truth])[0].metrics["concordance"])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("form", ["logits", "log_probabilities", "probabilities"])
def test_classes_are_ranked_by_their_softmax(classes, form):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=300)
    logits = random.normal(size=(300, classes)) + np.eye(classes)[truth] + 9 * random.normal(size=(300, 1))
    chances = softmax(logits, 1)
    output = {"logits": logits, "log_probabilities": np.log(chances), "probabilities": chances}[form]
    columns = slice(1, 2) if classes == 2 else slice(None)
    expected = oracle(np.eye(classes)[truth][:, columns], chances[:, columns])
    assert pooled(BOTH, output, truth, class_axis=1, scores=form)[0].metrics == pytest.approx(expected, abs=1e-9)


def test_logits_whose_softmax_rounds_to_one_keep_their_order():
    logits = np.array([[100.0, 0, -np.inf], [200, 0, 0], [300, 0, 0], [400, 0, 0]])
    assert pooled(["auc"], logits, np.array([1, 1, 0, 0]), class_axis=1)[0].by_class["auc"][0] == 1


def test_the_curves_have_the_figures_as_their_areas():
    figures, _ = pooled(BOTH, *scored(200, 0.3), cutoff=0)
    roc, other = figures.curves["roc"], figures.curves["precision_recall"]
    assert np.trapezoid(roc.true_positive_rate, roc.false_positive_rate) == pytest.approx(figures.metrics["auc"])
    assert np.diff(other.recall, prepend=0) @ other.precision == pytest.approx(figures.metrics["average_precision"])


@pytest.mark.parametrize(("rows", "error"), [(60, 1e-9), (3000, 5e-4)])
@pytest.mark.parametrize("ties", [False, True])
def test_concordance_counts_pairs_across_sites_as_lifelines_does(rows, error, ties):
    random = np.random.default_rng(0)
    risks = random.normal(size=rows)
    times, ends = random.exponential(np.exp(-risks)), random.exponential(2, rows)
    times, events = np.minimum(times, ends), times <= ends
    if ties:
        times, risks = np.ceil(30 * times), risks.round(1)
    sites = np.digitize(risks + random.normal(size=rows), [-1, 1])
    figures, site = pooled(["concordance"], risks[:, None], np.c_[times, events], sites)
    assert figures.metrics["concordance"] == pytest.approx(concordance_index(times, -risks, events), abs=error)
    own = sites == 1
    assert site(1).metrics["concordance"] == pytest.approx(concordance_index(times[own], -risks[own], events[own]))
