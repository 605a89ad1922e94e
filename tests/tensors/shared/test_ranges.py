"""Near the ends of 64 bits, a result is that of Python's integers or a RangeError, and no RangeError comes early."""

import contextlib
import operator

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import syftnode as sy
from syftnode.tensors.shared import primitives
from syftnode.tensors.shared.secret import step
from syftnode.tensors.shared.values import narrowed

SIZES = st.sampled_from([0, 1, 31, 32, 47, 48, 49, 59, 61, 62, 63]) | st.integers(0, 63)
NUMBERS = st.builds(
    lambda size, sign, nudge: min(max(sign * 2**size + nudge, -(2**63)), 2**63 - 1),
    SIZES,
    st.sampled_from([1, -1]),
    st.integers(-1, 1),
)


def outcome(compute):
    try:
        return compute().get().tolist()
    except sy.RangeError:
        return None


OPERATORS = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "lt": (operator.lt, operator.lt),
    "eq": (operator.eq, operator.eq),
    "maximum": (torch.maximum, max),
    "where": (lambda x, y: torch.where(x < 0, x, y), lambda x, y: x if x < 0 else y),
    "abs": (lambda x, y: x.abs() - y.relu(), lambda x, y: abs(x) - max(y, 0)),
    "sum": (lambda x, y: torch.stack([x, y] * 3).sum(), lambda x, y: 3 * (x + y)),
    "dot": (lambda x, y: x.expand(4) @ y.expand(4), lambda x, y: 4 * x * y),
}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("examples", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_right_or_raising(share, name, examples):
    draws = {"x": NUMBERS, "y": NUMBERS, "holders": st.sampled_from([2, 3]), "plain": st.booleans()}

    @settings(max_examples=examples)
    @given(st.fixed_dictionaries({**draws, "tight": st.booleans()}))
    def check(drawn):
        right_or_raising(share, name, **drawn)

    check()


def right_or_raising(share, name, x, y, holders, plain, tight):
    on_tensors, on_numbers = OPERATORS[name]
    left, right = (share(torch.tensor(each), holders, bound=abs(each) if tight else None) for each in (x, y))
    result = outcome(lambda: on_tensors(left, torch.tensor(y) if plain else right))
    assert result in (on_numbers(x, y), None)
    promised = 2**35 if name in ("mul", "dot") else 2**57
    assert result is not None or max(abs(x), abs(y)) > promised or abs(on_numbers(x, y)) > 2**59
    assert left.get().item() == x


@settings(max_examples=30)
@given(x=NUMBERS, y=NUMBERS.filter(bool))
def test_division_by_a_public_number(share, x, y):
    shared = share(torch.tensor(x))
    for divide in (operator.floordiv, operator.mod):
        result = outcome(lambda: divide(shared, y))  # noqa: B023
        assert result == divide(x, y) or (result is None and (abs(x) > 2**60 or y == -(2**63)))


def test_division_by_shared_numbers_at_the_edges(share):
    pairs = [(x, y) for x in (2**63 - 1, 1 - 2**63, 2**62, 0, -1) for y in (2**63 - 1, 1 - 2**63, 2**62 + 1, 3, -1)]
    x, y = (share(column, bound=2**63 - 1) for column in torch.tensor(pairs).unbind(1))
    assert (x // y).get().tolist() == [a // b for a, b in pairs]
    with pytest.raises(sy.RangeError, match="divisor is zero"):
        share(torch.tensor([1, 2]), bound=2) // share(torch.tensor([1, 0]))


@pytest.mark.parametrize("holders", [2, 3])
@pytest.mark.parametrize(("terms", "bits"), [(1, 37), (784, 31), (50_000, 27)])
def test_either_factor_may_be_as_large_as_the_manual_says(share, holders, terms, bits):
    large, small = 2**bits, (2**59 >> bits) // terms
    x, y = (share(torch.full((terms,), each), holders) for each in (large, -small))
    assert (x @ y).get().item() == (y @ x).get().item() == -terms * large * small


def test_repeated_doubling_and_squaring_raise_before_they_wrap(share):
    for grow, last in ((lambda x: x + x, 2**60), (lambda x: x * x, 3**32)):
        x, exact = share(torch.tensor(3)), 3
        with contextlib.suppress(sy.RangeError):
            while True:
                x = grow(x)
                assert x.get().item() == grow(exact)
                exact = grow(exact)
        assert exact >= last


def test_bounds_do_not_run_away_while_values_stay_small(share):
    x = share(torch.tensor([1, -1, 0]))
    for _ in range(20):
        x = x * x * x + x - x
    assert x.get().tolist() == [1, -1, 0]


def test_a_large_value_elsewhere_in_the_memory_does_not_matter(share):
    x = share(torch.tensor([2**62, 5]))
    assert (x[1] * x[1]).get().item() == 25
    assert outcome(lambda: x * x) is None


def test_the_bound_says_nothing_of_the_values(share):
    assert {share(torch.tensor([each])).bound for each in (0, -5, 10**9, 2**48)} == {2**48}
    assert (share(torch.tensor([3], dtype=torch.uint8)).bound, share(torch.tensor([True])).bound) == (255, 1)
    with pytest.raises(sy.RangeError, match="bound of 9"):
        share(torch.tensor([-10]), bound=9)


@pytest.mark.parametrize("holders", [2, 3, 5])
@pytest.mark.parametrize("count", [10**4, pytest.param(10**6, marks=pytest.mark.slow)])
def test_no_element_of_many_is_off(share, holders, count):
    unit = 10**5
    six, zero = share(torch.full((count,), 6 * unit), holders), share(torch.zeros(count, dtype=torch.int64), holders)
    assert (primitives.truncate(six, 3).get() == 2 * unit).all()
    assert ((six // 3).get() == 2 * unit).all()
    assert not primitives.product(torch.ops.aten.mul.Tensor, zero, zero, divisor=unit).get().any()


def test_the_primitives(share):
    x = share(torch.tensor([0, 1, 5, -0, 255]))
    small = sy.AdditiveSharingTensor.of(narrowed(x.secret(), 8))
    assert (small.bound, primitives.assume(x, 255).bound) == (768, 255)
    bits = sy.AdditiveSharingTensor.of(step("bits", (3,), [x.secret()], 1))
    assert bits.get().tolist() == [[0, 1, 1, 0, 1], [0, 0, 0, 0, 1], [0, 0, 1, 0, 1]]
    assert primitives.by_bit_length(small, [range(0, -11, -1)]).get().tolist() == [[0, -1, -3, 0, -8]]
    assert primitives.require(x >= 0, "negative").get().item() == 0
    with pytest.raises(sy.RangeError, match="not positive"):
        primitives.require(x > 0, "not positive")
    with pytest.raises(sy.RangeError):
        narrowed(x.secret(), 6)
