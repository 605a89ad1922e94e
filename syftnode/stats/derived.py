"""The disclosure rules for values that a requester derives, which can be made to depend on one person alone."""

from collections.abc import Iterator, Sequence
from functools import reduce

import msgspec
import numpy as np

from syftnode.datasets.expressions import CONDITIONS, Expr, call, column, constant, is_linear
from syftnode.datasets.frames import Labels
from syftnode.privacy.disclosure import DOMINANT_SHARE, singles_out
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold
from syftnode.stats.cohorts import Split, is_plain
from syftnode.stats.guard import Guard

NEARLY_ALL = 0.999
"""Within a model's groups, some of which are small, only so great a share of a sum is beyond chance."""
_TWO_VALUED = 1e-3  # of a derived value's range
_CONDITIONS = 6  # in one sum or product with a measurement; each doubles the groups to check
_ROWS_FOR_EACH = 5  # With fewer rows than this for each column, chance alone singles some out.
_COMPARED = 60  # of the latest transforms of the same columns
_USUAL_TRANSFORMS = 12


def condition_split(guard: Guard, condition: Expr, words: str | None = None) -> Split:
    def codes(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values, nan=-1).astype(np.intp)

    frames = guard.frame, guard.frame if condition.op == "isna" else guard.filled(condition)
    real, asked = (codes(frame.numbers(condition)) for frame in frames)
    names = [f"the {side} value of {words}" for side in ("lower", "higher")] if words else []
    return Split(names or [f"not ({condition})", str(condition)], real, asked, is_plain(condition))


def two_groups(guard: Guard, expr: Expr) -> Split | None:
    """If it has two values, or nearly so, the rows with each. A sum of it is then a count."""
    if expr.op in CONDITIONS:
        return condition_split(guard, expr)
    values = guard.frame.numbers(expr)
    if expr.op == "column" and len(np.unique(values[:64])) > 3:
        return None
    known = values[np.isfinite(values)]
    if not len(known) or (low := known.min()) == (high := known.max()):
        return None
    if np.minimum(known - low, high - known).max() > (expr.op != "column") * _TWO_VALUED * (high - low):
        return None
    return condition_split(guard, call(">", expr, constant(low / 2 + high / 2)), str(expr))


def _parts(guard: Guard, expr: Expr) -> Iterator[Split | None]:
    """The conditions that its value turns on, and None for each measurement in it."""
    if not expr.columns:
        return
    if split := two_groups(guard, expr):
        yield split
        return
    if expr.op == "column":
        yield None
    elif expr.op in ("abs", "minimum", "maximum"):
        yield condition_split(guard, call(">", *expr.args, *[constant(0)] * (expr.op == "abs")))
    for each in expr.args:
        yield from _parts(guard, each)


def splits_of(guard: Guard, expr: Expr) -> tuple[list[Split], bool]:
    """The groups over which its sum, or that of its square, adds up; and whether it has a measurement in it."""
    if guard.min_cell == 1:
        return [], False
    parts = list(_parts(guard, expr))
    splits = list({each.names[1]: each for each in parts if each}.values())
    is_measured = any(each is None for each in parts)
    if is_measured and len(splits) > _CONDITIONS:
        guard.hold(f"{expr} has more than {_CONDITIONS} conditions, so it could pick out one person's value.")
    elif is_measured and len(splits) > 1:
        splits.append(reduce(Split.crossed, splits))
    return splits, is_measured


def require(guard: Guard, wrong: np.ndarray, problem: str) -> None:
    """Refuses the analysis if there are such rows. If there are few, even that is for the steward to tell."""
    if wrong.any():
        if guard.is_small(wrong):
            guard.hold(f"For fewer than {guard.min_cell} people, {problem.partition(';')[0]}.")
        raise AnalysisError(problem)


def finite(guard: Guard, expr: Expr, rows: np.ndarray) -> np.ndarray:
    """Its value in every row of the table."""
    values = guard.frame.numbers(expr)
    require(guard, rows & np.isinf(values), f"{expr} is infinite in some rows; leave them out with where()")
    return values


def _numeric_nodes(guard: Guard, expr: Expr) -> Iterator[tuple[Expr, np.ndarray]]:
    for node in dict.fromkeys(expr.nodes()):
        if node.columns and not isinstance(values := guard.frame.value(node), Labels):
            yield node, values


def is_spiked(guard: Guard, expr: Expr, rows: np.ndarray, share: float, with_conditions: bool = True) -> bool:
    """Whether one or two people stand out in it, or in any part of it that is more than a column."""
    for node, values in _numeric_nodes(guard, expr):
        if node.args and (with_conditions or not two_groups(guard, node)):
            known = rows & np.isfinite(values)
            if guard.is_small(rows & np.isinf(values)) or guard.is_dominated(values, known, share):
                return True
    return False


def _transforms(expr: Expr) -> list[Expr]:
    """The parts of it that are no sum of columns, outside its conditions."""
    if expr.op in CONDITIONS or is_linear(expr):
        return []
    own = [expr] if expr.op not in ("+", "-", "neg") else []
    return [*own, *(each for part in expr.args for each in _transforms(part))]


def check_transforms(guard: Guard, exprs: Sequence[Expr], groups: Sequence[np.ndarray]) -> None:
    """Several smooth transforms of a column can add up to one that is zero for all but one person.

    So each is remembered, with its square, and compared with the earlier ones of the same columns.
    """
    own = [each for expr in exprs if (found := _transforms(expr)) for each in (*found, call("*", expr, expr))]
    if guard.min_cell == 1 or not own:
        return
    store, name = guard.memory.store, f"{guard.memory.register.name}/transforms"
    earlier, names = msgspec.convert(store.get(name) or [], list[Expr]), {fold(n) for each in own for n in each.columns}
    if new := [each for each in dict.fromkeys(own) if each not in earlier]:
        store.put(name, msgspec.to_builtins(earlier + new))
    related = [each for each in earlier if each not in own and not names.isdisjoint(map(fold, each.columns))]
    related = [*(each for each in related if guard.frame.has(each.columns)), *dict.fromkeys(own)][-_COMPARED:]
    derived = np.column_stack([guard.filled(each).numbers(each) for each in related])
    plain = (guard.filled(column(each)).column(each) for each in sorted(names))
    columns = np.column_stack([np.zeros(guard.table.size), *(each for each in plain if not isinstance(each, Labels))])
    for rows in groups:
        most = int(rows.sum()) // _ROWS_FOR_EACH - columns.shape[1]
        if most > 0 and singles_out(derived[rows, -most:], columns[rows, 1:], len(related) <= _USUAL_TRANSFORMS):
            guard.hold(f"Together with other transforms of the same columns, {own[0]} could single out one person.")
            return


def check_derived(guard: Guard, exprs: Sequence[Expr], rows: np.ndarray, groups: Sequence[np.ndarray] = ()) -> None:
    if guard.min_cell > 1:
        for expr in exprs:
            if is_spiked(guard, expr, rows, DOMINANT_SHARE):
                guard.hold(f"One or two people make up nearly all of {expr}, or of a part of it.")
        check_transforms(guard, exprs, [rows, *groups])


def is_scaled_column(expr: Expr) -> bool:
    """Whether it is a column, or the days between two dates, perhaps in other units or cut off at a constant."""
    varying = [each for each in expr.args if each.columns]
    if expr.op == "-" and len(varying) == 2:
        return all(each.op == "column" for each in varying)
    if expr.op in ("*", "/", "+", "-", "floor", "minimum") and len(varying) == 1:
        return is_scaled_column(varying[0]) and (expr.op != "/" or varying[0] is expr.args[0])
    return expr.op == "column"
