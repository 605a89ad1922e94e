"""Lists of requests and of jobs, and decisions on several requests at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from syftnode.node.approvals import decisions
from syftnode.node.console import listings
from syftnode.node.console.handlers import Caller, handler
from syftnode.node.console.questions import review
from syftnode.node.state import StateFolder, jobs
from syftnode.node.state.folder import even_on_a_full_disk
from syftnode.node.state.jobs import Job
from syftnode.protocol.errors import LimitError, StateError

# These keep an answer within a frame.
_ROWS = 2000
_JOBS = 100

_AT_ONCE = 100


class ListFiled(NamedTuple):
    statuses: tuple[str, ...]  # none stands for all
    limit: int
    study: str | None = None  # only its analyses and amendments
    words: str | None = None
    user: str | None = None
    dataset: str | None = None
    kind: str | None = None
    held: bool | None = None
    ids: tuple[str, ...] = ()  # none stands for all


class ListStudies(NamedTuple):
    limit: int
    words: str | None = None
    user: str | None = None
    dataset: str | None = None
    kind: str | None = None
    held: bool | None = None


class ListCurves(NamedTuple):
    limit: int


class ApproveMany(NamedTuple):
    requests: tuple[tuple[str, str], ...]  # each one's id, and the digest of all that was shown of it


class DenyMany(NamedTuple):
    requests: tuple[str, ...]
    note: str | None


def _search(asked: ListFiled | ListStudies) -> listings.Search:
    return listings.Search(asked.words, asked.user, asked.dataset, asked.kind, asked.held)


@handler(for_stewards=True)
def filed(caller: Caller, asked: ListFiled) -> list[dict[str, Any]]:
    limit = min(asked.limit, _ROWS)
    return listings.filed(caller.state, asked.statuses, limit, asked.study, _search(asked), asked.ids)


@handler(for_stewards=True)
def studies(caller: Caller, asked: ListStudies) -> list[dict[str, Any]]:
    return listings.studies(caller.state, min(asked.limit, _ROWS), _search(asked))


@handler(for_stewards=True)
def curves(caller: Caller, asked: ListCurves) -> list[dict[str, Any]]:
    return listings.jobs_with_curves(caller.state, min(asked.limit, _JOBS))


def _check_count(ids: Sequence[str]) -> None:
    if len(ids) > _AT_ONCE:
        raise LimitError(f"{_AT_ONCE} requests can be decided at once; choose fewer")
    if len(set(ids)) < len(ids):
        raise StateError("a request is named twice; name each once")


def _refusal(request_id: str, why: str, way_out: str) -> StateError:
    return StateError(f"request {request_id} {why}, so none was decided; {way_out}")


def _undecided(state: StateFolder, request_id: str) -> Job:
    """Denying any other would stop a job that somebody has allowed, or end a study."""
    request = jobs.get(state, request_id)
    if not request.is_undecided:
        why = "is a paused study" if request.status == "pending" else f"is {request.status}"
        raise _refusal(request_id, why, "decide the others without it")
    return request


@handler(for_stewards=True)
def approve_many(caller: Caller, asked: ApproveMany) -> None:
    """All are checked before any is approved, since approving a study changes what its analyses' pages say."""
    state, alone = caller.state, "open it, and decide on it alone"
    _check_count([request_id for request_id, _ in asked.requests])
    with state.transaction():
        for request_id, digest in asked.requests:
            request = _undecided(state, request_id)
            shown = review.show(caller, review.ShowRequest(request.id))
            if shown["why_alone"]:
                raise _refusal(request_id, shown["why_alone"], alone)
            if shown["digest"] != digest:
                raise _refusal(request_id, "is no longer as you were shown it", "read it again")
        for request_id, _ in asked.requests:
            decisions.approve(state, request_id, caller.user.name)


@even_on_a_full_disk
def _deny_all(state: StateFolder, asked: DenyMany, actor: str) -> None:
    with state.transaction():
        for request_id in asked.requests:
            decisions.deny(state, _undecided(state, request_id).id, asked.note, actor)


@handler(for_stewards=True)
def deny_many(caller: Caller, asked: DenyMany) -> None:
    _check_count(asked.requests)
    _deny_all(caller.state, asked, caller.user.name)
