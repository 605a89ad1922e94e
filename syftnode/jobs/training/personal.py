"""Keeps a model's personal layers in the node's state folder. Their requester gets a random token, and nothing else."""

import hashlib
import secrets
from collections.abc import Sequence
from itertools import count, takewhile

from syftnode.jobs.context import Context
from syftnode.jobs.messages import Fetch, Keep
from syftnode.protocol import limits

_PART_BYTES = limits.FRAME_BYTES // 2
_TOKEN_BYTES = 16


def _name(token: bytes, context: bytes) -> bytes:
    return hashlib.sha256(hashlib.sha256(token).digest() + context).digest()


class NodeStore:
    def __init__(self, context: Context) -> None:
        self._ask = context.ask

    def put(self, data: bytes, context: bytes, model: int, spared: Sequence[bytes]) -> bytes:
        token, tokens = secrets.token_bytes(_TOKEN_BYTES), [each for each in spared if len(each) == _TOKEN_BYTES]
        for part, start in enumerate(range(0, len(data), _PART_BYTES)):
            self._ask(Keep(_name(token, context), part, model, token, tokens, data[start : start + _PART_BYTES]))
        return token

    def get(self, token: bytes, context: bytes) -> bytes | None:
        return b"".join(takewhile(bool, (self._ask(Fetch(_name(token, context), part)) for part in count()))) or None
