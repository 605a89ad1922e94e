"""The secret that each pair of parties agrees on, and the sealing of messages that somebody else carries."""

import hashlib
import secrets
from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from syftnode.crypto.secure_sum.errors import SecureSumError
from syftnode.crypto.secure_sum.masks import agree, public_key
from syftnode.crypto.sharing.errors import StepError
from syftnode.crypto.sharing.ring import Words
from syftnode.crypto.stream import KEY_BYTES, WORD

SIGNED_AS = b"syftnode sharing keys 1\0"
"""A node puts this before whatever it signs for a worker, so that the signature means nothing elsewhere."""


def derive(key: bytes, purpose: str) -> bytes:
    return hashlib.blake2s(purpose.encode(), key=key).digest()


def statement(context: bytes, index: int, public: bytes) -> bytes:
    """What a node signs: that this key is its own, as party `index` of this group."""
    return hashlib.sha256(hashlib.sha256(context).digest() + index.to_bytes(2) + public).digest()


def verify(signer: bytes, signature: bytes, signed: bytes) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(signer).verify(signature, SIGNED_AS + signed)
    except (InvalidSignature, ValueError):
        raise StepError("a party's key is not signed by its node") from None


class KeyPair:
    """X25519, made afresh for each group."""

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(KEY_BYTES)
        self.public = public_key(self._secret)

    def agree(self, index: int, publics: Sequence[bytes], context: bytes) -> dict[int, bytes]:
        """The secret with each other party. Two parties that were shown different lists do not agree on one."""
        if list(publics[index : index + 1]) != [self.public] or len(set(publics)) != len(publics):
            raise StepError("the list of the parties' keys lacks this party's own, or has one twice")
        purpose = SIGNED_AS + hashlib.sha256(context).digest() + b"".join(publics)
        try:
            return {other: agree(self._secret, key, purpose) for other, key in enumerate(publics) if other != index}
        except SecureSumError:
            raise StepError("a party's key is not a usable X25519 key") from None


class Seal:
    """AES-GCM for the messages from one party to another, which open only in their own step and in their order."""

    def __init__(self, key: bytes, sender: int) -> None:
        self._cipher = AESGCM(derive(key, f"seal {sender}"))
        self._number = self._count = 0

    def _nonce(self, number: int) -> bytes:
        if number < self._number:
            raise StepError("the steps of a group must come in order")
        self._count = self._count + 1 if number == self._number else 0
        self._number = number
        return number.to_bytes(8) + self._count.to_bytes(4)

    def close(self, number: int, words: Words) -> np.ndarray:
        return np.frombuffer(self._cipher.encrypt(self._nonce(number), words.view(np.uint8).data, None), np.uint8)

    def open(self, number: int, sealed: np.ndarray) -> Words:
        try:
            return np.frombuffer(self._cipher.decrypt(self._nonce(number), sealed.data, None), WORD)
        except (InvalidTag, ValueError):
            raise StepError("a message between the parties was changed, repeated or lost on its way") from None
