"""Keys that two sites agree on, and the masks that keys expand to."""

from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from syftnode.crypto.secure_sum.errors import SecureSumError
from syftnode.crypto.secure_sum.terms import SumTerms
from syftnode.crypto.stream import BLOCK, KEY_BYTES, WORD, KeyStream, blocks

Mask = tuple[bytes, bool]
"""A key, and whether its stream is added or else subtracted."""


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def agree(secret: bytes, public: bytes, purpose: bytes) -> bytes:
    try:
        shared = X25519PrivateKey.from_private_bytes(secret).exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise SecureSumError("a site's round key is not a usable X25519 key") from None
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=purpose).derive(shared)


def pair_mask(terms: SumTerms, site: str, secret: bytes, peer: str, peer_key: bytes) -> Mask:
    """The mask that `site` applies for `peer`, who applies its opposite."""
    return agree(secret, peer_key, terms.statement("mask", sorted((site, peer)))), site < peer


def apply_masks(words: np.ndarray, masks: Iterable[Mask]) -> None:
    """In place, and all masks to one block before the next, so that the vector passes through the cache once."""
    streams = [(KeyStream(key), np.add if added else np.subtract) for key, added in masks]
    scratch = np.empty(BLOCK, WORD)
    for block in blocks(len(words)):
        part = words[block]
        for stream, combine in streams:
            combine(part, stream.fill(scratch[: len(part)]), out=part)
