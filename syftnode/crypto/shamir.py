"""Shamir's secret sharing (1979) of 32-byte secrets. Fewer shares than the threshold say nothing of the secret."""

import secrets
from collections.abc import Iterable, Mapping

PRIME = 2**256 + 297
"""The first prime that is above every secret."""
SECRET_BYTES = 32
SHARE_BYTES = 33


class ShareError(ValueError):
    """A secret cannot be split as asked, or shares do not belong together."""


def split(secret: bytes, threshold: int, points: Iterable[int]) -> dict[int, bytes]:
    """One share for each point. Points are public, distinct and positive."""
    points = list(points)
    if len(secret) != SECRET_BYTES or not 1 <= threshold <= len(set(points)) or min(points) < 1:
        raise ShareError(f"sharing needs a {SECRET_BYTES}-byte secret and at least `threshold` positive points")
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]

    def at(point: int) -> bytes:
        value = 0
        for coefficient in coefficients:
            value = (value * point + coefficient) % PRIME
        return value.to_bytes(SHARE_BYTES)

    return {point: at(point) for point in points}


class Combiner:
    """Rebuilds any number of secrets from shares at the same points, of which there are at least the threshold."""

    def __init__(self, points: Iterable[int]) -> None:
        points = list(points)
        self._factors = {}
        for point in points:
            above = below = 1
            for other in points:
                if other != point:
                    above, below = above * other % PRIME, below * (other - point) % PRIME
            self._factors[point] = above * pow(below, -1, PRIME) % PRIME

    def combine(self, shares: Mapping[int, bytes]) -> bytes:
        value = sum(factor * int.from_bytes(shares[point]) for point, factor in self._factors.items()) % PRIME
        if value >> 8 * SECRET_BYTES:
            raise ShareError("the shares are not of one secret")
        return value.to_bytes(SECRET_BYTES)
