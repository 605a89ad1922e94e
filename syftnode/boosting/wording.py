"""A boosting job in plain sentences, for its steward. They are made of the spec alone."""

from syftnode.boosting.specs import SQUARED, Cohort, Spec
from syftnode.stats import wording
from syftnode.stats.wording import in_words

_METRICS = {
    "auc": "the AUC",
    "brier": "the Brier score",
    "ece": "the calibration error",
    "f1": "the F1 score",
    "mae": "the mean absolute error",
    "mse": "the mean squared error",
    "rmse": "the root mean squared error",
    "r2": "R squared",
}


def _rows(spec: Spec, cohort: Cohort) -> str:
    where = "" if len(cohort.sites) == len(spec.sites) else f", at {in_words(map(repr, cohort.sites))} only"
    return wording.cohort(cohort.steps) + where


def sentences(spec: Spec) -> list[str]:
    settings, trees = spec.settings, spec.settings.n_estimators * spec.trees_in_round
    form = ", as a number" if spec.objective == SQUARED else f", as one of {trees // settings.n_estimators} classes"
    lines = [
        f"Up to {trees:,} decision trees, each up to {settings.max_depth} questions deep, that together predict "
        f"{wording.named_values([spec.target.value])}{form * (spec.objective == SQUARED or spec.trees_in_round > 1)}.",
        f"They may ask about {wording.named_values(each.value for each in spec.features)}.",
        f"They learn from {_rows(spec, spec.train)}.",
    ]
    if spec.validate:
        lines.append(f"After each round they are scored on {_rows(spec, spec.validate)}.")
    if spec.test:
        lines.append(f"At the end they are scored once on {_rows(spec, spec.test)}.")
    return lines


def leaves(spec: Spec) -> list[str]:
    scored = in_words(
        ["the average error", *(_METRICS.get(each, f"the {each}").replace("_", " ") for each in spec.metrics)]
    )
    figures = ["the average error on the training rows after each round"]
    figures += [f"{scored} on the validation rows after each round"] * bool(spec.validate)
    figures += [f"{scored} on the test rows"] * bool(spec.test)
    others = [
        "To the other sites' nodes, masked so that they read only the total over all sites: how many people are in "
        "each range or level of each column, within each branch of each tree, and the sums of their errors"
        + (". For the metrics, also some predictions with their outcomes" if spec.metrics else "")
    ]
    return [
        "To the requester: the trees, with each question, each leaf's score, and each branch's size and usefulness",
        f"To the requester, over all sites together: how many people were used; the mean of what is predicted, or each "
        f"class's share; {'; '.join(figures)}",
        *others * (len(spec.sites) > 1),
    ]
