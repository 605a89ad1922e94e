"""A group that only records its steps. A user may control their own workers, so no worker gets a private share."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from syftnode.crypto.sharing.steps import Operand
from syftnode.protocol.errors import GetNotPermittedError, SharingError
from syftnode.tensors.joint.messages import GetNodeKey
from syftnode.tensors.joint.record import RecordedStep
from syftnode.tensors.joint.terms import HIDDEN
from syftnode.tensors.pointer.handle import Location
from syftnode.tensors.pointer.tensor import PointerTensor
from syftnode.tensors.shared.group import PartyGroup, StoredShares
from syftnode.tensors.shared.nodes import NodeGroup
from syftnode.tensors.shared.secret import Secret

_GROUPS: weakref.WeakValueDictionary[NodeGroup, "JointGroup"] = weakref.WeakValueDictionary()
_FORMING = threading.Lock()


class JointGroup(PartyGroup):
    records = True

    def __init__(self, live: NodeGroup) -> None:
        """`live` is the group in which the user's own values are shared among the same connections."""
        super().__init__(live.holders, live.dealer)
        self._live = live
        self.nodes = (*live.nodes, live.provider)
        if virtual := next((node for node in self.nodes if node.identity is None), None):
            raise SharingError(
                f"private data is shared only among its owner's peers, and {virtual.id!r} is in your own process"
            )
        self.keys = [node.channel.ask(GetNodeKey()).hex() for node in self.nodes]
        self._adopted: weakref.WeakKeyDictionary[StoredShares, RecordedStep] = weakref.WeakKeyDictionary()

    def run(self, name: str, args: tuple[Any, ...], inputs: Sequence[Operand]) -> RecordedStep:
        return RecordedStep(name, args, inputs)

    def put(self, values: torch.Tensor) -> RecordedStep:
        return RecordedStep(HIDDEN, (tuple(values.shape),), given=values.clone())

    def open(self, operand: Operand) -> NoReturn:
        raise GetNotPermittedError(
            "this tensor derives from private data, so it has not been computed and does not open; "
            'ask all its owners with .request("your reason").result()'
        )

    def adopt(self, stored: StoredShares) -> StoredShares:
        """The user's own shared values are opened to this client, which gives each job a fresh share of them."""
        if stored.group is not self._live:
            return super().adopt(stored)
        if stored not in self._adopted:
            self._adopted[stored] = self.put(self._live.open(Operand(stored.token, (stored.size,), (1,), 0)))
        return StoredShares(self, self._adopted[stored], stored.size)


def share_private(pointer: PointerTensor, holders: Sequence[Location], dealer: Location | None, bound: int) -> Secret:
    if dealer is None:
        raise SharingError(
            "private data needs a dealer that its owner trusts, which your client is not; "
            "pass crypto_provider= a further node that is its owner's peer"
        )
    live = NodeGroup.of(holders, dealer)
    with _FORMING:
        group = _GROUPS.get(live) or _GROUPS.setdefault(live, JointGroup(live))
    if pointer.location not in group.nodes:
        raise SharingError(
            f"private data on {pointer.location.id!r} is shared by its own node, so name the connection that it "
            "is on as a party or the dealer"
        )
    as_it_is_now = pointer.to(torch.int64, copy=True)
    args = group.nodes.index(pointer.location), tuple(pointer.shape), bound
    return Secret.new(group, RecordedStep("input", args, given=as_it_is_now), pointer.shape, bound)
