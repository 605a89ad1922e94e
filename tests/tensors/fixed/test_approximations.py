"""Functions of shared values, over all of the range that docs/encrypted.md states, and beyond it."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import syftnode as sy
from syftnode.tensors.fixed import circuits, shares
from syftnode.tensors.shared import group_session
from tests.tensors.fixed.values import UNIT, assert_near, floats


def on_grid(*parts):
    return (torch.cat(parts).double() * UNIT).round() / UNIT


POWERS = torch.tensor([(2**bits + step) / UNIT for bits in range(1, 48) for step in (-1, 0, 1)], dtype=torch.float64)
POSITIVE = on_grid(torch.logspace(-5, 12.3, 200), torch.linspace(0.01, 100, 200), POWERS)
ANY = on_grid(torch.linspace(-25, 25, 501), POSITIVE[::5], -POSITIVE[::5])


@pytest.fixture(autouse=True)
def _proofs_are_checked(monkeypatch):
    """Open every value for which a bound is claimed, since a false claim could go unnoticed until it wraps."""
    product, assume, circuit = (getattr(shares.SharesBackend, name) for name in ("product", "assume", "circuit"))

    def largest(x):
        return torch.as_tensor(x.get() if isinstance(x, sy.AdditiveSharingTensor) else x).double().abs()

    def checked_product(backend, op, args, divisor, bound):
        assert bound is None or (largest(args[0]) * largest(args[1]) <= bound).all()
        return product(backend, op, args, divisor, bound)

    def checked_assume(backend, x, bound):
        assert (largest(x) <= bound).all()
        return assume(backend, x, bound)

    def checked_circuit(backend, x, divisor, wires):
        values = [x.get().double()]
        for wire in wires:
            terms = [math.prod([float(factor), *(values[each] for each in used)]) for factor, *used in wire]
            values.append(torch.as_tensor(sum(terms)) / divisor)
            assert (values[-1].abs() * divisor < 0.9 * 2**62).all()
        return circuit(backend, x, divisor, wires)

    monkeypatch.setattr(shares.SharesBackend, "circuit", checked_circuit)
    monkeypatch.setattr(shares.SharesBackend, "product", checked_product)
    monkeypatch.setattr(shares.SharesBackend, "assume", checked_assume)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (torch.exp, ANY[ANY <= 20]),
        (torch.log, POSITIVE),
        (torch.reciprocal, torch.cat([POSITIVE, -POSITIVE])),
        (torch.sqrt, F.pad(POSITIVE, (1, 0))),
        (torch.rsqrt, POSITIVE),
        (lambda x: x**0.3, POSITIVE),
        (torch.sigmoid, ANY),
        (torch.tanh, ANY),
        (F.softplus, ANY),
        (F.logsigmoid, ANY),
        (F.elu, ANY),
        (lambda x: x.softmax(1), ANY[:600].view(-1, 10)),
        (lambda x: x.log_softmax(0), ANY[:600].view(-1, 10)),
    ],
)
def test_a_function_is_right_over_its_range(encode, function, x):
    assert_near(function(encode(x)), function(x), 1.02, 2e-7)


@pytest.mark.parametrize("terms", [1, 2, 3, 100, circuits.MOST_INVERTED, circuits.MOST_INVERTED + 1])
def test_softmax_from_one_likely_class_to_all_alike(hide, terms):
    x = on_grid(torch.tensor([0, 1e-5, 0.7, 2, 5, 7, 30]))[:, None] * (torch.arange(terms) == 0)
    assert_near(hide(x).softmax(1), x.softmax(1), 0.03)


def test_a_reciprocal_is_right_to_the_last_bits_for_every_length_of_row():
    for most in range(2, circuits.MOST_INVERTED + 1):
        values = [x := np.linspace(1 - 1e-6, most * (1 + 1e-6), 101) * circuits.ONE]
        for wire in circuits.reciprocal(most):
            total = sum(math.prod([float(factor), *(values[each] for each in used)]) for factor, *used in wire)
            values.append(np.floor(total / circuits.ONE))
        assert np.abs(values[-1] - circuits.ONE**2 / x).max() < 4


def test_gelu(encode):
    x = ANY[:501]
    assert_near(F.gelu(encode(x)), F.gelu(x), 7)


def test_quotients_up_to_their_limit(hide):
    dividend, divisor = torch.cartesian_prod(ANY[501::3], torch.cat([POSITIVE[::17], -POSITIVE[::19]])).unbind(1)
    dividend = torch.cat([dividend.clamp(-5e8 * divisor.abs(), 5e8 * divisor.abs()), 5e8 * POWERS[:50]])
    divisor = torch.cat([divisor, POWERS[:50]])
    assert_near(hide(dividend) / hide(divisor), dividend / divisor, 1.02, 1e-8)


def test_saturation_is_exact(hide):
    far = hide(torch.tensor([-2e12, -1e4, -23.0, 23.0, 1e4, 2e12]).repeat(200, 1))
    assert floats(far.sigmoid()).unique(dim=0).tolist() == [[0, 0, 0, 1, 1, 1]]
    assert floats(far.tanh()).unique(dim=0).tolist() == [[-1, -1, -1, 1, 1, 1]]
    assert not floats(far[:, :3].exp()).any()
    assert not floats(far[:, 1:5].softmax(1))[:, :3].any()


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (torch.log, 0),
        (torch.log, -1),
        (torch.log, 1e-7),
        (torch.sqrt, -1e-5),
        (torch.rsqrt, 0),
        (torch.reciprocal, 0),
        (lambda x: x / x, 0),
        (lambda x: x / 0, 1),
        (lambda x: x / torch.tensor([1.0, 0.0]), 1),
        (torch.exp, 200),
    ],
)
def test_outside_its_domain_a_function_raises(encode, function, value):
    with pytest.raises(sy.RangeError):
        floats(function(encode(torch.tensor([1.0, value]))))


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (torch.exp, 20.001),
        (torch.log, 2e13),
        (lambda x: x**2.5, 1e4),
        (lambda x: 2e9 / x, 1),
        (lambda x: -2e4 / x, 1e-5),
    ],
)
def test_past_the_range_of_shares_a_function_raises(hide, function, value):
    with pytest.raises(sy.RangeError):
        floats(function(hide(torch.tensor([1.0, value]))))


@pytest.mark.parametrize(("base", "digits"), [(10, 0), (2, 16), (10, 8)])
def test_other_precisions(parties, base, digits):
    x = torch.arange(1.0, 11.0, dtype=torch.float64)
    shared = x.fix_precision(base, digits).share(*parties[:2], crypto_provider=parties[2])
    for function in (torch.exp, torch.log, torch.reciprocal, torch.tanh):
        torch.testing.assert_close(floats(function(shared)), function(x), rtol=2e-7, atol=base**-digits + 1e-7)


@pytest.mark.parametrize("rows", [6, pytest.param(None, marks=pytest.mark.slow)])
def test_the_manual_counts_rounds_rightly(hide, monkeypatch, rows):
    ask_each, messages = group_session.ask_each, []

    def counting(nodes, questions):
        answers = ask_each(nodes, questions)
        messages.extend(seat for seat, _ in getattr(answers.get(0), "mail", ()) if seat == 1)
        return answers

    monkeypatch.setattr(group_session, "ask_each", counting)
    page = (Path(__file__).parents[3] / "docs" / "encrypted.md").read_text()
    stated, counted = re.findall(r"^\| `(.*)` \| (\d+) \| (\d+) \|$", page, re.MULTILINE)[:rows], []
    for expression, *_ in stated:
        counted.append(row := [expression])
        for options in ({}, {"bound": 20}):
            operands = {name: hide(torch.arange(1.0, 11.0), **options) for name in "xy"}
            messages.clear()
            eval(expression, operands)
            row.append(str(len(messages)))
    assert len(stated) > 5
    assert counted == list(map(list, stated))
