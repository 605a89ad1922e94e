"""The owner's questions, each sent in a Call at the owner's endpoint. docs/protocol.md gives their answers.

Every field is bare, so reading one never needs torch.
"""

from typing import NamedTuple

from syftnode.protocol.codes import Code
from syftnode.serde.fields import COUNT, TEXT, Field, many, optional, register_record


class GetSummary(NamedTuple):
    pass


class AwaitChange(NamedTuple):
    """Answered once the state's revision is not the one seen, or after a while all the same."""

    seen: int | None


class ListFiled(NamedTuple):
    statuses: tuple[str, ...]  # none stands for all
    limit: int


class ShowRequest(NamedTuple):
    request: str


class PreviewRequest(NamedTuple):
    request: str


class PrintProgram(NamedTuple):
    request: str


class Approve(NamedTuple):
    request: str
    digest: str  # of the program that the owner was shown


class Deny(NamedTuple):
    request: str
    note: str | None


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


_LAYOUTS: dict[Code, tuple[type, tuple[Field, ...]]] = {
    Code.GET_SUMMARY: (GetSummary, ()),
    Code.AWAIT_CHANGE: (AwaitChange, (optional(COUNT),)),
    Code.LIST_FILED: (ListFiled, (many(TEXT), COUNT)),
    Code.SHOW_REQUEST: (ShowRequest, (TEXT,)),
    Code.PREVIEW_REQUEST: (PreviewRequest, (TEXT,)),
    Code.PRINT_PROGRAM: (PrintProgram, (TEXT,)),
    Code.APPROVE: (Approve, (TEXT, TEXT)),
    Code.DENY: (Deny, (TEXT, optional(TEXT))),
    Code.LIST_HOSTED: (ListHosted, ()),
    Code.LIST_USERS: (ListUsers, ()),
    Code.INVITE: (Invite, (TEXT,)),
    Code.REVOKE: (Revoke, (TEXT,)),
    Code.LIST_PEERS: (ListPeers, ()),
    Code.GET_ACTIVITY: (GetActivity, ()),
    Code.LIST_CURVES: (ListCurves, (COUNT,)),
    Code.SEARCH_AUDIT: (SearchAudit, (TEXT, optional(COUNT), COUNT)),
    Code.CHECK_AUDIT: (CheckAudit, ()),
}
CODES = frozenset(_LAYOUTS)

for _code, (_kind, _fields) in _LAYOUTS.items():
    register_record(_code, _kind, *_fields)
