"""A model's columns: their names, their values at one site, and the disclosure rules for sums of their products."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from syftnode.datasets.expressions import Expr, call, is_linear
from syftnode.datasets.frames import Frame
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold_label, listed
from syftnode.stats import derived
from syftnode.stats import specs as s
from syftnode.stats.cohorts import Selection, Split, is_plain
from syftnode.stats.guard import Guard
from syftnode.stats.levels import Grouping, groupings
from syftnode.stats.padding import check_padding
from syftnode.stats.rounds import Rounds, Sum
from syftnode.stats.setting_aside import Used
from syftnode.stats.summaries import Tally

PEOPLE_FOR_EACH_TERM = 5
_LONE = 3

UsedRows = Callable[[Guard], Used]


def grouped_values(terms: s.Terms) -> list[Expr]:
    return list(dict.fromkeys(each.value for term in terms for each in term if each.coding != "number"))


class Design:
    """Columns are named and ordered as in statsmodels. The intercept is not among them."""

    def __init__(self, terms: s.Terms, levels: Iterable[Grouping]) -> None:
        self.terms, self.groupings = terms, {each.value: each for each in levels}
        width = sum(np.prod([len(self._choices(each)) for each in term], dtype=float) for term in terms)
        if width > s.MAX_COLUMNS:
            raise AnalysisError(f"a model may have {s.MAX_COLUMNS} columns; group some levels with cut() or recode()")
        self._columns = [
            list(zip(term, choice[::-1], strict=True))
            for term in terms
            for choice in product(*(self._choices(each) for each in term[::-1]))
        ]
        self.names = [":".join(self._name(*each) for each in column) for column in self._columns]

    def _choices(self, factor: s.Factor) -> Sequence[int | None]:
        if factor.coding == "number":
            return [None]
        grouping = self.groupings[factor.value]
        if factor.coding == "all levels":
            return range(len(grouping.levels))
        keys = [fold_label(each) if isinstance(each, str) else each for each in (*grouping.levels, factor.reference)]
        if factor.reference is not None and keys[-1] not in keys[:-1]:
            raise AnalysisError(
                f"{factor.label} has no level {factor.reference!r} here; choose from {listed(grouping.labels)}"
            )
        reference = 0 if factor.reference is None else keys.index(keys[-1])
        return [at for at in range(len(grouping.levels)) if at != reference]

    def _name(self, factor: s.Factor, place: int | None) -> str:
        if place is None:
            return factor.label
        return f"{factor.label}[{'T.' * (factor.coding != 'all levels')}{self.groupings[factor.value].labels[place]}]"

    @property
    def values(self) -> list[Expr]:
        return list(dict.fromkeys(each.value for term in self.terms for each in term))

    def matrix(self, frame: Frame, rows: np.ndarray, intercept: bool = False) -> np.ndarray:
        """With a row for each column. It has NaN where a value is missing, or is none of the levels."""
        chosen = slice(None) if rows.all() else rows
        codes = {value: each.codes(frame)[chosen] for value, each in self.groupings.items()}

        def values(factor: s.Factor, place: int | None) -> np.ndarray:
            if place is None:
                return frame.numbers(factor.value)[chosen]
            return np.where(codes[factor.value] < 0, np.nan, codes[factor.value] == place)

        matrix = np.empty((intercept + len(self._columns), int(rows.sum())))
        matrix[:intercept] = 1
        for into, column in zip(matrix[intercept:], self._columns, strict=True):
            into[:] = reduce(np.multiply, (values(*each) for each in column))
        return matrix

    def predictor(self, frame: Frame, rows: np.ndarray, coefficients: Sequence[float]) -> np.ndarray:
        """Without the intercept. A matrix product could round two equal rows differently, and so break their tie."""
        slopes, total = coefficients[len(coefficients) - len(self.names) :], np.zeros(int(rows.sum()))
        for slope, column in zip(slopes, self.matrix(frame, rows), strict=True):
            total += slope * column
        return total


class _Term(NamedTuple):
    splits: list[Split]
    is_measured: bool
    number: Expr | None
    """The product of its factors that are numbers."""


def _term(guard: Guard, factors: Sequence[s.Factor], levels: dict[Expr, Grouping]) -> _Term:
    numbers = [each.value for each in factors if each.coding == "number"]
    number = reduce(lambda first, second: call("*", first, second), numbers) if numbers else None
    splits, is_measured = derived.splits_of(guard, number) if number else ([], False)
    if grouped := [levels[each.value].split(guard) for each in factors if each.coding != "number"]:
        cells = reduce(Split.crossed, grouped)
        splits = [*grouped, *[cells] * (len(grouped) > 1), *splits, *(cells.crossed(each) for each in splits)]
    return _Term(splits, is_measured, number)


def _splits(guard: Guard, terms: Sequence[_Term], checks_counts: bool) -> list[Split]:
    """A product of two terms adds up over the people who are in a group of each.

    If neither has a measurement, that is a count. Small counts of plain columns are let through, since hardly a model
    with several categories is free of them, unless the model is no more than a cross-table.
    """
    splits = [each for term in terms for each in term.splits]
    is_table = not any(each.is_measured for each in terms)
    for first, second in combinations([each for each in terms if each.splits], 2):
        for one, other in product(first.splits, second.splits):
            is_count = not (first.is_measured or second.is_measured)
            is_usual = is_count and one.is_usual_beside(other) and guard.is_cohort_plain and not is_table
            if (checks_counts or not is_count) and not is_usual and list(one.names) != list(other.names):
                splits.append(one.crossed(other))
    return list({tuple(each.names): each for each in splits}.values())


def _without_lone_pairs(guard: Guard, selection: Selection, terms: Sequence[_Term]) -> Selection:
    """Without those who are one or two in having a pair of levels, since the sum of their weights would be theirs.

    They count as people with a gap, so more are set aside with them.
    """
    pairs = combinations([each.splits for each in terms if each.splits], 2)
    cells, rows = [one.crossed(other).codes for both in pairs for one, other in product(*both)], selection.rows
    while True:
        lone = (rows & np.isin(each, np.flatnonzero(guard.table.counts(each, rows) < _LONE)) for each in cells)
        if not (found := np.any([np.zeros(len(rows), bool), *lone], 0)).any():
            break
        rows = rows & ~found
    lost = selection.rows & ~rows
    return selection._replace(rows=rows, gaps={**selection.gaps, " ": lost}) if lost.any() else selection


def _check_products(guard: Guard, numbers: Sequence[Expr], rows: np.ndarray, splits: Sequence[Split]) -> None:
    """Two terms that are each spread over many people may overlap in one."""
    for number in (each for each in numbers if not is_linear(each) and not derived.two_groups(guard, each)):
        values = guard.frame.numbers(number)
        others = (guard.frame.numbers(each) for each in numbers if each != number)
        products = (
            values * each - shift * (values * each[rows].mean() + each * values[rows].mean())
            for each in others
            for shift in (0, 1)
        )
        groups = (rows & group.rows for split in splits for group in split.groups())
        if any(guard.is_dominated(each, rows, derived.NEARLY_ALL) for each in products) or any(
            derived.is_spiked(guard, number, each, derived.NEARLY_ALL, with_conditions=False) for each in groups
        ):
            guard.hold(f"One or two people make up nearly all of the product of {number} and another term.")


def model_rows(
    guard: Guard,
    terms: s.Terms,
    levels: dict[Expr, Grouping],
    others: Sequence[Expr],
    needed: Sequence[Expr] = (),
    checks_counts: bool = True,
    is_weighted: bool = False,
) -> Used:
    """The rows of a fit. `others` are added up beside its terms, as an outcome is, and `needed` must only be known.

    `is_weighted` says that each row counts by a weight that depends on its values, as in all but a linear model.
    """
    every = [*terms, *((s.Factor("", each),) for each in others)]
    selection = guard.select(*dict.fromkeys(each.value for term in every for each in term), *needed)
    for value in dict.fromkeys(each.value for term in every for each in term if each.coding == "number"):
        derived.finite(guard, value, selection.rows)
    if guard.min_cell == 1:
        return guard.for_sums(selection, ())
    found = [_term(guard, each, levels) for each in every]
    splits = _splits(guard, found, checks_counts)
    measured, values = (
        [each.number for each in found if each.number and each.is_measured],
        [each.number for each in found if each.number],
    )
    check_padding(guard, measured, guard.counted(selection).rows, [*levels, *values])
    if is_weighted and not guard.is_waived:
        selection = _without_lone_pairs(guard, selection, found[: len(terms)])
    used = guard.for_sums(selection, splits)
    numbers = list(dict.fromkeys(each.number for each in found if each.number))
    crafted = [each for each in levels if not is_plain(each)]
    derived.check_derived(guard, [*(each for each in numbers if each.args), *crafted], used.rows)
    for number in numbers:
        if (
            not number.args
            and not derived.two_groups(guard, number)
            and guard.is_dominated(guard.frame.numbers(number), used.rows)
        ):
            guard.hold(f"One or two people make up nearly all of the spread of {number}.")
    _check_products(guard, numbers, used.rows, [each for term in found for each in term.splits])
    return used


def prepare(
    spec: s.Spec, terms: s.Terms, others: Sequence[Expr], needed: Sequence[Expr] = (), is_weighted: bool = True
) -> Rounds[tuple[Design, Tally, UsedRows]]:
    """Finds the levels that the cohort has at any site. The function gives a site's rows, through `Guard.kept`."""
    found: list[Grouping] = yield from groupings(spec, *grouped_values(terms))
    widest = len(Design(terms, found).names) + 1

    def used(guard: Guard) -> Used:
        own = model_rows(guard, terms, {each.value: each for each in found}, others, needed, is_weighted=is_weighted)
        if 0 < guard.table.count(own.rows) < PEOPLE_FOR_EACH_TERM * widest:
            guard.hold(f"The model has fewer than {PEOPLE_FOR_EACH_TERM} people for each of its {widest} terms.")
        return own

    def sizes(guard: Guard) -> np.ndarray:
        rows = guard.kept(used).rows
        counts = (np.bincount(each.codes(guard.frame)[rows], minlength=len(each.levels)) for each in found)
        return np.concatenate([guard.tally(guard.kept(used)), *counts])

    totals = yield Sum(sizes, whole=True)
    if not totals[0]:
        raise AnalysisError("no row of the cohort has all of the model's columns; widen it, or use fewer of them")
    present = np.split(totals[4:] > 0, np.cumsum([len(each.levels) for each in found]))
    kept = (
        Grouping(each.value, tuple(level for level, has in zip(each.levels, its, strict=True) if has))
        for each, its in zip(found, present, strict=False)
    )
    return Design(terms, kept), Tally.of(totals), used
