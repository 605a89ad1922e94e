"""What the owner says of an upload, as JSON, and what the node and the child that reads it tell each other."""

from typing import Annotated, Any, TypeVar

import msgspec

from syftnode.privacy.rules import RULES
from syftnode.protocol import limits
from syftnode.protocol.errors import ProtocolError

_T = TypeVar("_T")


def parsed(text: str, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ProtocolError(f"these settings cannot be used: {error}") from None


def check_rules(*rules: str) -> None:
    if not set(rules) <= set(RULES):
        raise ValueError(f"a rule is one of {', '.join(RULES)}")


class Reading(msgspec.Struct, forbid_unknown_fields=True):
    options: dict[str, Any] = {}
    """Fields of `ReadOptions`, with `skip_rows` as text."""
    min_cell: Annotated[int, msgspec.Meta(ge=1, le=limits.LARGEST_MIN_CELL)] | None = None
    public: bool = False
    replaces: tuple[str, str] | None = None
    """The name and the stamp of the dataset whose next version this is."""


class NewDataset(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    description: Annotated[str, msgspec.Meta(max_length=limits.REASON_CHARACTERS)] | None = None
    tags: tuple[str, ...] = ()
    users: tuple[str, ...] | None = None
    epsilon: float | None = None
    delta: float | None = None
    require: tuple[str, ...] = ()
    lift: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_rules(*self.require, *self.lift)


class Order(msgspec.Struct):
    state: bytes  # the folder's path
    file: str  # in its `files`
    reading: Reading
    hosts: bool
    dataset: NewDataset | None


class Outcome(msgspec.Struct):
    value: Any = None
    failure: tuple[str, str] | None = None  # an error's code and its text
