"""The disclosure rules for values that a requester derives, which can be made to depend on one person alone."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations

import msgspec
import numpy as np

from syftnode.datasets.expressions import CONDITIONS, Expr, call, column, constant, is_linear
from syftnode.datasets.frames import Labels
from syftnode.privacy.disclosure import DOMINANT_SHARE, singles_out
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold
from syftnode.stats.cohorts import Split, is_natural, is_plain
from syftnode.stats.guard import Guard

NEARLY_ALL = 0.999
"""Within a model's groups, some of which are small, only so great a share of a sum is beyond chance."""
_TWO_VALUED = 1e-3  # of a derived value's range
_CONDITIONS = 6  # in one sum or product with a measurement; each doubles the groups to check
_ROWS_FOR_EACH = 3  # With fewer rows than this for each column, chance alone singles some out.
_REMEMBERED, _COMPARED = 400, 40  # transforms of the same columns; and of those, the most alike
_SWAMPING = 100  # Adding something so many times as large rounds a value
_USUAL_TRANSFORMS = 12


def condition_split(guard: Guard, condition: Expr, of: Expr | None = None) -> Split:
    """`of` is the value that the condition tells the two values of."""

    def codes(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values, nan=-1).astype(np.intp)

    frames = guard.frame, guard.frame if condition.op == "isna" else guard.filled(condition)
    real, asked = (codes(frame.numbers(condition)) for frame in frames)
    names = [f"the {side} value of {of}" for side in ("lower", "higher")] if of else []
    return Split(
        names or [f"not ({condition})", str(condition)],
        real,
        asked,
        is_plain(condition),
        False,
        is_natural(of or condition),
    )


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
    return condition_split(guard, call(">", expr, constant(low / 2 + high / 2)), expr)


def _parts(guard: Guard, expr: Expr) -> Iterator[Split | None]:
    """The conditions that its value turns on, and None for each measurement in it."""
    if not expr.columns:
        return
    if split := two_groups(guard, expr):
        yield split
        return
    if expr.op == "recode":
        for old in expr.args[1::2]:
            yield condition_split(
                guard, call("==", call("recode", expr.args[0], old, constant("")), constant(""))
            )._replace(names=[f"{expr.args[0]} other than {old}", f"{expr.args[0]} = {old}"])
        if isinstance(guard.frame.value(expr.args[0]), Labels):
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
    else:
        splits += [one.crossed(other) for one, other in combinations(splits, 2) if not one.is_usual_beside(other)]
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


def _rounds(guard: Guard, expr: Expr) -> bool:
    """Whether it loses so many digits of a value that it can stand in for `floor`."""
    sizes = {node: np.abs(values[np.isfinite(values)]).max(initial=0) for node, values in _numeric_nodes(guard, expr)}
    sums = ((node, part) for node in sizes if node.op in ("+", "-") for part in node.args if part in sizes)
    return any(sizes[node] > _SWAMPING * sizes[part] for node, part in sums) or 0 < min(sizes.values()) < 1e-290


def _transforms(guard: Guard, expr: Expr) -> list[Expr]:
    """The parts of it that are no sum of columns, outside its conditions."""
    if expr.op in CONDITIONS or not expr.args or not expr.columns or isinstance(guard.frame.value(expr), Labels):
        return []
    if is_linear(expr):
        return [expr] if _rounds(guard, expr) else []
    own = [expr] if expr.op not in ("+", "-", "neg") or _rounds(guard, expr) else []
    return [*own, *(each for part in expr.args for each in _transforms(guard, part))]


def check_transforms(guard: Guard, exprs: Sequence[Expr], groups: Sequence[np.ndarray]) -> None:
    """Several smooth transforms of a column can add up to one that is zero for all but one person.

    So each is remembered, with its square, and compared with the earlier ones of the same columns.
    """
    store = guard.memory.store
    for expr in exprs:
        if not (own := _transforms(guard, expr)):
            continue
        own, name = list(dict.fromkeys([*own, call("*", expr, expr)])), f"{guard.memory.register.name}/transforms"
        earlier, names = msgspec.convert(store.get(name) or [], list[Expr]), set(map(fold, expr.columns))
        if new := [each for each in own if each not in earlier]:
            store.put(name, msgspec.to_builtins(earlier + new))
        related = [each for each in earlier if each not in own and not names.isdisjoint(map(fold, each.columns))]
        if len(related) > _REMEMBERED:
            guard.hold(f"More than {_REMEMBERED} transforms of the columns of {expr} have been released.")
            continue
        related = [each for each in related if _is_computable(guard, each)]
        derived = np.column_stack([guard.filled(each).numbers(each) for each in (*own, *related)])
        plain = [each for n in sorted(names) if not isinstance(each := guard.filled(column(n)).column(n), Labels)]
        columns = np.reshape(plain, (len(plain), guard.table.size)).T
        for rows in (np.ones(guard.table.size, bool), *(each for each in groups if not each.all())):
            most = min(_COMPARED, int(rows.sum()) // _ROWS_FOR_EACH)
            if singles_out(derived[rows], len(own), most, columns[rows], len(related) <= _USUAL_TRANSFORMS):
                guard.hold(f"Together with other transforms of the same columns, {expr} could single out one person.")
                break


def _is_computable(guard: Guard, expr: Expr) -> bool:
    """A later version may lack one of its columns, or have it as another type."""
    try:
        return guard.frame.has(expr.columns) and guard.frame.numbers(expr).dtype == np.float64
    except (TypeError, ValueError, AttributeError, AssertionError):
        return False


def check_derived(guard: Guard, exprs: Sequence[Expr], rows: np.ndarray, groups: Sequence[np.ndarray] = ()) -> None:
    if guard.min_cell > 1:
        for expr in exprs:
            if is_spiked(guard, expr, rows, DOMINANT_SHARE):
                guard.hold(f"One or two people make up nearly all of {expr}, or of a part of it.")
        check_transforms(guard, exprs, [rows, *groups])


def is_scaled_column(expr: Expr, depth: int = 0) -> bool:
    """Whether it is a column, or the days between two dates, perhaps in other units or cut off at a constant."""
    varying = [each for each in expr.args if each.columns]
    if expr.op == "-" and len(varying) == 2:
        return all(each.op == "column" for each in varying)
    if expr.op == "floor":
        return len(expr.columns) == 2 and expr.args[0].op == "-" and is_scaled_column(expr.args[0])
    if expr.op in ("*", "/", "+", "-", "minimum") and len(varying) == 1:
        # A constant that is large or tiny would round the value, and so tie chosen people.
        (given,) = (each.value for each in expr.args if not each.columns)
        is_modest = isinstance(given, float) and (expr.op == "minimum" or 1e-4 < given < 1e5)
        return (
            is_modest
            and depth < 3
            and is_scaled_column(varying[0], depth + 1)
            and (expr.op not in ("/", "-") or varying[0] is expr.args[0])
        )
    return expr.op == "column"
