"""A site's half of a secure sum, as steps that any kind of job can answer.

The job computes a vector in a step of its own, and answers that step with `SecureSumSite.advertise()`. It passes each
later step in `STEPS` to `SecureSumSite.answer`. `federated/secure_sum.py` is the coordinator's half, and
`crypto/secure_sum` is the protocol.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from syftnode.crypto.secure_sum import SecureSumError, SumSite, SumTerms
from syftnode.crypto.secure_sum.terms import Advert, Sign, Verify
from syftnode.protocol.errors import TrainingError

STEPS = ("share", "mask", "confirm", "reveal")


class Keys(NamedTuple):
    public: bytes
    sign: Sign
    sealing: bytes  # encrypts what the coordinator stores for the site

    @classmethod
    def from_secret(cls, secret: bytes) -> "Keys":
        key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(b"signing" + secret).digest())
        return cls(key.public_key().public_bytes_raw(), key.sign, hashlib.sha256(b"sealing" + secret).digest())


def verifier(participants: Mapping[str, bytes]) -> Verify:
    """Checks signatures against each site's public key."""

    def verify(site: str, statement: bytes, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(participants[site]).verify(signature, statement)
        except (InvalidSignature, KeyError, ValueError):
            return False
        return True

    return verify


@contextmanager
def typed_errors(where: str = "") -> Iterator[None]:
    """Turns the protocol's errors, including those of invalid `SumTerms`, into errors that have a wire code."""
    try:
        yield
    except SecureSumError as error:
        raise TrainingError(f"secure aggregation failed{where}: {error}") from None


class SecureSumSite:
    """Adds `weight * vector` to one sum. The vector is floating-point arrays, end to end, of `terms.length` in all.

    Two sums over different sites reveal their difference, so make only one of these for a job and round.
    """

    def __init__(
        self,
        terms: SumTerms,
        site: str,
        keys: Keys,
        participants: Mapping[str, bytes],
        vector: Sequence[np.ndarray],
        weight: int = 1,
        sealed: bytes | None = None,
    ) -> None:
        """`sealed` goes to the coordinator with the masked vector, for it to store. The job must have encrypted it."""
        with typed_errors():
            self._site = SumSite(terms, site, keys.sign, verifier(participants))
        self._vector, self._weight, self._sealed = vector, weight, sealed

    def advertise(self) -> Advert:
        """The first answer: this site's two keys for this sum, and its signature on them."""
        with typed_errors():
            return self._site.advertise()

    def answer(self, step: str, given: Any) -> Any:
        """Each of `STEPS` is answered once, in order. `given` is whatever the coordinator sent."""
        if step not in STEPS:
            raise TrainingError(f"a secure sum has no step {step[:20]!r}")
        with typed_errors():
            return self._mask(given) if step == "mask" else getattr(self._site, step)(given)

    def _mask(self, shares: Any) -> dict[str, Any]:
        words = self._site.mask(shares, self._vector, self._weight)
        self._vector = ()  # It may be as large as a model.
        return {"words": torch.from_numpy(words.view(np.int64)), "sealed": self._sealed}
