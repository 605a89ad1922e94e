"""An analysis in plain sentences, for its steward. They are made of the spec alone, and of none of its labels."""

from collections.abc import Iterable, Mapping
from functools import partial

from syftnode.datasets.expressions import Expr, number_text, type_of
from syftnode.stats import specs as s
from syftnode.stats.checks import column_type
from syftnode.stats.design import grouped_values

_FAMILIES = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}


def in_words(items: Iterable[object]) -> str:
    *others, last = list(map(str, items)) or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def _named(expr: Expr) -> str:
    return f"whether {expr}" if expr.op in ("<", "<=", ">", ">=", "==", "!=", "in", "and", "or", "not") else str(expr)


def named_values(values: Iterable[Expr]) -> str:
    return in_words(map(_named, values))


def _terms(terms: s.Terms) -> str:
    return in_words(dict.fromkeys(" by ".join(_named(each.value) for each in term) for term in terms))


def _by(by: Expr | None) -> str:
    return f", by {_named(by)}" if by else ""


def _model(model: s.Glm) -> str:
    offset = f", with the offset {model.offset}" if model.offset else ""
    terms = _terms(model.terms) if model.terms else "a constant"
    return f"{_FAMILIES[model.family]} regression of {_named(model.outcome)} on {terms}{offset}"


def what(analysis: s.Analysis) -> str:
    match analysis:
        case s.Describe(values, by):
            return f"The count, mean, deviation and quartiles of {named_values(values)}{_by(by)}"
        case s.TableOne(values, categories, by):
            return f"A table of baseline characteristics: {named_values((*values, *categories))}{_by(by)}"
        case s.TTest(value, by):
            return f"A t test of {_named(value)}{_by(by)}"
        case s.Crosstab(index, columns):
            kind = "A chi-squared test" if isinstance(analysis, s.ChiSquared) else "A cross-table"
            return f"{kind} of {_named(index)} by {_named(columns)}"
        case s.Histogram(value, int(bins)):
            return f"A histogram of {_named(value)}, in about {bins} bins"
        case s.Histogram(value, tuple(edges)):
            return f"A histogram of {_named(value)}, with edges at {in_words(map(number_text, edges))}"
        case s.Correlation(values):
            return f"The correlations of {named_values(values)}"
        case s.Glm():
            return f"A {_model(analysis)}"
        case s.Evaluate(model, witness=witness):
            return f"How well a {_model(model)} predicts, as it was fitted at {in_words(map(repr, witness))}"
        case s.Cox(terms, time, event):
            return f"A Cox regression on {_terms(terms)}, with the time {time} and the event {event}"
        case s.KaplanMeier(time, event, by):
            return f"Kaplan-Meier survival{_by(by)}, with the time {time} and the event {event}"
    return "The number of rows, and of people"


def _step(step: s.Step) -> str:
    match step:
        case s.Where(condition):
            return f"rows where {condition}"
        case s.DropGaps(values):
            return f"rows with a value for {in_words(values)}"
        case s.FirstPerPerson(order):
            return f"each person's row with the lowest {order}"
    share = step.fraction if step.held_out else 1 - step.fraction
    return f"a random {100 * share:.10g}% of the people (split {step.seed})"


def cohort(steps: Iterable[s.Step]) -> str:
    return "; of those, ".join(map(_step, steps)) or "all rows"


def sentence(spec: s.Spec, types: Mapping[str, str]) -> str:
    """`types` has each column's."""
    terms = getattr(getattr(spec.analysis, "model", spec.analysis), "terms", ())
    grouped = [*grouped_values(terms), *getattr(spec.analysis, "categories", ())]
    coded = [each for each in grouped if type_of(each, partial(column_type, types)) == "number"]
    note = f" Each value of {in_words(coded)} is a group of its own." * bool(coded)
    return f"{what(spec.analysis)}, among {cohort(spec.cohort)}.{note}"


def leaves(spec: s.Spec) -> list[str]:
    """What is sent from the node, beside how many people were used."""
    blurred = "values in order, as the rounded means of blocks of the smallest group's size"
    quartiles = "the exact quartiles, which are single people's values" if spec.is_exact else blurred
    if spec.noise:
        return ["counts and sums, each with random noise added"]
    match spec.analysis:
        case s.Describe() | s.TableOne():
            return ["counts, sums and sums of squares", quartiles]
        case s.TTest() | s.Correlation():
            return ["counts, sums, and sums of squares and products"]
        case s.Histogram(_, int()):
            return ["counts", "the lowest and highest value" if spec.is_exact else blurred]
        case s.Glm() | s.Cox():
            return ["counts and sums, and for each step of the fit the sums that give the next step"]
        case s.Evaluate(s.Glm("binomial")):
            return ["every prediction, with its outcome" if spec.is_exact else f"for each outcome, predicted {blurred}"]
        case s.Evaluate():
            return ["the sums of the errors, and of their squares"]
        case s.KaplanMeier():
            return ["every person's time and event" if spec.is_exact else f"for each group and outcome, time {blurred}"]
    return ["counts"]
