"""The owner's questions, each sent in a Call at the owner's endpoint. docs/protocol.md gives their answers.

Every field is bare, so reading one never needs torch.
"""

from typing import NamedTuple

from syftnode.serde.fields import register_messages


class GetSummary(NamedTuple):
    pass


class AwaitChange(NamedTuple):
    """Answered once the state's revision is not the one seen, or after a while all the same."""

    seen: int | None


class ListFiled(NamedTuple):
    statuses: tuple[str, ...]  # none stands for all
    limit: int
    study: str | None = None  # only its analyses and amendments


class ListStudies(NamedTuple):
    limit: int


class ShowRequest(NamedTuple):
    request: str


class PreviewRequest(NamedTuple):
    request: str


class PrintProgram(NamedTuple):
    request: str


class Approve(NamedTuple):
    request: str
    digest: str  # of all that the owner was shown


class Deny(NamedTuple):
    request: str
    note: str | None


class NarrowStudy(NamedTuple):
    """The names are those to take away."""

    request: str
    members: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    analyses: tuple[str, ...] = ()
    until: str | None = None  # a day, such as 2027-06-30
    min_cell: int | None = None


class ListHosted(NamedTuple):
    pass


class ListUsers(NamedTuple):
    pass


class Invite(NamedTuple):
    name: str


class Revoke(NamedTuple):
    name: str


class ListPeers(NamedTuple):
    pass


class GetActivity(NamedTuple):
    pass


class ListCurves(NamedTuple):
    limit: int


class SearchAudit(NamedTuple):
    words: str
    before: int | None  # an entry's number
    limit: int


class CheckAudit(NamedTuple):
    pass


CODES = register_messages(__name__)
