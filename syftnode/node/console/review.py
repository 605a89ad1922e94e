"""One request as the console shows it, and the decisions that rest on what was shown."""

import datetime
import hashlib
import json
from typing import Any

from syftnode.jobs.analysis.kind import AnalysisReview
from syftnode.jobs.kind import Sections
from syftnode.jobs.study.kind import Scope, StudyReview
from syftnode.node.approvals import decisions, request_summary, studies
from syftnode.node.console import listings
from syftnode.node.console.messages import NarrowStudy
from syftnode.node.state import StateFolder, jobs
from syftnode.node.state.jobs import Job
from syftnode.protocol.analyses import TITLES
from syftnode.protocol.errors import StateError
from syftnode.protocol.names import fold


def _digest(request: Job, sections: Sections) -> str:
    """The sections have a study's scope and the reasons for a hold. `decided` tells one pause from the next."""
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


def show(state: StateFolder, request_id: str) -> dict[str, Any]:
    request = jobs.get(state, request_id)
    review, sections = request.review, request_summary.sections(request, state)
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
        "sections": [[title, lines] for title, lines in sections.items() if lines],
        "has_program": request.program_file is not None,
        "has_preview": not request.kind.no_preview,
    }


def approve(state: StateFolder, request_id: str, digest: str) -> None:
    with state.transaction():
        request = jobs.get(state, request_id)
        # One that is no longer pending is refused below, with what became of it.
        if request.status == "pending" and _digest(request, request_summary.sections(request, state)) != digest:
            raise StateError(f"request {request_id} is no longer as you were shown it; read it again")
        decisions.approve(state, request_id)


def narrow(state: StateFolder, asked: NarrowStudy) -> None:
    if asked == NarrowStudy(asked.request):
        raise StateError("nothing would change; take something away, or give an earlier day or a larger group")
    try:
        until = None if asked.until is None else datetime.date.fromisoformat(asked.until)
    except ValueError:
        raise StateError("write the last day as YEAR-MONTH-DAY, such as 2027-06-30") from None
    studies.narrow(
        state,
        asked.request,
        members=asked.members,
        dataset_names=asked.datasets,
        columns=asked.columns,
        analyses=asked.analyses,
        until=until,
        min_cell=asked.min_cell,
    )
