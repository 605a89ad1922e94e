"""Each protocol against Python's integers, at the edges of its range, and what its parties see."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from syftnode.crypto.sharing import party, ring
from syftnode.crypto.sharing.arithmetic import GUARDED, guard_for
from syftnode.crypto.sharing.errors import OutOfRange
from syftnode.crypto.stream import random_words
from tests.crypto.sharing import parties
from tests.crypto.sharing.parties import Table

quickly = settings(max_examples=30)
TABLES = st.sampled_from([Table(holders) for holders in (2, 3, 5)])


def within(low, high):
    """Each is repeated, so that it meets many masks."""
    edges = [value for value in (low, low + 1, -1, 0, 1, high - 1, high) if low <= value <= high]
    return st.lists(st.integers(low, high), max_size=8).map(lambda more: [*edges, *more] * 20)


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


@quickly
@given(
    TABLES, within(-(2**62), 2**62), st.sampled_from([1, 2, 3, 1000, 2**16, 2**62, 2**63 - 1]) | st.integers(1, 2**62)
)
def test_truncation_is_exact_to_one_unit(table, values, divisor):
    results = table.run("truncate", (np.array(divisor),), values)
    assert all(result in (x // divisor, -(-x // divisor)) for x, result in zip(values, results, strict=True))
    assert table.rounds == 1


def test_truncation_has_no_bias():
    means = np.mean(Table(3).run("truncate", (np.array(1000),), [[250] * 40_000, [-250] * 40_000]), 1)
    assert means == pytest.approx([0.25, -0.25], abs=0.02)  # nine standard errors


@quickly
@given(TABLES, st.sampled_from([1, 2, 63]) | st.integers(1, 63), st.data())
def test_comparisons_are_exact(table, bits, data):
    values = data.draw(within(1 - 2**bits, 2**bits - 1))
    for name, test in (("is_negative", lambda x: x < 0), ("is_zero", lambda x: x == 0)):
        assert table.run(name, (bits,), values) == list(map(test, values))
        assert table.rounds == 2 + math.ceil(math.log2(bits))


@pytest.mark.parametrize("holders", [2, 3])
def test_signs_are_exact_at_every_length(holders):
    table = Table(holders)
    for bits in range(1, 64):
        sizes = [2**length - less for length in range(bits + 1) for less in (0, 1) if length < bits or less]
        values = [*sizes, *(-size for size in sizes), *(random_words(70).view(np.int64) >> 64 - bits).tolist()] * 5
        assert table.run("negative", (bits,), values) == [x < 0 for x in values]
        assert table.run("negative_part", (bits,), values) == [[x < 0 for x in values], [min(x, 0) for x in values]]
        assert table.rounds == (2 if bits == 1 else 3 if bits <= 16 else 4)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (65, 2)])
def test_signs_and_circuits_of_any_shape(shape):
    table, x = Table(2), np.full(shape, -3)
    assert table.run("negative_part", (40,), x) == [np.ones(shape).tolist(), x.tolist()]
    assert table.run("circuit", (1, (((1, 0, 0),), ((1, 0, 1),))), x) == (x**3).tolist()


@quickly
@given(TABLES, within(-(2**31), 2**31), st.sampled_from([2**31, 3**20]))
def test_a_circuit_rounds_each_wire_as_truncation_does(table, values, divisor):
    """The wires that come before the last are found by trying both roundings of each."""
    wires = (((1, 0, 0),), ((-7,), (2**30, 0)), ((1, 1, 2), (-3, 1), (-1, 2, 2)), ((1, 3, 0), (5,)))

    def possible(known, wires):
        if not wires:
            return {known[-1]}
        exact = sum(math.prod([factor, *(known[each] for each in used)]) for factor, *used in wires[0])
        return set().union(*(possible([*known, near], wires[1:]) for near in (exact // divisor, -(-exact // divisor))))

    results = table.run("circuit", (divisor, wires), values)
    assert all(result in possible([x], wires) for x, result in set(zip(values, results, strict=True)))
    assert table.rounds == 4


@quickly
@given(TABLES, st.integers(1, 64), within(-(2**63), 2**63 - 1))
def test_bits_are_those_of_twos_complement(table, count, values):
    assert table.run("bits", (count,), values) == [[x >> place & 1 for x in values] for place in range(count)]
    assert table.rounds <= 2 + math.ceil(math.log2(count))


@pytest.mark.parametrize("bits", [1, 2, 5, 48, 63])
@pytest.mark.parametrize("holders", [2, 3])
def test_tables_are_read_at_the_bit_length(holders, bits):
    table, tables = Table(holders), random_words(2 * (bits + 1)).view(np.int64).reshape(2, -1)
    values = [2**length - less for length in range(bits + 1) for less in (0, 1) if length < bits or less]
    assert table.run("by_bit_length", (tables,), values) == [[row[x.bit_length()] for x in values] for row in tables]
    assert table.rounds <= 2 + 2 * math.ceil(math.log2(bits))


@quickly
@given(TABLES, within(-(2**63), 2**63 - 1))
def test_products_wrap_as_the_ring_does(table, values):
    others = values[3:] + values[:3]
    assert table.run("multiply", (0,), values, others) == [wrapped(x * y) for x, y in zip(values, others, strict=True)]
    assert table.rounds == 1


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 17, 300, 33), (3, 5, 70, 9), (1, 2, 0, 2), (0, 2, 2, 2)])
def test_the_matrix_kernel_is_exact(shape):
    batch, rows, inner, columns = shape
    left = random_words(batch * rows * inner).reshape(batch, rows, inner)
    right = random_words(batch * inner * columns).reshape(batch, columns, inner).transpose(0, 2, 1)
    assert np.array_equal(ring.matmul(left, right), (left.astype(object) @ right.astype(object)) % 2**64)


@quickly
@given(TABLES, st.sampled_from([0, 61]) | st.integers(0, 61), st.data())
def test_a_check_passes_small_values_and_fails_on_one_large_one(table, bits, data):
    values = data.draw(within(-(2**bits), 2**bits))
    assert table.run("check", (bits, "too large"), values) == values
    assert table.rounds == 3
    for large in (3 << bits, -3 << bits, -(2**63), data.draw(st.integers(3 << bits, 2**63 - 1))):
        with pytest.raises(OutOfRange, match="too large"):
            table.run("check", (bits, "too large"), [*values, large, large])


@pytest.mark.parametrize("holders", [2, 3])
def test_a_check_for_zero(holders):
    table = Table(holders)
    assert table.run("check", (None, "no"), [0, 0]) == [0, 0]
    for values in ([1], [-(2**63)], [1, -1]):
        with pytest.raises(OutOfRange):
            table.run("check", (None, "no"), values)


@quickly
@given(TABLES, st.sampled_from([1, 7, 64]), st.integers(28, 50), st.data())
def test_a_guarded_product_is_right_or_raises(table, terms, bits, data):
    other = next(size for size in range(62, 0, -1) if guard_for(2**bits, 2**size, terms, table.holders) or size == 1)
    guard = guard_for(2**bits, 2**other, terms, table.holders)
    if guard is None:
        return
    size = data.draw(st.integers(0, other))
    pairs = [(2**bits, 2**other), (-(2**bits), 2**size), (2**bits, 2**59 // terms >> bits), (1, -(2**other))]
    pairs += [(2 ** min(64 - size, bits), 2**size), (data.draw(st.integers(-(2**bits), 2**bits)), 2**size - 1)]
    for x, y in pairs:
        try:
            result = table.run("matmul", (None, None, guard), [[[x] * terms]], [[[y]] * terms])
        except OutOfRange:
            assert abs(terms * x * y) > 2**59
        else:
            assert (result, table.rounds) == ([[[terms * x * y]]], 4)
            assert abs(terms * x * y) <= GUARDED


INTERACTIVE = [
    ("multiply", (0,), 2),
    ("multiply", (20,), 2),
    ("truncate", (np.array(10),), 1),
    ("is_negative", (8,), 1),
    ("negative", (8,), 1),
    ("negative", (50,), 1),
    ("negative_part", (47,), 1),
    ("circuit", (10, (((1, 0, 0),), ((1, 0, 1), (2, 1)))), 1),
    ("is_zero", (8,), 1),
    ("bits", (8,), 1),
    ("by_bit_length", (np.arange(9)[None],), 1),
    ("check", (4, "no"), 1),
]


@pytest.mark.parametrize(("name", "args", "inputs"), INTERACTIVE)
def test_all_that_is_said_is_fresh_and_looks_uniform_and_the_dealer_hears_nothing(name, args, inputs):
    table, seen = Table(2), []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        table.run(name, args, *[[3] * 4096] * inputs)
        assert {to for _, to, _ in table.said} == {0, 1}
        seen += [table.opened(), *(words for _, _, words in table.said if words.size > 2)]
        mine, theirs = ([words for sender, _, words in table.said if sender == holder] for holder in (0, 1))
        seen += [a ^ b for a, b in zip(mine[1:], theirs[1:], strict=True) if 2 < a.size < 4096]
    words = np.concatenate(seen)
    assert len(np.unique(words)) == len(words)
    ones = np.unpackbits(words.view(np.uint8)).reshape(-1, 64).mean(0)
    assert np.abs(ones - 0.5).max() < 4 / math.sqrt(len(words))  # eight standard errors


def test_opened_shares_are_masked_afresh(monkeypatch):
    monkeypatch.setattr(parties, "random_words", lambda size: np.zeros(size, np.uint64))
    table = Table(3)
    assert table.run("open", (), [5, 5]) == [5, 5]
    assert len(np.unique(table.shares)) == 6


def test_long_messages_travel_in_pieces(monkeypatch):
    monkeypatch.setattr(party, "PIECE_WORDS", 7)
    table = Table(3)
    assert table.run("multiply", (0,), range(50), range(50)) == [x * x for x in range(50)]
    assert max(words.size for _, _, words in table.said) == 7
