"""Rounds in which every site takes part, and can check what all the others sent.

A fit takes many small sums, and each site must see their totals to work out the next step for itself, so that the
coordinator chooses nothing. The sites exchange keys once. In each round a site then signs its message, and the
coordinator passes all the messages to all the sites.

A message may be a number with a mask for each other site, which that site subtracts. So only the total can be read,
unless all the other sites collude. No site may drop out, and so nothing is secret-shared, as it is in `site.py`.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from syftnode.crypto.secure_sum.errors import SecureSumError
from syftnode.crypto.secure_sum.masks import agree, public_key
from syftnode.crypto.secure_sum.terms import Advert, is_bytes
from syftnode.crypto.stream import KEY_BYTES

Signed = tuple[bytes, bytes]
"""A message and its signature."""


def _statement(*fields: Any) -> bytes:
    """Its length differs from that of every statement of `SumTerms`."""
    body = json.dumps(["lockstep", *fields], default=bytes.hex).encode()
    return b"syftnode secure sum 1\0" + hashlib.sha256(body).digest()


def _verify(key: bytes, signature: bytes, statement: bytes, site: str) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, statement)
    except (InvalidSignature, ValueError):
        raise SecureSumError(f"site {site!r} did not sign this for the same analysis, sites and round") from None


def attestation(result: bytes) -> bytes:
    """What a site signs to say that a run which it took part in gave this result."""
    return _statement("result", hashlib.sha256(result).digest())


class Roster:
    """The sites' keys for one run. They are fresh, so no message of another run is accepted."""

    def __init__(self, subject: bytes, identities: Mapping[str, bytes], adverts: Any) -> None:
        """`adverts` has each site's, in the order of `identities`."""
        self.sites = list(identities)
        self.adverts: list[Advert] = [tuple(each) for each in self._one_each(adverts, KEY_BYTES, KEY_BYTES, None)]
        for (site, identity), (mask_key, signing_key, signature) in zip(identities.items(), self.adverts, strict=True):
            _verify(identity, signature, _statement("keys", subject, site, mask_key, signing_key), site)
        self.digest = _statement("roster", subject, self.sites, self.adverts)

    def _one_each(self, rows: Any, *sizes: int | None) -> Any:
        if isinstance(rows, tuple | list) and len(rows) == len(self.sites) and all(is_bytes(r, *sizes) for r in rows):
            return rows
        raise SecureSumError("a round needs one well-formed message from each site")

    def statement(self, site: str, number: int, message: bytes) -> bytes:
        return _statement("message", self.digest, site, number, hashlib.sha256(message).digest())

    def opened(self, number: int, signed: Any) -> list[bytes]:
        """Each site's message in that round."""
        rows = self._one_each(signed, None, None)
        for site, advert, (message, signature) in zip(self.sites, self.adverts, rows, strict=True):
            _verify(advert[1], signature, self.statement(site, number, message), site)
        return [message for message, _ in rows]


class Member:
    """One site, in one run. It must mask only one number in each round."""

    def __init__(self, subject: bytes, site: str, sign: Callable[[bytes], bytes]) -> None:
        self._site, self._secret, self._signing = site, secrets.token_bytes(KEY_BYTES), Ed25519PrivateKey.generate()
        keys = public_key(self._secret), self._signing.public_key().public_bytes_raw()
        self.advert: Advert = (*keys, sign(_statement("keys", subject, site, *keys)))
        self.pairs: dict[str, tuple[bytes, int]] = {}
        """For each other site, the key that only the two have, and the sign that this one gives its masks."""

    def join(self, roster: Roster) -> None:
        if roster.adverts[roster.sites.index(self._site)] != self.advert:
            raise SecureSumError("the roster does not hold this site's own keys")
        self._roster = roster
        self.pairs = {
            other: (agree(self._secret, advert[0], roster.digest), 1 if self._site < other else -1)
            for other, advert in zip(roster.sites, roster.adverts, strict=True)
            if other != self._site
        }

    def masked(self, number: int, plain: bytes) -> bytes:
        """`plain` is one unsigned little-endian number."""
        pairs = self.pairs.values()
        masks = ((hashlib.shake_256(key + number.to_bytes(8)).digest(len(plain)), sign) for key, sign in pairs)
        total = int.from_bytes(plain, "little") + sum(sign * int.from_bytes(mask, "little") for mask, sign in masks)
        return _wrapped(total, len(plain))

    def signed(self, number: int, message: bytes) -> Signed:
        return message, self._signing.sign(self._roster.statement(self._site, number, message))


def _wrapped(total: int, size: int) -> bytes:
    return (total & ((1 << 8 * size) - 1)).to_bytes(size, "little")


def added(numbers: Sequence[bytes]) -> bytes:
    """The total of every site's number, in which the masks cancel."""
    if len(set(map(len, numbers))) != 1:
        raise SecureSumError("the sites sent sums of different lengths; check that they run the same release")
    return _wrapped(sum(int.from_bytes(each, "little") for each in numbers), len(numbers[0]))
