"""Finds the routes of one mode, by tracing again at each size that no earlier trace admits."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sympy  # type: ignore[import-untyped]
import torch

from syftnode.plans.interpreter import PreparedRoute
from syftnode.plans.parts import Input, Route
from syftnode.plans.tracing import guards, internals, lowering
from syftnode.plans.tracing.lowering import Lowered
from syftnode.protocol.errors import PlanError

Sizes = tuple[int, ...]

# Stock modules need three or four. Code that has a case for every size gets the first few, and a shape error beyond.
_TRACES = 16
_SMALL_SIZES = range(1, 34)
_LARGEST_SAMPLE = 2**25  # elements


class Case(NamedTuple):
    """One trace, in terms of the plan's free sizes."""

    lowered: Lowered
    symbols: dict[Any, Any]  # the trace's own symbols, as free sizes
    fixed: dict[Any, Any]  # the free sizes that were not free in this trace
    clause: guards.Clause

    def settled(self, fixed: dict[Any, Any]) -> str:
        """The operations with each size written as its formula. Two cases that agree on this do the same."""
        values = {}
        for result, formula in self.lowered.formulas.items():
            if formula.free_symbols <= self.symbols.keys():
                formula = formula.xreplace(self.symbols).subs(fixed)
                values[result] = float(formula) if formula.is_Float else formula
        return repr(lowering.renamed(self.lowered.operations, self.lowered.output, values, 0))


class Branch(NamedTuple):
    case: Case
    clauses: list[guards.Clause]


def concrete(inputs: Sequence[Input], sizes: Sizes) -> list[Input]:
    return [Input(dtype, tuple(sizes[~size] if size < 0 else size for size in shape)) for dtype, shape in inputs]


def as_case(lowered: Lowered, inputs: Sequence[Input]) -> Case:
    traced = [
        (guards.size(~wanted), size)
        for each, shape in zip(inputs, lowered.shapes, strict=True)
        for wanted, size in zip(each.shape, shape, strict=True)
        if wanted < 0
    ]
    symbols: dict[Any, Any] = {}
    for free, size in traced:
        if (formula := internals.expression(size)).is_Symbol:
            symbols.setdefault(formula, free)
    found = [(free, internals.expression(size).xreplace(symbols)) for free, size in traced]
    fixed = {free: formula for free, formula in found if formula != free}
    conditions = [sympy.Eq(free, formula) for free, formula in found] + [free >= 2 for free in symbols.values()]
    symbolic = next((size for _, size in traced if isinstance(size, torch.SymInt)), None)
    for assumption in internals.assumptions(symbolic) if symbolic is not None else ():
        if assumption.free_symbols and assumption.free_symbols <= symbols.keys():
            conditions.append(assumption.xreplace(symbols))
        elif not assumption.free_symbols.isdisjoint(symbols):
            raise PlanError("its Python code compares a size with a value; use torch.where() or a mask")
    return Case(lowered, symbols, fixed, frozenset(each for each in conditions if each is not sympy.true))


def _probes(base: Sizes, branches: Sequence[Branch]) -> Iterator[Sizes]:
    """torch treats sizes of 0 and 1 apart, and any other number in a guard is likely to be where a new case begins."""
    conditions = [each for branch in branches for clause in branch.clauses for each in clause]
    edges = {abs(int(number)) + step for each in conditions for number in each.atoms(sympy.Integer) for step in (0, 1)}
    yield (1,) * len(base)
    for size in (*_SMALL_SIZES, *sorted(edges - {0}), 0):
        for position in range(len(base)):
            yield (*base[:position], size, *base[position + 1 :])
    yield from itertools.islice(itertools.product(*[(size, 1) for size in base]), _TRACES)


def explore(first: Case, inputs: Sequence[Input], base: Sizes, trace: Callable[[Sizes], Case]) -> list[Branch]:
    """`first` is the trace at the sizes `base`. A size at which the code fails is left without a route."""
    branches, tried = [Branch(first, [first.clause])], {base}

    def is_new(sizes: Sizes) -> bool:
        elements = sum(torch.Size(each.shape).numel() for each in concrete(inputs, sizes))
        is_affordable = elements <= _LARGEST_SAMPLE or all(new <= old for new, old in zip(sizes, base, strict=True))
        return sizes not in tried and is_affordable and not covered.admits(sizes)

    while len(tried) < _TRACES:
        clauses = [clause for branch in branches for clause in branch.clauses]
        covered = PreparedRoute(Route((), None, None, guards.operations(clauses, len(base))), 0)
        sizes = next(filter(is_new, _probes(base, branches)), None)
        if sizes is None:
            break
        tried.add(sizes)
        try:
            case = trace(sizes)
            guards.operations([case.clause], len(base))
        except PlanError:
            continue
        # An empty batch is worth admitting, but not worth a second copy of the operations.
        if not _widen(branches, case) and 0 not in sizes:
            branches.append(Branch(case, [case.clause]))
    return [Branch(case, guards.simplified(clauses, len(base))) for case, clauses in branches]


def _widen(branches: Sequence[Branch], case: Case) -> bool:
    """Let a branch that does the same as this case admit its sizes too, if there is one."""
    for branch in branches:
        # The branch's operations can serve only if they work out every size that this case leaves free.
        if branch.case.fixed.items() <= case.fixed.items() and _agree(branch.case, case):
            branch.clauses.append(case.clause)
            return True
    return False


def _agree(general: Case, special: Case) -> bool:
    try:
        return general.settled(special.fixed) == special.settled(special.fixed)
    except (ArithmeticError, AssertionError):
        return False  # One of the general case's formulas has no value at these sizes.
