"""The record behind tensors that are shared from private data: how each would be computed, and by whom."""

import itertools
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from syftnode.crypto.sharing.steps import Operand, Step
from syftnode.crypto.stream import random_words
from syftnode.tensors.joint.terms import HIDDEN, JointTerms, check_size
from syftnode.tensors.pointer.tensor import PointerTensor

_NUMBERS = itertools.count()


@dataclass(eq=False, repr=False, slots=True)
class RecordedStep:
    """One recorded step, whose operands have entries for their ids.

    `given` is the private tensor behind an "input", or the values of a hidden input.
    """

    name: str
    args: tuple[Any, ...]
    inputs: Sequence[Operand] = ()
    given: Any = None
    number: int = field(default_factory=_NUMBERS.__next__)


class MemberInputs(NamedTuple):
    """The inputs that only one member receives."""

    own: list[PointerTensor]
    shares: list[torch.Tensor]


def _needed(wanted: Sequence[RecordedStep]) -> list[RecordedStep]:
    needed: set[RecordedStep] = set()
    waiting = list(wanted)
    while waiting:
        if (entry := waiting.pop()) not in needed:
            needed.add(entry)
            waiting += (operand.id for operand in entry.inputs)
    return sorted(needed, key=lambda entry: entry.number)


def _split(values: torch.Tensor, holders: int) -> list[torch.Tensor]:
    masks = [torch.from_numpy(random_words(values.numel()).view(np.int64)) for _ in range(holders - 1)]
    return [*masks, values.flatten() - sum(masks)]


def compile_program(
    members: Sequence[str], outputs: Sequence[tuple[str, Operand]]
) -> tuple[JointTerms, list[MemberInputs]]:
    """The steps that these results need, and each member's part in them."""
    opening = [RecordedStep("open", (), [view]) for _, view in outputs]
    ids = {entry: position for position, entry in enumerate(_needed(opening))}
    check_size(len(ids), len(outputs))
    parts = [MemberInputs([], []) for _ in members]
    for entry in ids:
        if entry.name == "input":
            parts[entry.args[0]].own.append(entry.given)
        elif entry.name == HIDDEN:
            for part, share in zip(parts[:-1], _split(entry.given, len(members) - 1), strict=True):
                part.shares.append(share)
    steps = tuple(
        Step(entry.name, entry.args, tuple(each._replace(id=ids[each.id]) for each in entry.inputs), position)
        for entry, position in ids.items()
    )
    released = tuple((name, ids[entry]) for (name, _), entry in zip(outputs, opening, strict=True))
    return JointTerms(secrets.token_bytes(16), tuple(members), steps, released), parts
