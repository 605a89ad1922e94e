"""Requests for the values of tensors that are shared from private data."""

import contextlib
from typing import Any

import torch

from syftnode.crypto.sharing.steps import Operand
from syftnode.protocol.errors import (
    PlacementError,
    ProtocolError,
    RequestDeniedError,
    RequestFailedError,
    SyftError,
)
from syftnode.protocol.messages import ListRequests, Ref, RequestState, Withdraw
from syftnode.tensors.joint.group import JointGroup
from syftnode.tensors.joint.messages import FileJoint, GetJointShare
from syftnode.tensors.joint.record import compile_program
from syftnode.tensors.joint.terms import as_bytes, from_bytes
from syftnode.tensors.kind import TensorKind
from syftnode.tensors.pointer.handle import Location, Pointer, check_location
from syftnode.tensors.pointer.requests import WAITING, Request, file_request, named, overall, wait_for
from syftnode.tensors.shared.tensor import AdditiveSharingTensor


class JointRequest:
    """It stays on its nodes, under one id: find it again from later connections as `JointRequest(id, *nodes)`."""

    def __init__(self, request_id: str, *nodes: Location) -> None:
        if not nodes:
            raise PlacementError(
                "a joint request is found on its nodes; pass a connection to each party and the dealer"
            )
        self.id = request_id
        self.nodes = tuple(map(check_location, nodes))

    def _states(self) -> list[RequestState]:
        return [node.channel.ask(ListRequests(self.id))[0] for node in self.nodes]

    @property
    def statuses(self) -> dict[str, str]:
        """Asks each node. An approved request waits for the other owners."""
        names = [node.id for node in self.nodes]
        names = [name if names.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(names, 1)]
        return {name: state.status for name, state in zip(names, self._states(), strict=True)}

    @property
    def status(self) -> str:
        """Denied, withdrawn, stale or failed if it is so on any node, and otherwise the least advanced of theirs."""
        return overall(self.statuses.values())

    def result(self, timeout: float | None = None) -> Any:
        """Wait for what `get()` would have given. Raises if any owner denies it, if it fails, or after `timeout`."""
        with contextlib.ExitStack() as stack:
            for node in self.nodes:
                stack.enter_context(node.channel.within(timeout))
            wait_for(self.nodes, self._states(), timeout)
            self._check_done()
            answers = [node.channel.ask(GetJointShare(self.id)) for node in self.nodes]
        _, holders, form, _ = answers[0]
        shares = {seat: released for seat, _, _, released in answers if seat < holders}
        if len(shares) < holders:
            raise PlacementError(f"request {self.id} has {holders} parties; pass a connection to each of them")
        shapes = [share.shape for share in shares[0]]
        if any(not answer[2].equal(form) for answer in answers) or any(
            [share.shape for share in released] != shapes for released in shares.values()
        ):
            raise ProtocolError(f"the nodes do not agree on what request {self.id} was for")
        opened = (sum(parts[1:], parts[0]) for parts in zip(*shares.values(), strict=True))
        structure, were_shared = from_bytes(form)
        flags = iter(were_shared)
        return named(structure, "", lambda _, leaf: _around(leaf, next(opened)) if next(flags) else leaf)

    def _check_done(self) -> None:
        states = dict(zip(self.nodes, self._states(), strict=True))
        status = overall([state.status for state in states.values()])
        if status == "failed":
            raise RequestFailedError(
                f"request {self.id} failed. The cause could reveal private values, so only the owners see it. "
                "It may be an overflow, a value past its bound, or a node that stopped; rehearse on the mocks, or ask"
            )
        if status in ("denied", "withdrawn", "stale"):
            self._withdraw([node for node, state in states.items() if state.status in WAITING])
            node, note = next((node, state.note) for node, state in states.items() if state.status == status)
            if status == "stale":
                raise RequestFailedError(
                    f"a dataset of request {self.id} on {node.id!r} has changed or gone; file it again"
                )
            if status == "withdrawn":
                raise RequestDeniedError(f"request {self.id} was withdrawn from {node.id!r}; file it again")
            said = f": {note!r}" if note else ""
            raise RequestDeniedError(
                f"the owner of {node.id!r} denied request {self.id}{said}; talk to them, or ask for less"
            )

    def withdraw(self) -> None:
        """Take it back from every node, or have them delete their shares of a result that you have fetched."""
        self._withdraw(list(self.nodes))

    def _withdraw(self, nodes: list[Location]) -> None:
        with contextlib.ExitStack() as each_in_turn:  # One node's error does not spare the others.
            for node in nodes:
                each_in_turn.callback(node.channel.ask, Withdraw(self.id))

    def __repr__(self) -> str:
        return f"JointRequest({self.id!r}, on {', '.join(repr(node.id) for node in self.nodes)})"


class LocalRequest:
    """The answer to a request for shared values that are all the requester's own, which needs no approval."""

    status = "done"

    def __init__(self, value: Any) -> None:
        self._value = value

    def result(self, timeout: float | None = None) -> Any:
        return self._value

    def withdraw(self) -> None:
        """No node has anything to delete."""


def _shared(tensor: torch.Tensor) -> AdditiveSharingTensor | None:
    while isinstance(tensor, TensorKind) and not isinstance(tensor, AdditiveSharingTensor):
        tensor = tensor.child
    return tensor if isinstance(tensor, AdditiveSharingTensor) else None


def _around(layer: torch.Tensor, integers: torch.Tensor) -> torch.Tensor:
    """The same layers, with these values in place of what is innermost."""
    if isinstance(layer, TensorKind) and not isinstance(layer, AdditiveSharingTensor):
        return layer.with_child(_around(layer.child, integers))
    return integers.to(layer.dtype)


def _opened(tensor: Any) -> torch.Tensor:
    return tensor.clone() if _shared(tensor) is None else tensor.get()


def request(value: Any, reason: str) -> Request | JointRequest | LocalRequest:
    """Ask for a tensor's values, or for those of a list, tuple or dict of tensors, which `result()` mirrors."""
    leaves: list[tuple[str, torch.Tensor]] = []
    named(value, "", lambda *leaf: leaves.append(leaf))
    shared = [_shared(leaf) for _, leaf in leaves]
    if all(each is None for each in shared):
        return file_request(value, reason)
    if any(isinstance(getattr(leaf, "innermost", leaf), Pointer) for _, leaf in leaves):
        raise PlacementError("a request is for shared tensors or for pointers, not both; file one for each")
    secrets = [(name, each.secret()) for (name, _), each in zip(leaves, shared, strict=True) if each is not None]
    group = next((secret.group for _, secret in secrets if isinstance(secret.group, JointGroup)), None)
    if group is None:
        return LocalRequest(named(value, "", lambda _, leaf: _opened(leaf.detach())))
    nothing = torch.zeros((), dtype=torch.int64)
    structure = named(value, "", lambda _, leaf: leaf if _shared(leaf) is None else _around(leaf, nothing))
    form = as_bytes((structure, [each is not None for each in shared]))
    return _file(
        group,
        [(name, each.in_group(group).operand) for name, each in secrets],
        form,
        reason,
    )


def _file(group: JointGroup, outputs: list[tuple[str, Operand]], form: torch.Tensor, reason: str) -> JointRequest:
    terms, parts = compile_program(group.keys, outputs)
    written = terms.write()
    with contextlib.ExitStack() as on_failure:
        for node, part in zip(group.nodes, parts, strict=True):
            own = tuple(Ref(pointer.id_at_location) for pointer in part.own)
            state = node.channel.ask(FileJoint(reason, written, form, own, tuple(part.shares)))
            on_failure.callback(_take_back, node, state.id)
        on_failure.pop_all()
    return JointRequest(state.id, *group.nodes)


def _take_back(node: Location, request_id: str) -> None:
    with contextlib.suppress(SyftError):
        node.channel.ask(Withdraw(request_id))
