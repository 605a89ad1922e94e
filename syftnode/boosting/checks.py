"""All that can be wrong with a boosting job, given only a site's schema. The client and the site both check it."""

from collections.abc import Mapping

from syftnode.boosting import bins
from syftnode.boosting.scoring import measuring_of
from syftnode.boosting.specs import BINARY, MAX_CLASSES, MULTICLASS, Spec
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold_label
from syftnode.stats.checks import GROUPING, NUMERIC, Roles, check_roles, cohort_roles

MAX_CELLS = 2_000_000  # in the histograms of one step, which take 16 bytes each
MAX_NODES = 1_000_000  # of all the trees, if each were full
MAX_RANKED_CLASSES = 20  # AUC's sums take about half a megabyte for each.
_OTHER_STEPS = bins.STEPS + 12  # the keys, the counts, the target, the last round's figures, the test and the model


def most_steps(spec: Spec) -> int:
    return _OTHER_STEPS + spec.settings.n_estimators * (spec.settings.max_depth + 1)


def _check_size(spec: Spec) -> None:
    settings, trees = spec.settings, spec.trees_in_round
    cells = sum((len(each.levels) or settings.max_bin) + 1 for each in spec.features)
    if (most := trees * cells << max(0, settings.max_depth - 2)) > MAX_CELLS:
        raise AnalysisError(
            f"a step's histograms could have {most:,} cells, and may have {MAX_CELLS:,}; lower max_depth or max_bin"
        )
    if (most := trees * settings.n_estimators << settings.max_depth + 1) > MAX_NODES:
        raise AnalysisError(
            f"the trees could have {most:,} nodes, and may have {MAX_NODES:,}; lower max_depth or n_estimators"
        )


def _check_classes(spec: Spec) -> None:
    classes = len(spec.target.levels)
    low, high = {BINARY: (2, 2), MULTICLASS: (2, MAX_CLASSES)}.get(spec.objective or "", (0, 0))
    if not low <= classes <= high:
        raise AnalysisError(
            f"{spec.objective or 'a number'} takes {f'{low} to ' * (low < high)}{high} classes, and "
            f"{spec.target.value} has {classes}; merge them with recode(), or pass another objective"
        )
    for each in (spec.target, *spec.features):
        keys = [fold_label(level) if isinstance(level, str) else level for level in each.levels]
        if len(set(keys)) != len(keys) or any(key != key for key in keys):
            raise AnalysisError(f"the levels of {each.value} must all differ, and none may be NaN")


def _check_validation(spec: Spec) -> None:
    if spec.settings.early_stopping_rounds and not spec.validate:
        raise AnalysisError("early stopping needs rows to validate on; pass validate=, as from split()")
    if spec.metrics and not (spec.validate or spec.test):
        raise AnalysisError("metrics are of other rows than the training ones; pass validate= or test=")
    if spec.metrics and not spec.objective:
        raise AnalysisError("metrics need an objective; pass objective=")
    if spec.objective:
        measuring = measuring_of(spec.objective, spec.metrics, spec.trees_in_round)
        if measuring.has_second_pass and spec.trees_in_round > MAX_RANKED_CLASSES:
            raise AnalysisError(f"AUC and average precision are for up to {MAX_RANKED_CLASSES} classes; use 'accuracy'")


def check(spec: Spec, types: Mapping[str, str], has_people: bool) -> None:
    if {site for each in spec.cohorts.values() for site in each.sites} != spec.sites.keys():
        raise AnalysisError("each site must be in a cohort, and each cohort's sites among the job's")
    roles: Roles = [(spec.target.value, GROUPING if spec.target.levels else NUMERIC)]
    roles += [(each.value, ("category",) if each.levels else (*NUMERIC, "date")) for each in spec.features]
    check_roles(roles + cohort_roles(spec.cohort, has_people), types)
    _check_classes(spec)
    _check_validation(spec)
    _check_size(spec)
