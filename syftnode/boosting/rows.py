"""The rows of each cohort at one site, under the disclosure rules, and their targets."""

from typing import NamedTuple

import numpy as np

from syftnode.boosting.bins import inputs_of
from syftnode.boosting.specs import SQUARED, Spec
from syftnode.datasets.expressions import Expr
from syftnode.datasets.frames import Labels
from syftnode.stats.cohorts import Split, is_plain
from syftnode.stats.derived import check_derived, finite, require, splits_of
from syftnode.stats.guard import Guard

_LARGEST_TARGET = 1e15


class Chosen(NamedTuple):
    inputs: list[np.ndarray]
    """Each feature's."""
    targets: np.ndarray
    """Each row's value, or its class's place in the spec."""
    people: np.ndarray | None
    tally: list[int]

    @classmethod
    def nobody(cls, spec: Spec) -> "Chosen":
        targets = np.zeros(0, np.intp if spec.target.levels else np.float64)
        return cls([np.zeros(0, np.float32) for _ in spec.features], targets, None, [0] * 4)

    def count(self, among: np.ndarray) -> int:
        """Of people."""
        return int(among.sum()) if self.people is None else len(np.unique(self.people[among]))


def _conditions(guard: Guard, expr: Expr) -> list[Split]:
    """The groups that a derived value turns on. A plain column's need no check here, as no split has a small side."""
    return [] if is_plain(expr) or isinstance(guard.frame.value(expr), Labels) else splits_of(guard, expr)[0]


def _targets(guard: Guard, spec: Spec, rows: np.ndarray) -> np.ndarray:
    target = spec.target.value
    if spec.target.levels:
        codes = spec.target.grouping.codes(guard.frame)
        classes = ", ".join(map(repr, spec.target.grouping.labels[:10]))
        way_out = "leave them out with where(), or predict a condition on it"
        require(guard, rows & (codes < 0), f"{target} has values other than {classes}; {way_out}")
        return codes[rows]
    values = finite(guard, target, rows)
    require(guard, rows & (np.abs(values) > _LARGEST_TARGET), f"{target} is beyond 1e15 in some rows; scale it down")
    if spec.objective == SQUARED or (rows & (values != 0) & (values != 1)).any():
        check_derived(guard, [target], rows)
        if not target.args and guard.is_dominated(values, rows):
            guard.hold(f"One or two people make up nearly all of the spread of {target}.")
    return values[rows]


def choose(guard: Guard, spec: Spec) -> Chosen:
    """The rows of the guard's cohort that have a target."""
    exprs = [each.value for each in (spec.target, *spec.features)]
    used = guard.for_sums(guard.select(spec.target.value), [each for e in exprs for each in _conditions(guard, e)])
    targets = _targets(guard, spec, used.rows)
    inputs = [inputs_of(each, guard.frame)[used.rows] for each in spec.features]
    return Chosen(inputs, targets, guard.table.people_in(used.rows), guard.tally(used))
