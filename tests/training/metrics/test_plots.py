import numpy as np

from syftnode.federated.plots import plot
from tests.training.metrics.pooled import pooled

NO_FORMULA = r"_$\frac$"


def texts(figure):
    return {each.get_text() for each in figure.findobj(lambda artist: hasattr(artist, "get_text"))}


def test_a_classifier_has_a_panel_for_each_metric_with_names_as_text(tmp_path):
    random = np.random.default_rng(0)
    names, classes = ["auc", "average_precision", "calibration", "confusion"], [NO_FORMULA, "b", "c"]
    output, truth = random.normal(size=(60, 3)), random.integers(3, size=60)
    figures, site = pooled(names, output, truth, classes=classes, class_axis=1)
    figure = plot(figures, by_site={NO_FORMULA: site(0), "empty": site(3)}, path=tmp_path / "plot.png")
    titles = [axes.get_title().split()[0] for axes in figure.axes if axes.get_title()]
    assert titles == ["AUC", "Average", "Calibration", "Confusion", "By", "By"]
    assert {NO_FORMULA, f"{NO_FORMULA}: {figures.by_class.auc.iloc[0]:.3g}", "undefined"} <= texts(figure)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_one_class_has_a_curve_for_each_site():
    figures, site = pooled(["average_precision"], np.arange(12.0), np.arange(12) % 4 == 3, cutoff=0)
    lines = plot(figures, by_site={"a": site(0), "empty": site(3)}).axes[0].lines
    areas = [np.diff(line.get_xdata()) @ line.get_ydata()[1:] for line in lines]
    np.testing.assert_allclose(areas, [figures.metrics["average_precision"], site(0).metrics["average_precision"], 0])


def test_of_many_targets_the_worst_errors_are_shown():
    figures, _ = pooled(["mae"], np.tile(np.arange(50.0), (3, 1)), np.zeros((3, 50)))
    by_target, overall = plot(figures).axes
    assert [bar.get_width() for bar in by_target.patches] == list(range(49, 9, -1))
    assert overall.patches[0].get_width() == 24.5
