"""What a trace assumed of the free sizes: as formulas while a plan is built, and as Operations inside it."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]

from syftnode.plans import numbers
from syftnode.protocol.errors import PlanError
from syftnode.protocol.messages import Operation, Ref

# Conditions that must all hold.
Clause = frozenset[Any]

# By the name of sympy's class, or of torch's subclass.
_FUNCTIONS = {
    **{"Add": "add", "Mul": "mul", "Max": "max", "Min": "min", "And": "and", "Or": "or", "Not": "not", "Abs": "abs"},
    **{"Equality": "eq", "Unequality": "ne", "StrictLessThan": "lt", "LessThan": "le"},
    **{"StrictGreaterThan": "gt", "GreaterThan": "ge", "Pow": "pow", "PowByNatural": "pow", "FloatPow": "pow"},
    **{"FloorDiv": "floordiv", "CleanDiv": "floordiv", "Mod": "mod", "PythonMod": "mod", "ToFloat": "float"},
    **{"IntTrueDiv": "truediv", "FloatTrueDiv": "truediv", "TruncToInt": "trunc", "FloorToInt": "floor"},
    **{"CeilToInt": "ceil", "RoundToInt": "round", "OpaqueUnaryFn_sqrt": "sqrt", "floor": "floor", "ceiling": "ceil"},
}


@functools.cache
def size(number: int) -> Any:
    """The free size of that number, from 0."""
    return sympy.Symbol(f"size{number}", integer=True, nonnegative=True)


def simplified(clauses: Iterable[Clause], sizes: int) -> list[Clause]:
    """Merge two alternatives that differ in only one size, if together they admit every value of that size."""
    result = list(clauses)
    for symbol in map(size, range(sizes)):
        groups: dict[Clause, list[Clause]] = {}
        for clause in result:
            own = frozenset(each for each in clause if each.free_symbols == {symbol})
            groups.setdefault(clause - own, []).append(own)
        result = []
        for rest, alternatives in groups.items():
            start = _covered_from(alternatives, symbol)
            if start is None:
                result += [rest | own for own in alternatives]
            else:
                result.append(rest | {symbol >= start} if start else rest)
    return result


def _covered_from(alternatives: Sequence[Clause], symbol: Any) -> int | None:
    """The size from which the alternatives admit every size, if they admit no other. Only bounds are understood."""
    edges = {0}
    for each in itertools.chain(*alternatives):
        if not each.is_Relational or not (gap := each.lhs - each.rhs).is_polynomial(symbol):
            return None
        if gap.atoms(sympy.Function) or sympy.degree(gap, symbol) != 1:
            return None
        root = int(sympy.floor(-gap.coeff(symbol, 0) / gap.coeff(symbol, 1)))
        edges.update(edge for edge in (root, root + 1) if edge >= 0)
    # Nothing changes between one edge and the next.
    points = sorted(edges)
    admitted = [any(all(each.subs(symbol, point) for each in own) for own in alternatives) for point in points]
    return points[admitted.index(True)] if admitted[-1] and admitted == sorted(admitted) else None


def operations(clauses: Sequence[Clause], sizes: int) -> tuple[Operation, ...]:
    """A guard that is true if any of the clauses holds."""
    if not all(clauses):
        return ()
    guard: list[Operation] = []
    known: dict[Any, Any] = {size(number): Ref(number) for number in range(sizes)}

    def emit(name: str, *args: Any) -> Ref:
        guard.append(Operation(numbers.PREFIX + name, args, (sizes + len(guard),)))
        return Ref(sizes + len(guard) - 1)

    def join(name: str, operands: Iterable[Any]) -> Any:
        return functools.reduce(lambda left, right: emit(name, left, right), operands)

    def value(formula: Any) -> Any:
        if formula in known:
            return known[formula]
        if formula.is_Integer or formula.is_Float:
            return int(formula) if formula.is_Integer else float(formula)
        if formula.is_Rational:
            return emit("truediv", formula.p, formula.q)
        name = _FUNCTIONS.get(type(formula).__name__)
        if name is None:
            raise PlanError(f"it assumes {formula} of its inputs' sizes, which a plan cannot check; use fixed sizes")
        operands = [value(each) for each in formula.args]
        known[formula] = emit(name, *operands) if len(operands) == 1 else join(name, operands)
        return known[formula]

    join("or", [join("and", [value(each) for each in sorted(clause, key=str)]) for clause in clauses])
    return tuple(guard)
