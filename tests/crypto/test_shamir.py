import secrets
from itertools import combinations

import pytest
import sympy

from syftnode.crypto import shamir


def test_the_modulus_is_the_first_prime_above_every_secret():
    assert sympy.nextprime(2**256) == shamir.PRIME


@pytest.mark.parametrize("secret", [bytes(32), b"\xff" * 32, secrets.token_bytes(32)], ids=["0", "max", "random"])
def test_any_three_of_five_shares_give_the_secret_and_two_do_not(secret):
    shares = shamir.split(secret, 3, [1, 2, 3, 5, 9])
    assert {shamir.Combiner(points).combine(shares) for points in combinations(shares, 3)} == {secret}
    assert secret not in {shamir.Combiner(points).combine(shares) for points in combinations(shares, 2)}


@pytest.mark.parametrize(("threshold", "points"), [(2, [0, 1]), (3, [1, 2]), (0, [1]), (2, [1, 1])])
def test_unsafe_splits_are_refused(threshold, points):
    with pytest.raises(shamir.ShareError):
        shamir.split(bytes(32), threshold, points)
