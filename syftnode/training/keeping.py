"""What a site carries from one round to the next: a control variate, or personal layers.

The coordinator holds only what `put` gives, and hands it back. Under secure aggregation that is bound to the sum of
its round: a site that was given an older one than the others would stand out in the next sum.
"""

import json
import os
from collections.abc import Sequence
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from syftnode import serde
from syftnode.protocol.errors import TrainingError
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.training.updates import StateDict

_NONCE_BYTES = 12


class Store(Protocol):
    def put(self, data: bytes, context: bytes, model: int, spared: Sequence[bytes]) -> bytes:
        """The job's earlier versions for that model may go, but for those `spared`."""

    def get(self, token: bytes, context: bytes) -> bytes | None:
        """None unless it was put with the same context."""


class Sealing:
    """The token is the data itself, encrypted, so that a checkpoint holds all of a run."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def put(self, data: bytes, context: bytes, model: int, spared: Sequence[bytes]) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + ChaCha20Poly1305(self._key).encrypt(nonce, data, context)

    def get(self, token: bytes, context: bytes) -> bytes | None:
        try:
            return ChaCha20Poly1305(self._key).decrypt(token[:_NONCE_BYTES], token[_NONCE_BYTES:], context)
        except (InvalidTag, ValueError):
            return None


class Lost(TrainingError):
    """Its words are fixed, so the requester may read them."""


def _context(spec: TrainingSpec, sum_name: str, noised: bool, dataset: str) -> bytes:
    """`dataset` is the job's. A job on another could tell of its rows through the layers, past its owner's rules."""
    if spec.local is None:
        return (spec.recipe + sum_name).encode()
    state = plan_state(spec.model)
    forms = sorted((name, list(state[name].shape), str(state[name].dtype)) for name in spec.local.names)
    return json.dumps([forms, sum_name, noised, dataset]).encode()


def put(store: Store, spec: TrainingSpec, kept: StateDict, sum_name: str, model: int, spared: Sequence[bytes]) -> bytes:
    return store.put(serde.serialize(kept), _context(spec, sum_name, spec.dp is not None, spec.dataset), model, spared)


def get(store: Store, spec: TrainingSpec, token: bytes, sum_name: str, dataset: str) -> StateDict:
    """Layers that were trained with no noise are of no use under differential privacy, which they would undo."""
    for noised in (True,) if spec.dp else (False, True):
        if (found := store.get(token, _context(spec, sum_name, noised, dataset))) is not None:
            return serde.deserialize(found)
    if spec.local is None:
        raise Lost("this site's control variate is from another node or job; start a new run")
    raise Lost(
        "it does not have these personal layers, or they are another user's or dataset's, or were trained without dp; "
        "train a new model there"
    )
