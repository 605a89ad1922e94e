"""The node's signing identity, and the other secrets that derive from the one in its state folder."""

import hmac
import secrets

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from syftnode.node.state import StateFolder


class Signer:
    def __init__(self, state: StateFolder) -> None:
        secret = state.setting("secret") or secrets.token_hex(32)
        state.set("secret", secret)
        self._secret = bytes.fromhex(secret)
        key = Ed25519PrivateKey.from_private_bytes(self.derive("identity"))
        self.public = key.public_key().public_bytes_raw()
        self.sign = key.sign

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")


def is_signed(key: bytes, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True
