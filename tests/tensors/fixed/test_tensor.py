"""Encoding, mixing, aliasing and travel."""

import copy
import math
from fractions import Fraction

import pytest
import torch

import syftnode as sy
from tests.tensors.fixed.values import assert_near, floats

X = torch.tensor([[1.5, -2.25, 0.0], [0.125, 4.0, -0.5]])


@pytest.mark.parametrize("storage", ["int64", "crt"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_a_round_trip_keeps_values_and_dtype(storage, dtype):
    fixed = X.to(dtype).fix_prec(storage=storage)
    assert (fixed.dtype, fixed.shape) == (dtype, X.shape)
    assert isinstance(fixed, sy.CRTPrecisionTensor) == (storage == "crt")
    torch.testing.assert_close(fixed.float_prec(), X.to(dtype), rtol=0, atol=0)


def test_base_and_digits():
    x = torch.tensor([0.1, -0.2346])
    assert x.fix_precision(precision_fractional=3).child.tolist() == [100, -235]
    assert x.fix_precision(base=2, precision_fractional=4).child.tolist() == [2, -4]
    assert x.fix_precision().float_precision().equal(x)
    assert sy.FixedPrecisionTensor(precision_fractional=1).on(x).child.tolist() == [1, -2]
    assert repr(x.fix_precision()) == "FixedPrecisionTensor(base=10, precision_fractional=5) > tensor([ 10000, -23460])"


@pytest.mark.parametrize(
    "options",
    [{"base": 1}, {"base": 2.0}, {"precision_fractional": -1}, {"precision_fractional": 10**9}, {"storage": "large"}],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(sy.EncodingError):
        X.fix_precision(**options)


@pytest.mark.parametrize("storage", ["int64", "crt"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e80])
def test_what_has_no_encoding_is_refused(storage, value):
    bad, fixed = torch.tensor([1, value], dtype=torch.float64), torch.ones(2).fix_precision(storage=storage)
    for attempt in (lambda: bad.fix_precision(storage=storage), lambda: fixed + bad, lambda: fixed * value):
        with pytest.raises(sy.RangeError):
            attempt()


def test_a_number_too_large_for_shares_is_refused(hide):
    for attempt in (lambda x: x < 1e30, lambda x: x + 1e30, lambda x: x * 1e30, lambda x: x.fill_(1e30)):
        with pytest.raises(sy.RangeError):
            attempt(hide(X))


def test_four_million_squared(hide):
    x = torch.tensor([4e6, -4e6])
    for storage in ("int64", "crt"):
        assert (x.fix_precision(storage=storage) * x.abs().fix_precision(storage=storage)).tolist() == [1.6e13, -1.6e13]
    with pytest.raises(sy.RangeError):
        (hide(x) * hide(x)).get()
    with pytest.raises(sy.RangeError, match="storage='crt'"):
        x.fix_precision() ** 3


def test_residues_are_exact_beyond_64_bits():
    x = torch.tensor([2**62 + 1, -(3**39)]).fix_precision(storage="crt")
    assert (x * x * x + 1).tolist() == [(2**62 + 1) ** 3 + 1, 1 - 3**117]
    assert (x @ x).item() == (2**62 + 1) ** 2 + 3**78
    assert (x * 0.1).fractions() == [Fraction(2**62 + 1, 10), Fraction(-(3**39), 10)]
    assert (x**4 - x**4 + 2).pow(200).tolist() == [2**200] * 2  # what has cancelled takes no room
    with pytest.raises(sy.RangeError, match="256 bits"):
        x**5


@pytest.mark.parametrize("other", [{"precision_fractional": 4}, {"base": 2}, {"storage": "crt"}])
@pytest.mark.parametrize("op", [torch.add, torch.mul, torch.lt, torch.Tensor.copy_, lambda *both: torch.cat(both)])
def test_mismatched_precisions_are_refused(op, other):
    with pytest.raises(sy.EncodingError, match="cannot be mixed"):
        op(X.fix_precision(), X.fix_precision(**other))


@pytest.mark.parametrize("other", [3, -0.5, torch.tensor(2.5), torch.tensor([2, -4, 8]), torch.tensor([0.5, 2, -4])])
def test_plain_values_mix_in_on_either_side(encode, other):
    x = X + 0.25
    fixed = encode(x)
    for op in (lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / b, lambda a, b: a < b):
        assert_near(op(fixed, other), op(x, other), 4)
        assert_near(op(other, fixed), op(other, x), 4)


def test_a_number_below_the_precision_still_multiplies(encode):
    assert_near(encode(X * 1e6) * 1.5e-7, X * 0.15)
    assert_near(encode(X) / 1e-7, X.double() * 1e7)
    assert_near(3e6 / encode(torch.tensor(2e6)), torch.tensor(1.5))


def test_an_operator_without_a_rule_never_sees_the_encoding(encode):
    for attempt in (torch.sin, torch.sort, torch.linalg.pinv, lambda x: x.view(torch.int32), lambda x: x.int()):
        with pytest.raises(sy.OperatorNotAllowedError):
            attempt(encode(X))


def test_views_alias_and_results_do_not(encode):
    def program(x):
        row, results = x[1], [x * 1, x + 0, x.to(torch.float64), x.sum(()), x**1]
        row.mul_(-2.5)
        x.t()[0] += torch.tensor([1.0, 2.0])
        x[x > 3] = 7
        x[0, 1:] = 0.5
        x.unsqueeze_(0).div_(2)
        return [x, row, *results]

    for actual, expected in zip(program(encode(X)), program(X.clone()), strict=True):
        assert_near(actual, expected)


def test_a_shared_index_stays_secret(parties, hide):
    index = torch.tensor([[2], [0]])
    for secret in (hide(index), index.share(*parties[:2], crypto_provider=parties[2])):
        assert_near(hide(X).gather(1, secret), X.gather(1, index), 0)
        assert_near(X.scatter(1, secret, hide(-X)), X.scatter(1, index, -X), 0)
        assert_near(hide(X > 0).scatter(1, secret, hide(X < 0)), (X > 0).scatter(1, index, X < 0), 0)
        with pytest.raises(sy.OperatorNotAllowedError):
            hide(X > 0).scatter_add(1, secret, hide(X > 0))


def test_fixed_values_are_never_written_into_a_plain_tensor(encode):
    plain = X.clone()
    for attempt in (plain.add_, plain.copy_, lambda x: torch.neg(x, out=plain)):
        with pytest.raises(sy.EncodingError):
            attempt(encode(X))
    assert plain.equal(X)


def test_a_failed_write_changes_nothing():
    x = torch.tensor([1.0, 9e13]).fix_precision()
    before = x.child.clone()
    with pytest.raises(sy.RangeError):
        x *= 2
    assert x.child.equal(before)


def test_shared_values_cannot_be_read_by_accident(hide):
    x = hide(torch.tensor([123.0]))
    for attempt in (x.item, x.tolist, x.numpy, x.float_precision, lambda: bool(x > 0)):
        with pytest.raises(sy.EncodingError, match=r"get\(\)"):
            attempt()
    with pytest.raises(sy.OperatorNotAllowedError):
        x[x > 0]
    assert "123" not in repr(x)


def test_gradients_pass_through_every_verb(hide):
    x = X.clone().requires_grad_()
    (hide(x * 2) ** 2).get().float_precision().sum().backward()
    assert x.grad.equal(8 * X)
    leaf = hide(X, requires_grad=True)
    leaf.sum(0).backward(torch.tensor([1.0, 2.0, 3.0]))
    assert leaf.is_leaf
    assert floats(leaf.grad).tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("codec", ["msgpack", "json"])
@pytest.mark.parametrize("storage", ["int64", "crt"])
def test_it_serializes_and_copies(codec, storage):
    fixed = X.double().fix_precision(base=2, precision_fractional=9, storage=storage).t()
    for x in (fixed.requires_grad_(), fixed > 0, fixed.argmax()):
        for back in (sy.serde.deserialize(sy.serde.serialize(x, codec=codec), codec=codec), copy.deepcopy(x)):
            assert (repr(back), back.fractions()) == (repr(x), x.fractions())


@pytest.mark.parametrize(
    "settings",
    [
        {"scale": 7},
        {"scale": 3 * 10**5},
        {"scale": -(10**5)},
        {"scale": 1.5},
        {"scale": 10**5, "stands_for": torch.bool},
    ],
)
def test_settings_that_make_no_sense_are_refused(settings):
    with pytest.raises(sy.EncodingError):
        sy.FixedPrecisionTensor(torch.tensor([1]), **settings)


@pytest.mark.parametrize("storage", ["int64", "crt"])
def test_it_works_behind_a_pointer(alice, storage):
    pointer = X.fix_precision(storage=storage).send(alice)
    assert_near((pointer @ pointer.t() / 4).relu().get(), (X @ X.t() / 4).relu())


def test_a_pointer_is_encoded_and_checked_on_its_node(alice):
    fixed = X.send(alice).fix_precision()
    assert fixed.location is alice
    assert_near((fixed @ fixed.t() / 4 - 1).sigmoid(), (X @ X.t() / 4 - 1).sigmoid(), 2)
    assert (fixed * -1.5).float_precision().get().equal(X * -1.5)
    for attempt in (lambda: fixed * 1e14, (X / 0).send(alice).fix_precision):
        with pytest.raises(sy.RangeError):
            attempt()


def test_sharing_a_pointer_opens_only_at_the_second_get(parties, hide):
    still_shared = hide(X.send(parties[0])).get()
    assert isinstance(still_shared.child, sy.AdditiveSharingTensor)
    assert still_shared.get().float_precision().equal(X)


def test_a_ciphertexts_scale_grows_instead_of_being_truncated():
    public, private = sy.keygen()
    assert (torch.tensor([10.1]).encrypt(public) * 1.1).decrypt(private).equal(torch.tensor([11.11]))
    weights, secret = torch.tensor([0.3, -1.7, 2.0]), X.encrypt(public)
    torch.testing.assert_close(
        ((secret @ weights) / 3 + secret.mean()).decrypt(private), X @ weights / 3 + X.mean(), atol=1e-5, rtol=0
    )
    for attempt in (lambda: secret.mul_(1.1), secret.relu, secret.exp, lambda: secret * secret):
        with pytest.raises(sy.SyftError):
            attempt()
    assert secret.decrypt(private).equal(X)
