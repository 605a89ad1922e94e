"""Turns a formula into a model's terms. patsy parses it and chooses the codings, as for statsmodels."""

import ast
import re
from typing import Any, NamedTuple

import patsy

from syftnode.analysis.parsing import MAX_CHARACTERS, syntax_tree
from syftnode.analysis.table import Table
from syftnode.datasets.expressions import Expr, number_text
from syftnode.protocol.errors import AnalysisError
from syftnode.stats import specs as s

_QUOTED = re.compile(r"`([^`]*)`")
_MAX_CROSSINGS = 12  # in one product of `*`, which doubles the terms


class Formula(NamedTuple):
    outcome: Expr | None
    intercept: bool
    terms: s.Terms


def _reference(node: ast.expr) -> Any:
    match node:
        case ast.Name("Treatment") | ast.Call(ast.Name("Treatment"), [], []):
            return None
        case ast.Call(ast.Name("Treatment"), [given], []) | ast.Call(
            ast.Name("Treatment"), [], [ast.keyword("reference", given)]
        ):
            try:
                found = ast.literal_eval(given)
                return found if isinstance(found, str) else float(found)
            except (ValueError, TypeError):
                pass
    raise AnalysisError(
        f"the coding {ast.unparse(node)[:80]} is not offered; choose a reference with Treatment('label')"
    )


def _factor(table: Table, code: str) -> s.Factor:
    """A categorical one's coding is settled later."""
    match syntax_tree(code):
        case ast.Call(ast.Name("C"), [node, *coding], []) if len(coding) < 2:
            value, reference = table._expression(node), _reference(coding[0]) if coding else None
            if isinstance(reference, float) and table._type(value) == "category":
                reference = number_text(reference)
            return s.Factor(code, value, "all levels", reference)
        case node:
            value = table._expression(node)
            return s.Factor(code, value, "number" if table._type(value) in ("number", "date") else "all levels")


def _described(formula: str) -> Any:
    if not isinstance(formula, str) or len(formula) > MAX_CHARACTERS:
        raise AnalysisError(
            f"a formula is text of up to {MAX_CHARACTERS:,} characters, such as 'relapse ~ age + C(grade)'"
        )
    if re.search(
        rf"\)\s*\*\*\s*([4-9]|\d\d)|(\*[^+~*]*){{{_MAX_CROSSINGS}}}",
        re.sub(r"I\((?:[^()]|\([^()]*\))*\)", "x", formula),
    ):
        raise AnalysisError(
            f"the formula has more than {s.MAX_COLUMNS} terms; write out the interactions that you want"
        )
    try:
        return patsy.ModelDesc.from_formula(_QUOTED.sub(lambda name: f"Q({name[1]!r})", formula))
    except (patsy.PatsyError, SyntaxError, RecursionError, AssertionError, EOFError) as error:
        cause = getattr(error, "message", "it is malformed")
        raise AnalysisError(
            f"{formula[:200]!r} is not a formula ({cause}); write it as 'relapse ~ age + C(grade)'"
        ) from None


def parse(table: Table, formula: str) -> Formula:
    described = _described(formula)
    left = [factor.code for term in described.lhs_termlist for factor in term.factors]
    if len(left) > 1:
        raise AnalysisError("a formula has one outcome; put arithmetic inside I(...)")
    if len(described.rhs_termlist) > s.MAX_COLUMNS:
        raise AnalysisError(
            f"the formula has more than {s.MAX_COLUMNS} terms; write out the interactions that you want"
        )
    factors = {each.code: _factor(table, each.code) for term in described.rhs_termlist for each in term.factors}
    # Codings depend only on which factors are categorical, so patsy is shown three rows of its own.
    terms = [patsy.Term([patsy.LookupFactor(each.code) for each in term.factors]) for term in described.rhs_termlist]
    rows = {code: [1.0, 2.0, 3.0] if each.coding == "number" else ["a", "b", "b"] for code, each in factors.items()}
    (design,) = patsy.design_matrix_builders([terms], lambda: iter([rows]), patsy.EvalEnvironment([]))

    def coded(part: Any, factor: Any) -> s.Factor:
        own, contrasts = factors[factor.name()], part.contrast_matrices.get(factor)
        is_reduced = contrasts is not None and contrasts.matrix.shape[1] == 1
        return s.Factor(own.label, own.value, "against a reference", own.reference) if is_reduced else own

    parts = (part for parts in design.term_codings.values() for part in parts)
    found = tuple(tuple(coded(part, each) for each in part.factors) for part in parts if part.factors)
    outcome = table._expression(syntax_tree(left[0])) if left else None
    return Formula(outcome, patsy.INTERCEPT in described.rhs_termlist, found)
