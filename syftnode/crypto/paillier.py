"""Paillier's cryptosystem (Eurocrypt 1999) with the generator n + 1, on signed integers.

A fresh encryption takes its randomness as a power of one fixed base, with an exponent of half the modulus's length
(Damgård, Jurik and Nielsen, 2010), so a table of powers replaces every squaring. Nothing here runs in
constant time.
"""

import secrets
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import gmpy2
from gmpy2 import mpz

# A smaller modulus could be factored. With a larger one, a peer's key would make each operation take seconds.
MIN_BITS, MAX_BITS = 2048, 8192


@dataclass(frozen=True)
class PublicKey:
    """Encrypts, and may be sent to anybody."""

    n: int

    def __post_init__(self) -> None:
        if not MIN_BITS <= self.bits <= MAX_BITS or self.n < 0 or self.n % 2 == 0:
            raise ValueError(f"a Paillier modulus is odd, and has from {MIN_BITS} to {MAX_BITS} bits")

    @property
    def bits(self) -> int:
        return self.n.bit_length()

    @property
    def square(self) -> Any:
        return _square(self.n)

    def encode(self, value: int) -> Any:
        """A ciphertext with no randomness. It hides nothing until it is multiplied into a real one."""
        return 1 + mpz(value) % self.n * self.n

    def encrypt(self, value: int) -> Any:
        ciphertext, square, table = self.encode(value), self.square, _powers(self.n)
        for powers, digit in zip(table, secrets.token_bytes(len(table)), strict=True):
            ciphertext = ciphertext * powers[digit] % square
        return ciphertext

    def refresh(self, ciphertext: Any) -> Any:
        """The same value under uniform randomness, from which not even the key's holder can tell how it was made."""
        return ciphertext * gmpy2.powmod(1 + secrets.randbelow(self.n - 1), self.n, self.square) % self.square

    def __repr__(self) -> str:
        return f"PublicKey({self.bits} bits, ...{self.n % 16**8:08x})"


@lru_cache(maxsize=16)
def _square(n: int) -> Any:
    return mpz(n) ** 2


@lru_cache(maxsize=2)  # At 2048 bits a table takes 18 MB.
def _powers(n: int) -> list[list[Any]]:
    """For each byte of an exponent, the fixed base's 256 powers."""
    square = _square(n)
    base = gmpy2.powmod(-((1 + secrets.randbelow(n - 1)) ** 2) % n, n, square)
    table = []
    for _ in range(-(-n.bit_length() // 16)):
        powers = [mpz(1)]
        for _ in range(256):
            powers.append(powers[-1] * base % square)
        base = powers.pop()
        table.append(powers)
    return table


class _Factor:
    """Decryption modulo one prime."""

    def __init__(self, prime: int, other: int) -> None:
        self.prime, self._square = mpz(prime), mpz(prime) ** 2
        self._inverse = gmpy2.invert(-other, prime)

    def residue(self, ciphertext: Any) -> Any:
        power = gmpy2.powmod(ciphertext, self.prime - 1, self._square)
        return (power - 1) // self.prime * self._inverse % self.prime


@dataclass(frozen=True)
class PrivateKey:
    """It cannot be sent. To keep one, store `p` and `q` where you keep secrets."""

    p: int = field(repr=False)
    q: int = field(repr=False)

    def __post_init__(self) -> None:
        if self.p == self.q or not (gmpy2.is_prime(self.p) and gmpy2.is_prime(self.q)):
            raise ValueError("a Paillier private key is two different primes")

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.p * self.q)

    def decrypt(self, ciphertext: Any) -> int:
        first, second = _Factor(self.p, self.q), _Factor(self.q, self.p)
        low = first.residue(ciphertext)
        high = (second.residue(ciphertext) - low) * gmpy2.invert(self.p, self.q) % self.q
        return _signed(int(low + high * self.p), self.p * self.q)

    def decrypt_short(self, ciphertext: Any) -> int:
        """Decrypts a value below p / 2 in half the time. For a larger one it returns the residue modulo p, which
        reveals p, so the caller must check that the result has a form that no such residue can be made to have."""
        return _signed(int(_Factor(self.p, self.q).residue(ciphertext)), self.p)


def _signed(residue: int, modulus: int) -> int:
    return residue - modulus if 2 * residue > modulus else residue


def _prime(bits: int) -> int:
    """It is 3 modulo 4, and its top two bits are set, so that the product of two has all its bits."""
    while True:
        candidate = secrets.randbits(bits) | 3 << (bits - 2) | 3
        if gmpy2.is_prime(candidate, 40):
            return candidate


def keygen(n_length: int) -> tuple[PublicKey, PrivateKey]:
    if not MIN_BITS <= n_length <= MAX_BITS or n_length % 2:
        raise ValueError(f"a Paillier key has an even number of bits, from {MIN_BITS} to {MAX_BITS}")
    p = _prime(n_length // 2)
    while gmpy2.gcd(p - 1, (q := _prime(n_length // 2)) - 1) != 2:
        pass
    private = PrivateKey(p, q)
    return private.public, private
