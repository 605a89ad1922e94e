"""`move` between nodes: what the sending node's worker hands over, and the session that takes it on the peer."""

import json
from collections.abc import Callable
from typing import Any

import msgpack
import torch

from syftnode.compat import pieces
from syftnode.compat.codec import frames, writing
from syftnode.compat.codec.objects import Chain, StoredObject
from syftnode.compat.worker.user_objects import UserObjects
from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.protocol.errors import OperationError, PlacementError, ProtocolError
from syftnode.serde import fields
from syftnode.worker.store import Store


def send(stored: StoredObject, peer: str, store: Store) -> None:
    """Returns once the peer has it."""
    if not isinstance(stored.value, torch.Tensor | Chain):
        raise OperationError("only a tensor that is on this node can be moved")
    message = frames.encode(writing.PySyftWriter(writing.ANYBODY).stored(stored), as_hex=False)
    store.host.call("move_to_peer", peer, upload=[msgpack.packb((stored.id, message))])


class MoveReceiver:
    """A session with a peer at the other end. The peer can store one tensor for the user, and do nothing else."""

    def __init__(
        self, store: Store, emit: Callable[[bytes], None], device: Device, running: Any, restarted: bool
    ) -> None:
        self.running = running
        self._node = store.node
        self._emit = emit
        self._objects = UserObjects.join(store, device, restarted)
        self._message = pieces.Joiner()

    def close(self) -> None:
        self._objects.leave()

    def receive(self, piece: bytes) -> None:
        answer = {}
        try:
            if (message := self._message.add(piece)) is None:
                return
            try:
                object_id, content = msgpack.unpackb(message, max_array_len=2, max_map_len=0)
            except (ValueError, TypeError, msgpack.UnpackException):
                raise ProtocolError("a move is an id and a tensor") from None
            if type(object_id) is str:  # It would stand in for the recipient's search by that tag or name.
                raise PlacementError("a tensor whose id is text cannot be moved; move a copy()")
            self._objects.deliver(fields.identifier(object_id), fields.exactly(bytes, content))
        except Exception as cause:
            error = explain(cause, "taking a moved tensor", self._node)
            answer = {"code": error.code, "text": str(error)}
        self._emit(json.dumps(answer).encode())
