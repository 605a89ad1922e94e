"""The parties among which values are shared, as the tensors see them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from syftnode.crypto.sharing.steps import Operand
from syftnode.protocol.errors import GetNotPermittedError, SharingError


class StoredShares:
    """One flat array of shares at each holder. It never changes, and is freed with this object."""

    def __init__(self, group: "PartyGroup", token: Any, size: int) -> None:
        self.group, self.token, self.size = group, token, size
        self.checked: dict[Any, StoredShares] = {}  # aliases of it, by the range check that each has passed


class PartyGroup(ABC):
    """Runs steps on shares. Each stored array of shares has a token, and is freed when its token is deleted.

    An operand's `id` is such a token.
    """

    records = False  # whether it only records steps for later; a step on operands of two groups uses this one
    failures = 0  # how many steps have been interrupted; earlier results may have been lost with each

    def __init__(self, holders: Sequence[str], dealer: str | None) -> None:
        self.holders, self.dealer = tuple(holders), dealer

    @abstractmethod
    def run(self, name: str, args: tuple[Any, ...], inputs: Sequence[Operand]) -> Any:
        """Have the parties run a step, and return the token of its result."""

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
        """The same values, shared in this group."""
        raise SharingError(
            f"one tensor is shared among {self}, and the other among {stored.group}; share both among the same "
            "connections, with the same crypto_provider"
        )

    def __str__(self) -> str:
        return ", ".join(map(repr, self.holders)) + (f" with dealer {self.dealer!r}" if self.dealer else "")
