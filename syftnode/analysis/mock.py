"""Made-up rows on which an analysis can be rehearsed.

Nothing is published of a number's values, so the rows take their cue from the analysis: an outcome is 0 or 1, and a
column lies on both sides of what it is compared with.
"""

import math
import zlib
from collections import defaultdict
from functools import partial

import numpy as np

from syftnode.analysis.schemas import SiteSchema
from syftnode.analysis.sites import Filed, LocalSite, Site, fetched
from syftnode.boosting.specs import SQUARED
from syftnode.datasets.contents import Column
from syftnode.datasets.expressions import ORDERINGS, Expr
from syftnode.datasets.frames import Rows, column_of
from syftnode.protocol.names import fold
from syftnode.stats import specs as s
from syftnode.stats.design import grouped_values
from syftnode.training.selection import Classes, Selection, Target, Values

_ROWS = 600
_GAPS = 0.05
_FIRST_DAY, _DAYS = 18_262, 5 * 365  # from the start of 2020


class _Cues:
    def __init__(self, spec: Filed | Selection) -> None:
        self.choices, self.marks = defaultdict[str, set[float]](set), defaultdict[str, list[float]](list)
        self.later: set[str] = set()
        inputs = tuple(spec.inputs.values()) if isinstance(spec, Selection) else ()
        for node in (node for each in s.expressions_in((spec, inputs)) for node in each.nodes()):
            self._note(node)
        if isinstance(spec, s.Spec):
            self._note_roles(spec.analysis)
        elif isinstance(spec, Selection):
            self._note_target(spec.target)
        elif spec.objective != SQUARED:
            classes = {each for each in spec.target.levels if not isinstance(each, str)}
            self._set(spec.target.value, classes or {0, 1}, replace=True)

    def _note(self, node: Expr) -> None:
        constants = [each.value for each in node.args if isinstance(each.value, float) and math.isfinite(each.value)]
        for name in (fold(str(each.value)) for each in node.args if each.op == "column"):
            if node.op in ("==", "!=", "in", "recode") and constants:
                self.choices[name] |= {
                    *constants,
                    *[0.0 if 0 not in constants else max(constants) + 1] * (node.op != "recode"),
                }
            elif node.op in (*ORDERINGS, "cut", "minimum", "maximum"):
                self.marks[name] += constants
        if node.op == "-" and all(each.op == "column" for each in node.args):
            self.later.add(fold(str(node.args[0].value)))

    def _set(self, expr: Expr | None, choices: set[float], replace: bool = False) -> None:
        if expr and expr.op == "column" and (replace or not self.choices[fold(str(expr.value))]):
            self.choices[fold(str(expr.value))] = choices

    def _note_target(self, target: Target | None) -> None:
        if isinstance(target, Classes):
            self._set(target.value, {each for each in target.levels if not isinstance(each, str)}, replace=True)
        elif isinstance(target, Values):  # The last of several may be an event.
            for each in target.values if target.expected != "numbers" else target.values[1:][-1:]:
                self._set(each, {0, 1}, replace=True)

    def _note_roles(self, analysis: s.Analysis) -> None:
        if isinstance(analysis, s.Evaluate):
            analysis = analysis.model
        for factor in (each for term in getattr(analysis, "terms", ()) for each in term):
            if isinstance(factor.reference, float):
                self._set(factor.value, {factor.reference, factor.reference + 1})
        grouped = [*grouped_values(getattr(analysis, "terms", ())), *getattr(analysis, "categories", ())]
        for each in (*grouped, *(getattr(analysis, role, None) for role in ("by", "index", "columns"))):
            self._set(each, {0, 1})
        self._set(getattr(analysis, "event", None), {0, 1}, replace=True)
        match analysis:
            case s.Glm("binomial" | "poisson" as family, outcome):
                self._set(outcome, {0, 1} if family == "binomial" else {0, 1, 2, 3}, replace=True)
            case s.Histogram(Expr("column", name), tuple(edges)):
                self.marks[fold(str(name))] += [each for each in edges if math.isfinite(each)]


def _column(site: str, schema: SiteSchema, cues: _Cues, name: str) -> Column:
    field, key = schema.fields[fold(name)], fold(name)
    draws, marks = np.random.default_rng(zlib.crc32(f"{site} {key}".encode())), cues.marks[key]
    if field.type == "category":
        values = draws.integers(max(1, len(field.levels)), size=_ROWS).astype(np.float64)
    elif choices := sorted(cues.choices[key] or map(float, field.levels)):
        values = draws.choice(np.array(choices, np.float64), _ROWS)
    elif field.type == "date":
        low, high = (min(marks) - 365, max(marks) + 365) if marks else (_FIRST_DAY, _FIRST_DAY + _DAYS)
        values = np.floor(draws.uniform(low, high, _ROWS)) + _DAYS * (key in cues.later and not marks)
    elif marks and not any(marks):
        values = draws.integers(4, size=_ROWS).astype(np.float64)
    else:
        low, high = (min(marks) - abs(min(marks)) / 2, max(marks) + abs(max(marks)) / 2) if marks else (1, 100)
        values = draws.uniform(low, high, _ROWS) + 100 * (key in cues.later and not marks)
    values[(draws.random(_ROWS) < _GAPS) & field.gaps] = np.nan
    return column_of(field, values)


def _made_up(site: str, schema: SiteSchema, spec: Filed | Selection) -> Rows:
    people = np.arange(_ROWS) // (1 + schema.has_people)  # A split goes by these, whatever the values are.
    return Rows(site, _ROWS, tuple(schema.types), partial(_column, site, schema, _Cues(spec)), people)


def mock_of(site: Site, dataset: str) -> LocalSite:
    """On the owner's mock, if there is one."""
    own = site.node.datasets[dataset].mock if site.schema.has_own_mock else None
    rows = fetched(own, site.schema) if own is not None else partial(_made_up, site.name, site.schema)
    return LocalSite(site.name, site.schema, rows, site.node)
