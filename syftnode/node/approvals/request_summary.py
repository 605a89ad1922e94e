"""What an owner is told of a request. `syftnode requests show` and the console both show this."""

from collections.abc import Mapping
from typing import Any

import msgspec

from syftnode.jobs.kind import Caution, Reading, Sections
from syftnode.jobs.wording import counted
from syftnode.node.approvals import releases, studies
from syftnode.node.state import StateFolder, datasets, jobs, peers
from syftnode.node.state.jobs import Job
from syftnode.node.state.users import OWNER
from syftnode.privacy.rules import RULES

_STORED = (
    "id",
    "status",
    "reason",
    "filed",
    "note",
    "error",
    "digest",
    "rounds_used",
    "study",
    "outside",
    "held",
    "waived",
)
_HISTORY = ("decided_by", "decided", "ended_by", "ended", "withdrawn")
_ENDINGS = {
    "done": "done",
    "ended": "closed by {who} before its last round",
    "failed": "failed",
    "stopped": "stopped by {who}",
    "withdrawn": "withdrawn by {who}",
    "expired": "expired",
    "stale": "stale, since its dataset was removed or replaced",
}


def facts(state: StateFolder, job: Job, hosted: Mapping[str, datasets.Hosted]) -> dict[str, Any]:
    review = msgspec.to_builtins(job.review)
    review.pop("renyi", None)
    return {
        **{name: getattr(job, name) for name in (*_STORED, *_HISTORY)},
        "kind": job.kind.name,
        "user": job.user_name,
        "released": releases.of_job(state, job.id)._asdict(),
        **review,
        "warnings": [each.text for each in warnings(job, hosted)],
    }


def warnings(job: Job, hosted: Mapping[str, datasets.Hosted]) -> list[Caution]:
    """Why it is held, the review's, and one for each of the owner's requirements that does not bind it."""
    unbound = [
        f"You require {' and '.join(RULES[rule] for rule in hosted[name].policy.require)} for {name}, but that binds "
        "only training. If you approve this request, it is answered without."
        for name in job.review.datasets
        if job.terms.unmet is None and name in hosted and hosted[name].policy.require
    ]
    held = [
        f"{'Paused' if job.kind.standing else 'Held'}: {reason}"
        for reason in job.held
        if job.is_open or not job.kind.standing
    ]
    measured = [each for each in job.measured or () if each.text not in job.held]
    return [
        *(Caution("grave", text) for text in held),
        *measured,
        *(Caution("serious", text) for text in unbound),
        *job.review.all_warnings(),
    ]


def _reading(name: str, reading: Reading) -> str:
    columns = [*reading.columns, *(["the targets"] if reading.targets else [])]
    rows = f"at most {reading.rows_read:,} of {counted(reading.rows, 'row')}"
    return f"{name}: {rows}; columns: {', '.join(columns) or 'none'}"


def _history(state: StateFolder, job: Job) -> list[str]:
    """Who decided, how it ended and what left, and then what its requester did afterwards."""
    if job.status == "pending" and not job.decided:
        return []
    lines = []
    if job.decided_by == jobs.BUDGET:
        lines.append(f"{job.decided}: allowed within the privacy budget")
    elif job.is_by_study:
        lines.append(f"{job.decided}: allowed within its study")
    elif job.decided:
        lines.append(f"{job.decided}: {'denied' if job.status == 'denied' else 'approved'} by {_who(job.decided_by)}")
    if job.ended and job.status in _ENDINGS:
        lines.append(f"{job.ended}: {_ENDINGS[job.status].format(who=_who(job.ended_by))}")
    if job.withdrawn and job.status != "withdrawn":
        lines.append(f"{job.withdrawn}: {job.user_name} withdrew it, which deleted its program and any result")
    if job.status == "abandoned":
        lines.append(f"{job.user_name} has left it, and can take it up again unless you stop it.")
    if job.result_file:
        lines.append(f"{job.user_name} can collect the result until they withdraw it, or you revoke their link.")
    lines += [f"Allowed although held: {reason}" for reason in job.waived]
    if job.kind.standing:
        query = (
            "SELECT count(DISTINCT job), max(time) FROM releases WHERE job IN (SELECT id FROM requests WHERE study = ?)"
        )
        count, last = state.rows(query, job.id)[0]
        return [*lines, f"Analyses that have left the node in it: {count:,}, the last at {last}."] if count else lines
    released = releases.of_job(state, job.id)
    if not released.times:
        return [*lines, "No round has left the node." if job.kind.steps else "Nothing has left the node."]
    often = f"in {released.rounds:,} of {counted(job.terms.rounds, 'round')}" if job.terms.rounds > 1 else ""
    when = f"at {released.last}" if released.first == released.last else f"from {released.first} to {released.last}"
    return [*lines, f"Left the node: {released.what}, {often or counted(released.times, 'time')}, {when}."]


def _who(actor: str | None) -> str:
    return "the owner" if actor == OWNER.name else str(actor)


def sections(job: Job, state: StateFolder) -> Sections:
    review = job.review
    operators = ", ".join(f"{name} x{count}" for name, count in review.operators.items())
    is_claimed = job.status == "pending" and job.terms.claim and job.terms.claim.study
    outside = studies.why_outside(state, job) if is_claimed else None
    return {
        "Request": [f"{job.id}, {job.status}"],
        "From": [f"{job.user_name}, at {job.filed}"],
        "Reason": [job.reason] if job.reason or job.review.outputs else [],
        "History": _history(state, job),
        **review.sections(peers.by_signer(state), job.rounds_used),
        "In study": [f"{job.study}"] * bool(job.study and not job.kind.standing),
        "Outside": [f"It needs your approval, since {outside}."] if outside else [],
        "Reads": [_reading(name, reading) for name, reading in review.datasets.items() if not job.kind.standing],
        "Releases": review.releases(),
        "WARNING": [each.text for each in warnings(job, datasets.hosted(state))],
        "Judge": [review.judgement()],
        "Your note": [job.note] if job.note else [],
        "Failure": [job.error] if job.error else [],
        "Operators": [operators or "none"] if review.program or review.outputs else [],
    }
