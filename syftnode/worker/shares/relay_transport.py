"""Sends a party's messages through the client. They are encrypted, so the client can read none of them."""

from collections.abc import Mapping

import numpy as np

from syftnode.crypto.sharing.keys import Seal
from syftnode.crypto.sharing.party import ProtocolRun
from syftnode.protocol.errors import SharingError
from syftnode.protocol.limits import MIB
from syftnode.tensors.shared.messages import Mail, StepProgress

# A party pauses once it has this much for the client to take, so that a large step is never in memory all at once.
_BATCH_BYTES = 32 * MIB


class RelayTransport:
    def __init__(self, index: int, keys: Mapping[int, bytes]) -> None:
        self._to = {other: Seal(key, index) for other, key in keys.items()}
        self._from = {other: Seal(key, other) for other, key in keys.items()}

    def advance(self, number: int, run: ProtocolRun, mail: Mail) -> StepProgress:
        for sender, sealed in mail:
            if sender not in self._from or type(sealed) is not np.ndarray:
                raise SharingError("mail must be an array of sealed bytes, from another party of the group")
            run.deliver(sender, self._from[sender].open(number, sealed))
        outgoing, size = [], 0
        for recipient, words in run.advance():
            outgoing.append((recipient, self._to[recipient].close(number, words)))
            size += words.nbytes
            if size >= _BATCH_BYTES:
                break
        return StepProgress(run.result is not None, run.awaited, tuple(outgoing))
