"""What a PySyft client can keep on a node, beside plain tensors."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from syftnode.protocol.messages import Id
from syftnode.serde.registry import Tree


def new_id() -> int:
    """Above the client's own, which are below 10**11."""
    return 10**11 + secrets.randbelow(2**52)


class PySyftLabels(NamedTuple):
    tags: frozenset[Any] = frozenset()
    description: str | None = None


@dataclass(slots=True)
class StoredObject:
    """A value under one id. Labels belong here and not to the value, which an operator may hand back under another."""

    id: Id
    value: Any
    labels: PySyftLabels = PySyftLabels()  # noqa: RUF009
    origin: tuple[Tree, Tree] = (None, None)
    trainable: bool | None = None  # for a Parameter whose data is a chain


@dataclass(slots=True, eq=False)
class Chain:
    """One layer of a tensor chain. The child is a tensor or another layer."""

    child: Any
    labels: PySyftLabels


@dataclass(slots=True, eq=False)
class Logged(Chain):
    pass


@dataclass(slots=True, eq=False)
class Private(Chain):
    """It leaves only for a `user` in this list. Anybody can claim to be one, so it guards against mistakes alone."""

    users: tuple[Tree, ...]


@dataclass(slots=True, eq=False)
class Fixed(Chain):
    dtype: str  # "long" or "int"
    base: int
    precision: int
    kappa: Any = 1

    @property
    def scale(self) -> int:
        return int(self.base**self.precision)

    @property
    def integers(self) -> torch.dtype:
        return torch.int64 if self.dtype == "long" else torch.int32


@dataclass(slots=True, eq=False)
class PySyftDataset:
    data: StoredObject
    targets: StoredObject | None


@dataclass(slots=True, eq=False)
class Foreign:
    """A pointer to another worker, or a kind that a node does not compute on. It goes back as it came."""

    tree: Tree
    why: str


@dataclass(slots=True, eq=False)
class PySyftPlan:
    fields: tuple[Tree, ...]  # as they came, less the state's tensors
    state: dict[Id, StoredObject]  # by placeholder
    actions: tuple[Tree, ...]
    inputs: tuple[Id, ...]
    outputs: tuple[Id, ...]


def type_name(value: Any) -> str:
    """As the client knows the type."""
    return type(value).__name__.removeprefix("PySyft")


def innermost(value: Any) -> Any:
    while isinstance(value, Chain):
        value = value.child
    return value


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """The value with each of its leaves changed. torch's named results become plain tuples."""
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple) and type(value) is not torch.Size:
        return (list if isinstance(value, list) else tuple)(mapped(change, item) for item in value)
    return change(value)
