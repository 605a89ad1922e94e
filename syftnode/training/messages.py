"""The messages of a training round. Each travels as a dict of its fields, as docs/federated.md describes."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from syftnode.training.updates import LocalTerms, StateDict, Update


class RoundRequest(Struct, frozen=True):
    """What the coordinator gives with the step `round`."""

    state: StateDict
    """The parameters and buffers that train."""
    terms: LocalTerms
    index: Annotated[int, Meta(ge=0, le=2**31)]
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    sealed: bytes | None = None
    """This site's encrypted control variate, from its last answer."""
    sites: list[str] | None = None
    """In a secure round, the sites that were chosen. Only such a round has this field and those after it."""
    threshold: int | None = None
    previous: str = ""
    """The name of the secure sum in which the sites sealed their control variates."""

    def to_value(self) -> dict[str, Any]:
        value = asdict(self) | {"terms": asdict(self.terms)}
        if self.threshold is None:
            del value["sites"], value["threshold"], value["previous"]
        return value


class RoundAnswer(Struct, frozen=True):
    """A site's answer to the step `collect`: its `Update`, its loss, and its encrypted control variate."""

    count: int
    changes: StateDict
    extras: StateDict
    loss: float | None = None
    sealed: bytes | None = None

    @property
    def update(self) -> Update:
        return Update(self.count, self.changes, self.extras)
