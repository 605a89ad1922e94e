"""A condition on a column that is added up can fix some people's values, as `visits == 0` does.

Such people could pad a set until it looks far from all others, and their part could then be subtracted.
"""

from collections.abc import Sequence

import numpy as np

from syftnode.datasets.expressions import CONDITIONS, Expr, call, column, constant
from syftnode.datasets.frames import Labels
from syftnode.protocol.names import fold
from syftnode.stats import specs as s
from syftnode.stats.cohorts import is_plain
from syftnode.stats.guard import NEAR, Guard

_FEW_VALUES = 3  # How many people have each of so few can be asked for.


def _taken_as(condition: Expr, name: str, truth: int) -> Expr:
    """With each of its parts about that column, whose name is folded, replaced by true or by false."""
    names = set(map(fold, condition.columns))
    if name in names and len(names) > 1 and condition.op in ("and", "or", "not"):
        return call(condition.op, *(_taken_as(each, name, truth) for each in condition.args))
    return call("==", constant(1), constant(truth)) if name in names else condition


def _is_known(values: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether the condition that chose them tells their sum to within less than one person's usual deviation."""
    own = values[chosen & np.isfinite(values)]
    is_tight = len(own) and own.std() * len(own) ** 0.5 < values[np.isfinite(values)].std()
    return bool(is_tight or 0 < len(np.unique(own)) <= _FEW_VALUES)


def _check_cohort(guard: Guard, name: str, rows: np.ndarray) -> None:
    """The rows must also be safe with the conditions on that column taken as true, and as false."""
    if isinstance(values := guard.frame.value(column(name)), Labels):
        return
    cohort = guard.cohort.rows
    for truth in (0, 1):
        steps = [s.Where(_taken_as(e.condition, name, truth)) if isinstance(e, s.Where) else e for e in guard.steps]
        other = guard.table.cohort(steps)
        if other.any() and _is_known(values, other ^ cohort):
            changed = (rows | (other & ~cohort & ~np.isnan(values))) & other
            if not guard.memory.defers([changed]) and guard.memory.summed.add([changed], guard.min_cell):
                guard.hold(NEAR.format(f"this cohort, but for its conditions on {name},", guard.min_cell))
                guard.memory.summed.add([changed], 1)


def check_padding(guard: Guard, summed: Sequence[Expr], rows: np.ndarray, groups: Sequence[Expr]) -> None:
    """`groups` are the other expressions that say which of the rows a sum is over."""
    if guard.is_waived:
        return
    names = {fold(name) for each in summed for name in each.columns}
    conditions = {fold(name) for step in guard.steps if isinstance(step, s.Where) for name in step.condition.columns}
    for name in sorted(names & conditions):
        _check_cohort(guard, name, rows)
    crafted = (each for each in (*summed, *groups) if not is_plain(each) and names & set(map(fold, each.columns)))
    for each in dict.fromkeys(node for expr in crafted for node in expr.nodes() if node.op in CONDITIONS):
        chosen = guard.cohort.unsplit & guard.frame_for(each).matches(each)
        if guard.offender([chosen]) is not None:
            guard.hold(NEAR.format(f"the condition {each}", guard.min_cell))
            guard.memory.asked.add([chosen], 1)
