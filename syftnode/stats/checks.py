"""All that can be wrong with an analysis, given only a site's schema. The client and the site both check it."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import pairwise

import msgspec

from syftnode.crypto.secure_sum.lockstep import attestation
from syftnode.datasets.expressions import Expr, type_of
from syftnode.privacy.secure_sum import verifier
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import fold, fold_label, listed
from syftnode.stats import specs as s

NUMERIC, GROUPING, _ANY = ("number", "condition"), ("category", "condition", "number"), ()
Roles = list[tuple[Expr | None, tuple[str, ...]]]
"""Expressions, each with the types that it may have."""
_WAYS_OUT = {
    "category": "compare it with one of its labels, or use it as a group",
    "date": "take its year(), or subtract another date to get days",
}


def column_type(types: Mapping[str, str], name: str) -> str:
    """`types` has the type of each column that expressions can use."""
    if found := types.get(name) or next((its for each, its in types.items() if fold(each) == fold(name)), None):
        return found
    raise AnalysisError(f"there is no column {name[:80]!r} of numbers, dates or labels; there are {listed(types)}")


def _roles(analysis: s.Analysis) -> Roles:
    def factors(terms: s.Terms) -> Roles:
        return [(each.value, NUMERIC if each.coding == "number" else GROUPING) for term in terms for each in term]

    match analysis:
        case s.Describe(values, by):
            return [*((each, (*NUMERIC, "category")) for each in values), (by, GROUPING)]
        case s.TableOne(values, categories, by):
            return [*((each, NUMERIC) for each in values), *((each, GROUPING) for each in (*categories, by))]
        case s.TTest(value, by):
            return [(value, NUMERIC), (by, GROUPING)]
        case s.Crosstab(index, columns):
            return [(index, GROUPING), (columns, GROUPING)]
        case s.Histogram(value):
            return [(value, NUMERIC)]
        case s.Correlation(values):
            return [(each, NUMERIC) for each in values]
        case s.Glm(_, outcome, terms, _, offset):
            return [(outcome, NUMERIC), (offset, NUMERIC), *factors(terms)]
        case s.Evaluate(model):
            return _roles(model)
        case s.Cox(terms, time, event):
            return [(time, NUMERIC), (event, NUMERIC), *factors(terms)]
        case s.KaplanMeier(time, event, by):
            return [(time, NUMERIC), (event, NUMERIC), (by, GROUPING)]
    return []


def _check_noise(analysis: s.Analysis, noise: s.Noise, types: Mapping[str, str]) -> None:
    match analysis:
        case s.Histogram(_, int()):
            raise AnalysisError("edges taken from the data would give it away; pass range=(low, high), or the edges")
        case s.Describe(values, by, bounds):
            groupings = int(by is not None)
            if any(type_of(each, partial(column_type, types)) == "category" for each in values):
                raise AnalysisError("a noised summary is of numbers; count a category's labels with crosstab()")
            if len(bounds) != len(values) or any(each and not -1e100 < each[0] < each[1] < 1e100 for each in bounds):
                raise AnalysisError("bounds must be two finite numbers that rise, chosen without looking at the data")
        case s.Count() | s.Histogram() | s.Crosstab():
            groupings = 2 * isinstance(analysis, s.Crosstab)
        case _:
            raise AnalysisError("only count, describe, crosstab and histogram can be noised; leave out epsilon")
    for levels in noise.levels:  # Otherwise one row could change the group that another is found in.
        keys = [fold_label(each) if isinstance(each, str) else each for each in levels]
        if len(set(keys)) != len(keys) or any(each != each for each in keys):
            raise AnalysisError("a group's levels must all differ, and none may be NaN")
    if len(noise.levels) != groupings or not 0 < math.prod(map(len, noise.levels)) <= s.MAX_CELLS:
        raise AnalysisError(f"a noised table needs the levels of each of its groups, and at most {s.MAX_CELLS} cells")


def encoded(spec: s.Spec) -> bytes:
    """As it is filed. Raises if a node could not read it."""
    subject = msgspec.msgpack.encode(spec)
    s.decode(subject, s.Spec, "the analysis")
    return subject


def cohort_roles(steps: Iterable[s.Step], has_people: bool) -> Roles:
    roles: Roles = []
    for step in steps:
        allowed = {s.Where: ("condition",), s.FirstPerPerson: ("number", "date")}.get(type(step), _ANY)
        roles += [(each, allowed) for each in s.expressions_in(step)]
        if isinstance(step, s.FirstPerPerson) and not has_people:
            raise AnalysisError("the dataset does not say whose each row is; ask its owner to give it an --id")
    return roles


def check_roles(roles: Roles, types: Mapping[str, str], operators: int = s.MAX_OPERATORS) -> None:
    for expr, allowed in roles:
        if expr and (found := type_of(expr, partial(column_type, types))) not in allowed and allowed:
            way_out = _WAYS_OUT.get(found, "compare it with something, as in `smoker == 1`")
            raise AnalysisError(f"{str(expr)[:200]} is a {found}, and a {allowed[0]} is needed here; {way_out}")
    if sum(bool(node.args) for each in {expr for expr, _ in roles if expr} for node in each.nodes()) > operators:
        raise AnalysisError(f"a job may have {operators:,} operators, with its assigned names written out")


def check(spec: s.Spec, types: Mapping[str, str], has_people: bool) -> None:
    roles = _roles(spec.analysis)
    if len(roles) > 2 * s.MAX_COLUMNS:
        raise AnalysisError(f"an analysis may have {s.MAX_COLUMNS} columns; make several")
    check_roles(roles + cohort_roles(spec.cohort, has_people), types)
    match spec.analysis:
        case s.Histogram(_, tuple(edges)) if not all(low < high for low, high in pairwise(edges)):
            raise AnalysisError("a histogram's edges must rise")
        case s.Evaluate(witness=witness, signature=signature) as evaluation:
            if len(witness) != 1 or not verifier(witness)(
                next(iter(witness)), attestation(evaluation.fitted), signature
            ):
                raise AnalysisError("only a model that sites have fitted can be evaluated; call evaluate() on a fit")
        case s.Cox(()) | s.Glm(terms=(), intercept=False):
            raise AnalysisError("the model has no term; name at least one column")
    if spec.noise:
        _check_noise(spec.analysis, spec.noise, types)
