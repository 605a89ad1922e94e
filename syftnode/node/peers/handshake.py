"""Two nodes prove their keys to each other, for one joint program, and agree on keys that only they know.

Each signs both identities, both ephemeral X25519 keys, the program's hash and what it has to say, as in the signed
Diffie-Hellman of ISO/IEC 9798-3. Whoever passes the messages on, such as a proxy or a dishonest peer, can then neither
read the link nor take a place in it. This does not import torch.
"""

import json
import threading
from collections.abc import Callable
from typing import Any

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from syftnode.node.signing import Signer
from syftnode.protocol.errors import AuthenticationError

_PURPOSE = "syftnode joint link 1"


class StreamCipher:
    """Encrypts a link's frames. Their nonces count up, so none can be dropped, repeated or moved."""

    def __init__(self, sending: bytes, receiving: bytes) -> None:
        self._sending, self._receiving = AESGCM(sending), AESGCM(receiving)
        self._sent = self._received = 0
        self._lock = threading.Lock()

    def send(self, frame: bytes, transmit: Callable[[bytes], None]) -> None:
        with self._lock:
            self._sent += 1
            transmit(self._sending.encrypt(self._sent.to_bytes(12), frame, None))

    def open(self, frame: bytes) -> bytes:
        """Empty if it was forged, which ends a link."""
        self._received += 1
        try:
            return self._receiving.decrypt(self._received.to_bytes(12), frame, None)
        except InvalidTag:
            return b""


class Handshake:
    """One side of one connection. Keys and signatures are in hex."""

    def __init__(self, signer: Signer, is_caller: bool) -> None:
        self._signer = signer
        self._is_caller = is_caller
        self._secret = X25519PrivateKey.generate()
        self.offer = self._secret.public_key().public_bytes_raw().hex()

    def meet(self, program: Any, their_signer: Any, their_offer: Any) -> None:
        sides = [(self._signer.public.hex(), self.offer), (their_signer, their_offer)]
        self._transcript = [_PURPOSE, program, *(sides if self._is_caller else reversed(sides))]
        try:
            self._their_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(their_signer))
            self._shared = self._secret.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(their_offer)))
        except (ValueError, TypeError):
            raise _unproven() from None

    def _statement(self, by_caller: bool, said: Any) -> bytes:
        return json.dumps([*self._transcript, by_caller, said]).encode()

    def sign(self, said: str) -> str:
        return self._signer.sign(self._statement(self._is_caller, said)).hex()

    def verify(self, said: Any, signature: Any) -> None:
        try:
            self._their_key.verify(bytes.fromhex(signature), self._statement(not self._is_caller, said))
        except (InvalidSignature, ValueError, TypeError):
            raise _unproven() from None

    def seal(self) -> StreamCipher:
        keys = HKDF(SHA256(), 64, None, json.dumps(self._transcript).encode()).derive(self._shared)
        return StreamCipher(keys[:32], keys[32:]) if self._is_caller else StreamCipher(keys[32:], keys[:32])


def _unproven() -> AuthenticationError:
    return AuthenticationError("the other node did not prove that it has the key that the joint program names")
