"""A study, or an amendment to one, as it is filed."""

import datetime
from typing import Annotated

import msgspec

from syftnode.protocol.analyses import TITLES
from syftnode.protocol.errors import AnalysisError
from syftnode.stats.specs import MinCell, Sites

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
_LAST_YEAR = 9000


class Proposal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    nonce: bytes
    title: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    datasets: Annotated[dict[_Name, tuple[str, ...] | None], msgspec.Meta(max_length=100)]
    """Each one's columns. None stands for all that it has now."""
    analyses: tuple[str, ...]
    members: Annotated[tuple[_Name, ...], msgspec.Meta(max_length=200)]
    until: Annotated[datetime.datetime, msgspec.Meta(tz=True)] | None
    min_cell: MinCell | None
    sites: Sites
    amends: _Name | None = None

    def __post_init__(self) -> None:
        for name in self.analyses:
            if name not in TITLES:
                raise AnalysisError(f"there is no analysis {name[:40]!r}; choose from {', '.join(TITLES)}")
        if self.until and self.until.year > _LAST_YEAR:
            raise AnalysisError(f"a study must end before the year {_LAST_YEAR}")
        if not (self.amends or (self.datasets and self.analyses and self.until and self.min_cell)):
            raise AnalysisError("a study needs at least one dataset and one analysis, a last day and a smallest group")
