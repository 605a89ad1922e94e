"""What a program is made of.

Its values have ids of their own. Inputs, then state, then constants are numbered from 0, and each Operation names its
results. Other ids belong to a guard: there, 0 is the first free size, 1 the second, and so on.
"""

from typing import Any, NamedTuple

import torch

from syftnode.ops.allowlist import instances
from syftnode.protocol.messages import Id, Operation, Ref


class Input(NamedTuple):
    """A negative size is free: -1 is the first free size and -2 the second, wherever they appear."""

    dtype: torch.dtype
    shape: tuple[int, ...]


class Slot(NamedTuple):
    """One tensor of the state. A tied weight has several names."""

    names: tuple[str, ...]
    dtype: torch.dtype
    shape: tuple[int, ...]
    parameter: bool
    persistent: bool = True  # whether a state_dict has it

    @property
    def name(self) -> str:
        return self.names[0]


class Route(NamedTuple):
    """The operations for one mode and one range of sizes. A call takes the first route that admits it."""

    operations: tuple[Operation, ...]
    output: Any  # Refs and plain values, in nested lists, tuples and dicts
    training: bool | None = None  # None for both modes
    guard: tuple[Operation, ...] = ()  # arithmetic on the free sizes, whose last result must be true
    inference: bool = False  # whether it is only for plain tensors with autograd off


def references(operation: Operation) -> list[Id]:
    """The ids that an operation reads."""
    return [ref.id for ref in instances(Ref, operation.args, dict(operation.kwargs))]
