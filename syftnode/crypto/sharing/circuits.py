"""A chain of rounded products of one shared array, at one round for each product in its depth and one more.

`truncate` leaves a value as a public number less a mask, which is one of two that the dealer knows. That is the form
that Beaver's product needs. So the dealer shares the masks' products, for each choice, and a product takes no round of
its own. The holders see only what `truncate` shows them. Source: Patra, Schneider, Suresh and Yalame, "ABY2.0" (2021),
for products of values that stay masked.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from syftnode.crypto.sharing.arithmetic import chosen, divide_masked
from syftnode.crypto.sharing.party import Party, Protocol
from syftnode.crypto.sharing.ring import Words
from syftnode.crypto.stream import WORD

Term = tuple[int, ...]  # a coefficient, and the numbers of up to two earlier values that it multiplies
Wire = tuple[Term, ...]


class _Value(NamedTuple):
    """`public - mask`. A holder has its share of the mask, and the dealer has only the two that it may be."""

    mask: Words
    public: Words
    choice: Words


def evaluate(party: Party, x: Words, divisor: int, wires: tuple[Wire, ...]) -> Protocol[Words]:
    """x is value 0. Each wire makes the next: the sum of its terms, truncated by the divisor. The result is the last.

    x and each of the sums must be within 2**62. Wires that follow each other and are independent take one round.
    """
    last_use = {used: number for number, wire in enumerate(wires, 1) for _, *factors in wire for used in factors}
    values = dict(enumerate((yield from _divide(party, x.reshape(1, -1), 1))))
    for layer in _layers(wires):
        sums = np.zeros((len(layer), x.size), WORD)
        for row, number in zip(sums, layer, strict=True):
            for coefficient, *factors in wires[number - 1]:
                term = yield from _product(party, [values[each] for each in factors], len(set(factors)) == 1)
                if term is not None:
                    row += term if coefficient == 1 else term * (coefficient % 2**64)
        values = {number: value for number, value in values.items() if last_use.get(number, 0) > layer[-1]}
        values.update(zip(layer, (yield from _divide(party, sums, divisor)), strict=True))
    return x if party.is_dealer else _share(party, values[len(wires)])


def _layers(wires: tuple[Wire, ...]) -> Iterator[range]:
    first = 1
    for number, wire in enumerate(wires, 1):
        if any(used >= first for _, *factors in wire for used in factors):
            yield range(first, number)
            first = number
    yield range(first, len(wires) + 1)


def _divide(party: Party, rows: Words, divisor: int) -> Protocol[list[_Value]]:
    masks, public, choice = yield from divide_masked(party, rows, np.array([divisor], WORD))
    return [_Value(masks[..., row, :], public[row], choice[row]) for row in range(len(rows))]


def _share(party: Party, value: _Value) -> Words:
    return value.public - value.mask if party.is_first else -value.mask


def _product(party: Party, factors: list[_Value], is_square: bool) -> Protocol[Words | None]:
    """A holder's share of the product of none, one or two values."""
    if len(factors) < 2:
        if party.is_dealer:
            return None
        return _share(party, factors[0]) if factors else np.array([party.is_first], WORD)
    x, y = factors
    if party.is_dealer:
        yield party.deal(x.mask * y.mask if is_square else x.mask * y.mask[:, None])
        return None
    crossed = yield from party.dealt((2, x.mask.size) if is_square else (2, 2, x.mask.size))
    if not is_square:
        crossed = chosen(crossed, y.choice)
    return x.public * _share(party, y) - y.public * x.mask + chosen(crossed, x.choice)
