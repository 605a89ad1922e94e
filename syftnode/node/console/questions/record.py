"""The record of releases, and the audit log."""

from typing import Any, NamedTuple

from syftnode.node.console.handlers import Caller, handler
from syftnode.node.state import audit

_AUDIT_ENTRIES = 500  # keeps an answer within a frame


class SearchAudit(NamedTuple):
    words: str
    before: int | None  # an entry's number
    limit: int


class CheckAudit(NamedTuple):
    pass


@handler(for_stewards=True)
def search_audit(caller: Caller, asked: SearchAudit) -> list[dict[str, Any]]:
    return audit.search(caller.state, asked.words, asked.before, min(asked.limit, _AUDIT_ENTRIES))


@handler(for_stewards=True)
def check_audit(caller: Caller, _: CheckAudit) -> dict[str, Any]:
    return audit.check(caller.state)._asdict()
