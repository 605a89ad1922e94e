"""The parties among which values are shared, as the tensors see them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from syftnode.crypto.sharing.steps import Operand
from syftnode.protocol.errors import GetNotPermittedError, SharingError


class StoredShares:
    """One flat array of shares at each holder. It never changes, and is freed with this object."""

    def __init__(self, group: "Group", token: Any, size: int) -> None:
        self.group, self.token, self.size = group, token, size
        self.checked: dict[Any, StoredShares] = {}  # other names for it, each of which has passed a range check


class Group(ABC):
    """A token is whatever a group uses to stand for one stored array of shares, which it may free with the token.

    The operands that it is given have tokens for their ids.
    """

    records = False  # whether it only notes steps, for others to take later; mixed operands come to such a group
    failures = 0  # how often a step has broken off; what was computed before may have been lost with it

    def __init__(self, holders: Sequence[str], dealer: str | None) -> None:
        self.holders, self.dealer = tuple(holders), dealer

    @abstractmethod
    def run(self, name: str, args: tuple[Any, ...], inputs: Sequence[Operand]) -> Any:
        """Have the parties take a step, and return the token of its result."""

    @abstractmethod
    def put(self, values: torch.Tensor) -> Any:
        """Share the client's int64 values, in row-major order."""

    @abstractmethod
    def open(self, operand: Operand) -> torch.Tensor:
        """The values, as a flat int64 tensor."""

    def shares(self, operand: Operand) -> list[torch.Tensor]:
        """Each holder's flat share."""
        raise GetNotPermittedError("these shares may not leave their nodes; request() the result")

    def adopt(self, stored: StoredShares) -> StoredShares:
        """Another group's values, as this one's."""
        raise SharingError(
            f"one tensor is shared among {self}, and the other among {stored.group}; share both among the same "
            "connections, with the same crypto_provider"
        )

    def __str__(self) -> str:
        return ", ".join(map(repr, self.holders)) + (f" with dealer {self.dealer!r}" if self.dealer else "")
