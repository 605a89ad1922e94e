"""Starts an analysis, at a site or at the coordinator."""

from collections.abc import Callable, Collection
from typing import Any

from syftnode.datasets.frames import Rows
from syftnode.stats import correlation, noised, outcomes, regression, summaries
from syftnode.stats import specs as s
from syftnode.stats.guard import Guard
from syftnode.stats.rounds import Rounds, Site
from syftnode.stats.summaries import summarise
from syftnode.stats.table import SiteTable

_ROUNDS: dict[type, Callable[[s.Spec, Any], Rounds[Any]]] = {
    s.Count: summaries.count,
    s.Describe: lambda spec, it: summarise(spec, it.values, (), it.by),
    s.TableOne: summaries.table_one,
    s.TTest: lambda spec, it: summarise(spec, [it.value], (), it.by, quartiles=False),
    s.Crosstab: summaries.crosstab,
    s.ChiSquared: summaries.crosstab,
    s.Histogram: summaries.histogram,
    s.Correlation: correlation.correlation,
    s.Glm: regression.glm,
    s.Evaluate: outcomes.evaluate,
    s.Cox: regression.cox,
    s.KaplanMeier: outcomes.kaplan_meier,
}


def rounds_of(spec: s.Spec) -> Rounds[Any]:
    return noised.answer(spec, spec.noise) if spec.noise else _ROUNDS[type(spec.analysis)](spec, spec.analysis)


def start_site(
    subject: bytes,
    rows: Rows,
    min_cell: int,
    waived: Collection[str] | None,
    secret: bytes,
    sign: Callable[[bytes], bytes],
) -> Site:
    """`subject` is the spec as it was filed, and `min_cell` the smallest group at this site."""
    spec = s.decode(subject, s.Spec, "the analysis")
    return Site(spec, subject, rounds_of(spec), Guard(SiteTable(rows, secret), spec.cohort, min_cell, waived, sign))
