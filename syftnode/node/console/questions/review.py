"""One request as the console shows it, and the decisions that rest on what was shown."""

import asyncio
import datetime
import hashlib
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from syftnode.jobs.analysis.kind import AnalysisReview
from syftnode.jobs.kind import Caution, Sections
from syftnode.jobs.program.kind import UNMEASURED
from syftnode.jobs.study.kind import Scope, StudyReview
from syftnode.node.approvals import decisions, previews, request_summary, similar, studies
from syftnode.node.console import listings
from syftnode.node.console.handlers import PREVIEWS, Caller, handler
from syftnode.node.state import datasets, jobs
from syftnode.node.state.jobs import Job
from syftnode.protocol import limits
from syftnode.protocol.analyses import TITLES
from syftnode.protocol.errors import LimitError, StateError
from syftnode.protocol.names import fold

_TEXT_BYTES = 2 * limits.MIB  # keeps an answer within a frame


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


def _digest(request: Job, sections: Sections) -> str:
    """The sections have a study's scope and the reasons for a hold. `decided` tells one pause from the next.

    Similar requests are left out, so that deciding one of them does not void what was read of the next.
    """
    return hashlib.sha256(json.dumps([request.digest, request.decided, sections]).encode()).hexdigest()


def _title(request: Job) -> str:
    if isinstance(request.review, StudyReview):
        return request.review.title
    return request.review.sentence if isinstance(request.review, AnalysisReview) else ""


def _scope(scope: Scope) -> dict[str, Any]:
    """What `narrow` can take away. A column goes from every dataset that has one so called, so it is listed once."""
    return {
        "members": scope.members,
        "datasets": list(scope.datasets),
        "columns": list({fold(each): each for own in scope.datasets.values() for each in own}.values()),
        "analyses": [[name, TITLES[name]] for name in scope.analyses],
        "until": scope.until and scope.until.partition("T")[0],
        "min_cell": scope.min_cell,
    }


def _why_alone(request: Job, cautions: list[Caution], matches: list[similar.Match]) -> str | None:
    """Why it may not be approved together with others, where its warnings could go unread."""
    reasons = {
        "is held for a second look": bool(request.held),
        "has a grave warning": any(each.gravity == "grave" for each in cautions),
        "is too large for the node to measure": UNMEASURED in cautions,
        "is so like another that their results could be subtracted": any(each.subtractable for each in matches),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


@handler(for_stewards=True)
def show(caller: Caller, asked: ShowRequest) -> dict[str, Any]:
    state = caller.state
    request = jobs.get(state, asked.request)
    review, sections = request.review, request_summary.sections(request, state)
    details, (matches, remarks) = request_summary.details(request), similar.find(state, request)
    cautions = request_summary.warnings(request, datasets.hosted(state))
    return {
        **{name: getattr(request, name) for name in ("id", "status", "filed", "reason", "held", "study")},
        "digest": _digest(request, sections),
        "kind": listings.kind_of(request.kind_name, request.study),
        "user": request.user_name,
        "title": _title(request),
        "is_held": request.status == "pending" and bool(request.held),
        "study_title": request.study and _title(jobs.get(state, request.study)),
        "scope": _scope(review.scope) if isinstance(review, StudyReview) else None,
        "program": review.program,
        "abridged": review.abridged,
        "sections": [[title, lines] for title, lines in (sections | details).items() if lines],
        "has_program": request.program_file is not None,
        "has_preview": not request.kind.no_preview,
        "datasets": list(review.datasets),
        "details": [title for title, lines in details.items() if lines],
        "cautions": list(map(msgspec.structs.asdict, cautions)),
        "why_alone": _why_alone(request, cautions, matches),
        "why_held": request_summary.why_held(request, caller.user.name),
        "similar": {"matches": [each._asdict() for each in matches], "remarks": remarks},
    }


async def _text(caller: Caller, write: Callable[..., Awaitable[list[str]]], request_id: str) -> dict[str, Any]:
    request = await asyncio.to_thread(jobs.get, caller.state, request_id)
    if caller.node.previews.locked():
        raise LimitError(f"{PREVIEWS} previews are running already; wait, or close the page that asked for them")
    async with caller.node.previews:  # More than is shown is asked for, to learn whether there is more.
        lines = await write(caller.state, caller.node.processes, request, 2 * _TEXT_BYTES)
    text = "\n".join(lines).encode()
    return {"text": text[:_TEXT_BYTES].decode(errors="ignore"), "whole": len(text) <= _TEXT_BYTES}


@handler(for_stewards=True)
async def preview(caller: Caller, asked: PreviewRequest) -> dict[str, Any]:
    return await _text(caller, partial(previews.result, actor=caller.user.name), asked.request)


@handler(for_stewards=True)
async def print_program(caller: Caller, asked: PrintProgram) -> dict[str, Any]:
    return await _text(caller, previews.whole_program, asked.request)


@handler(for_stewards=True)
def approve(caller: Caller, asked: Approve) -> None:
    state, (request_id, digest) = caller.state, asked
    with state.transaction():
        request = jobs.get(state, request_id)
        # One that is no longer pending is refused below, with what became of it.
        if request.status == "pending" and _digest(request, request_summary.sections(request, state)) != digest:
            raise StateError(f"request {request_id} is no longer as you were shown it; read it again")
        decisions.approve(state, request_id, caller.user.name)


@handler(for_stewards=True)
def deny(caller: Caller, asked: Deny) -> None:
    decisions.deny(caller.state, asked.request, asked.note, caller.user.name)


@handler(for_stewards=True)
def narrow(caller: Caller, asked: NarrowStudy) -> None:
    if asked == NarrowStudy(asked.request):
        raise StateError("nothing would change; take something away, or give an earlier day or a larger group")
    try:
        until = None if asked.until is None else datetime.date.fromisoformat(asked.until)
    except ValueError:
        raise StateError("write the last day as YEAR-MONTH-DAY, such as 2027-06-30") from None
    studies.narrow(
        caller.state,
        asked.request,
        actor=caller.user.name,
        members=asked.members,
        dataset_names=asked.datasets,
        columns=asked.columns,
        analyses=asked.analyses,
        until=until,
        min_cell=asked.min_cell,
    )
