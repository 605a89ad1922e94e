"""Writes what is left of a budget."""

from decimal import ROUND_FLOOR, Context

_DIGITS = Context(prec=6, rounding=ROUND_FLOOR)


def rounded_down(left: float) -> str:
    """As `{left:g}`, but never more than there is, so that a request for that much fits."""
    return f"{float(_DIGITS.create_decimal(repr(float(left)))):g}"
