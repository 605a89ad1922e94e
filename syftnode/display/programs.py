"""Plans, runs and evaluations. A plan shows its code and the shapes of its state, and none of the state's values."""

import math
from collections.abc import Sequence

from syftnode.display.markup import AMBER, GREY, Html, badge, badges, card, element, escape, facts, join, listing, table
from syftnode.display.remote import pointer_facts
from syftnode.federated.history import Run
from syftnode.federated.measures import Evaluation, numbers_of
from syftnode.plans.printing import tensor_type
from syftnode.tensors.programs import Plan, PointerPlan

_WIDTH, _HEIGHT, _MARGIN = 220, 60, 4
_CURVES, _POINTS, _ROUNDS, _MATRIX_CLASSES = 4, 400, 10, 12
_CURVE_COLOUR = "#3b82d6"


def plan(held: Plan | PointerPlan) -> Html:
    if isinstance(held, PointerPlan):
        kind, labels = "Pointer to the plan", pointer_facts(held)
    else:
        kind, labels = "Plan", {"Tags": badges(sorted(held.tags)), "Description": held.description}
    if not held.is_built:
        return card(kind, held.name, badge("not built", AMBER), facts(labels))
    program = held.program
    parameters = sum(math.prod(slot.shape) for slot in program.state if slot.parameter)
    known = {
        **labels,
        "Takes": ", ".join(tensor_type(*each) for each in program.inputs),
        "Parameters": f"{parameters:,}" if parameters else None,
    }
    return card(kind, held.name, None, facts(known), listing(str(held), "The program"))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _curve(name: str, values: Sequence[float | None]) -> Html:
    points = [(at, value) for at, value in enumerate(values) if value is not None and math.isfinite(value)]
    if len(points) < 2:
        return Html()
    low, high = min(value for _, value in points), max(value for _, value in points)
    places = " ".join(
        f"{_MARGIN + _WIDTH * at / (len(values) - 1):.1f},"
        f"{_MARGIN + _HEIGHT * ((high - value) / (high - low) if high > low else 0.5):.1f}"
        for at, value in [*points[: -1 : len(points) // _POINTS + 1], points[-1]]
    )
    drawing = Html(
        f'<svg width="{_WIDTH + 2 * _MARGIN}" height="{_HEIGHT + 2 * _MARGIN}" aria-hidden="true" '
        f'style="display:block;border-left:1px solid rgba({GREY},.5);border-bottom:1px solid rgba({GREY},.5)">'
        f'<polyline points="{places}" fill="none" stroke="{_CURVE_COLOUR}" stroke-width="2"/></svg>'
    )
    caption = join([escape(name, 30), f": {_number(points[0][1])} → {_number(points[-1][1])}"])
    return element("div", "display:inline-block;margin:8px 20px 4px 0", caption, drawing)


def run(record: Run) -> Html:
    history = {name: values for name, values in record.history.items() if any(each is not None for each in values)}
    shown = dict(list(history.items())[:_CURVES])
    dropped = {site: reason for each in record.rounds for site, reason in each.dropped.items()}
    known = {
        "Sites": badges(sorted({site for each in record.rounds for site in each.participants})),
        "Classes": badges(record.classes),
        "Epsilon spent": badges([f"{site}: {epsilon:.3g}" for site, epsilon in record.epsilon.items()]),
        "Dropped from a round": badges([f"{site}: {reason}" for site, reason in dropped.items()]),
        "Best round": str(record.best_round or ""),
        "Test": badges([f"{name}: {each:.4g}" for name, each in record.test.numbers.items()] if record.test else []),
        "Time": f"{sum(each.seconds for each in record.rounds):.1f} s",
    }
    rows = [
        (
            each.number,
            f"{len(each.participants)} of {len(each.participants) + len(each.dropped)}",
            *(_number(values[at]) for values in shown.values()),
        )
        for at, each in enumerate(record.rounds)
    ]
    curves = element("div", "", *(_curve(name, values) for name, values in shown.items()))
    title = f"{len(rows):,} round{'s' * (len(rows) != 1)}"
    return card("Run of", title, None, facts(known), curves, table(("Round", "Sites", *shown), rows, _ROUNDS))


def evaluation(scores: Evaluation) -> Html:
    others = [name for name in scores.numbers if name not in ("loss", "accuracy")]
    rows = [
        (name, f"{each.rows:,}", *map(_number, map(numbers_of(each).get, ("loss", "accuracy", *others))))
        for name, each in [*(scores.sites or {}).items(), (element("b", "", "Overall"), scores)]
    ]
    body = [table(("Site", "Rows", "Loss", "Accuracy", *others), rows)]
    if scores.confusion is not None and len(scores.confusion) <= _MATRIX_CLASSES:
        counts = scores.confusion.tolist()
        names = scores.classes if len(scores.classes) == len(counts) else [str(at) for at in range(len(counts))]
        matrix = [(name, *row) for name, row in zip(names, counts, strict=True)]
        body.append(table(("True (rows), predicted (columns)", *names), matrix))
    return card("Evaluation on", f"{scores.rows:,} rows", None, *body)
