"""Runs this node's part in an approved joint program, over the links that its node has made to the other members.

When a run fails could tell the requester which check failed, and so something of the values. So a run that fails goes
on to its end with zeros, and then fails on every node.
"""

import math
import socket
from collections.abc import Sequence

import numpy as np
import torch

from syftnode.crypto.sharing import steps
from syftnode.crypto.sharing.errors import OutOfRange
from syftnode.crypto.sharing.keys import KeyPair
from syftnode.crypto.sharing.party import Exchange, Party, Protocol
from syftnode.crypto.sharing.ring import Words
from syftnode.crypto.sharing.steps import Step
from syftnode.crypto.stream import WORD
from syftnode.jobs.wording import role
from syftnode.protocol.errors import RangeError, SharingError, SyftError
from syftnode.tensors.joint.terms import HIDDEN, JointTerms
from syftnode.worker.recording.joint_program import JointProgram
from syftnode.worker.shares.party_transport import PartyTransport


class Member:
    def __init__(self, program: JointProgram, terms: JointTerms, seat: int, descriptors: Sequence[int]) -> None:
        """All randomness comes from keys that the jobs agree on here."""
        self._terms, self._hidden = terms, iter(program.shares)
        self._names = [role(each, terms.holders) for each in range(len(terms.members))]
        self._others = tuple(other for other in range(len(terms.members)) if other != seat)
        sockets = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        self._links = PartyTransport(dict(zip(self._others, sockets, strict=True)), self._names, patience=None)
        keys = KeyPair()
        secrets = keys.agree(seat, self._links.swap(keys.public), program.hash.encode())
        self._party = Party(seat, terms.holders, secrets)
        self._failure: SyftError | None = None
        self._all_know = False  # that it has failed; further verdicts on real values would tell the holders more

    def close(self) -> None:
        self._links.close()

    def run(self, own: Sequence[torch.Tensor] | SyftError) -> list[Words]:
        """This node's shares of the outputs, given what it puts in, or why that could not be computed."""
        terms, party = self._terms, self._party
        self._failure, inputs = (own, iter(())) if isinstance(own, SyftError) else (None, iter(own))
        last_use = {operand.id: position for position, step in enumerate(terms.steps) for operand in step.inputs}
        released = {number for _, number in terms.outputs}
        shares: dict[int, Words] = {}
        for position, step in enumerate(terms.steps):
            if party.is_dealer and (step.name == HIDDEN or not steps.RULES[step.name].dealt):
                continue
            if step.name == HIDDEN:
                shares[position] = next(self._hidden).numpy().view(WORD)
                continue
            arrays = None if party.is_dealer else [shares[operand.id] for operand in step.inputs]
            is_mine = step.name == "input" and step.args[0] == party.index
            mine = self._in_range(next(inputs, None), *step.args[1:]) if is_mine else None
            shares[position] = self._links.drive(position + 1, self._take(position + 1, step, arrays, mine))
            for operand in step.inputs:
                if last_use[operand.id] == position and operand.id not in released:
                    shares.pop(operand.id, None)
        self._conclude()
        return [] if party.is_dealer else [shares[number] for _, number in terms.outputs]

    def _in_range(self, tensor: torch.Tensor | None, shape: tuple[int, ...], bound: int) -> np.ndarray:
        if tensor is not None:
            values = tensor.cpu().resolve_neg().contiguous().numpy()
            if -bound <= int(values.min(initial=0)) and int(values.max(initial=0)) <= bound:
                return values
            beyond = RangeError(f"a value that this node puts in lies beyond the public bound of {bound:,}")
            self._failure = self._failure or beyond
        return np.zeros(shape, np.int64)

    def _take(self, number: int, step: Step, arrays: list[Words] | None, mine: np.ndarray | None) -> Protocol[Words]:
        if arrays and self._all_know:
            arrays = [np.zeros_like(array) for array in arrays]
        try:
            return (yield from steps.run(self._party, number, step, arrays, mine))
        except OutOfRange as error:
            self._failure, self._all_know = self._failure or RangeError(f"step s{number - 1}: {error}"), True
            words = math.prod(steps.check(step, [array.size for array in arrays or ()]))
            return np.zeros(words, WORD)

    def _conclude(self) -> None:
        """Nobody releases anything unless all have done well."""

        def tell() -> Protocol[Words]:
            word = np.array([self._failure is not None], WORD)
            return np.concatenate((yield Exchange(word, self._others, self._others, word.size)))

        verdicts = self._links.drive(len(self._terms.steps) + 1, tell())
        if self._failure:
            raise self._failure
        if failed := [self._names[other] for other, verdict in zip(self._others, verdicts, strict=True) if verdict]:
            raise SharingError(f"the joint program failed at {' and '.join(failed)}, whose owner can see why")
