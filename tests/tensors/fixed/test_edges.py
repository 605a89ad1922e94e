"""Arithmetic at the edges of each storage's range, against exact fractions: within its rounding, or a RangeError."""

import operator
from fractions import Fraction

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import syftnode as sy
from tests.tensors.fixed.values import UNIT, from_units, units

LARGEST = 2**63 - 1
near_powers = st.builds(
    lambda bits, offset, sign: sign * min(2**bits + offset, LARGEST),
    st.integers(0, 63),
    st.integers(-2, 2),
    st.sampled_from([-1, 1]),
)
edges = near_powers | st.integers(-LARGEST, LARGEST) | st.integers(-3 * UNIT, 3 * UNIT)

# On tensors, and on their units in the last place.
OPERATORS = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, lambda a, b: Fraction(a * b, UNIT)),
    "matmul": (lambda a, b: a.expand(1, 3) @ b.expand(3), lambda a, b: Fraction(3 * a * b, UNIT)),
    "div": (operator.truediv, lambda a, b: Fraction(a * UNIT, b) if b else None),
    "scale": (lambda a, b: a * -0.37, lambda a, b: a * Fraction(-37, 100)),
    "mean": (lambda a, b: torch.stack([a, b, a]).mean(0), lambda a, b: Fraction(2 * a + b, 3)),
    "less": (operator.lt, lambda a, b: (a < b) * UNIT),
    "max": (torch.maximum, max),
    "abs": (lambda a, b: a.abs(), lambda a, b: abs(a)),
    "floor": (lambda a, b: a.floor(), lambda a, b: a // UNIT * UNIT),
    "round": (lambda a, b: a.round(), lambda a, b: round(Fraction(a, UNIT)) * UNIT),
}


def attempt(op, *operands):
    try:
        return units(op(*operands))[0]
    except sy.RangeError:
        return None


@pytest.mark.parametrize("name", OPERATORS)
@given(a=edges, b=edges)
@example(a=-15, b=UNIT // 10)
@example(a=LARGEST, b=1)
@example(a=-LARGEST - 1, b=-UNIT)
@example(a=-5 * UNIT // 2, b=0)
@settings(max_examples=15)
def test_plain_storage_is_within_half_a_unit_or_raises(name, a, b):
    check_plain(name, a, b)


def check_plain(name, a, b):
    op, exact = OPERATORS[name]
    expected = exact(a, b)
    for storage, room in (("int64", 2**60), ("crt", 2**256)):
        actual = attempt(op, from_units([a], storage), from_units([b], storage))
        if actual is None:
            assert expected is None or max(abs(expected), abs(a), abs(b)) > room
        else:
            assert abs(actual - expected) <= Fraction(1, 2)


def check_shared(parties, name, a, b):
    op, exact = OPERATORS[name]
    expected = exact(a, b)
    actual = attempt(op, *(from_units([each]).share(*parties[:2], crypto_provider=parties[2]) for each in (a, b)))
    if actual is None:
        assert expected is None or max(abs(a), abs(b)) > 2**35 or abs(expected) > 2**42
    else:
        assert abs(actual - expected) < 1.01 + (abs(expected) * 1e-8 if name == "div" else 0)


@pytest.mark.parametrize("name", OPERATORS)
@given(a=edges, b=edges)
@example(a=-(2**35), b=2**21)
@settings(max_examples=4)
def test_shares_are_within_a_unit_or_raise(parties, name, a, b):
    check_shared(parties, name, a, b)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATORS)
@given(a=edges, b=edges)
@settings(max_examples=150)
def test_every_storage_at_length(parties, name, a, b):
    check_plain(name, a, b)
    check_shared(parties, name, a, b)


@pytest.mark.parametrize("holders", [2, 3, 5])
@pytest.mark.parametrize("size", [1000, pytest.param(10**6, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_six_over_three_and_zero_times_zero(holders, size):
    *nodes, dealer = (sy.VirtualWorker(id=str(number)) for number in range(holders + 1))
    for chunk in torch.ones(size).split(100_000):
        six, three, zero = ((chunk * n).fix_precision().share(*nodes, crypto_provider=dealer) for n in (6, 3, 0))
        assert ((six / three).get().child - 2 * UNIT).abs().max() <= 1
        assert (six / 3).get().child.eq(2 * UNIT).all()
        assert not (zero * zero).get().child.any()


def test_shared_truncation_has_no_bias(hide):
    """Or many small steps of SGD would add up to nothing, or to a drift."""
    for sign in (1, -1):
        small = (hide(torch.full((20_000,), sign / UNIT)) * 0.3).get().child
        assert small.double().mean().item() == pytest.approx(sign * 0.3, abs=0.02)
