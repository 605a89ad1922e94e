"""What a job released, and who allowed it, in words. They come from its review and the log, and hold no value."""

import math
from typing import NamedTuple

from syftnode.jobs.analysis.kind import AnalysisReview
from syftnode.jobs.boosting.kind import BoostingReview
from syftnode.jobs.query.kind import QueryReview
from syftnode.jobs.registry import KINDS
from syftnode.jobs.study.kind import STUDY
from syftnode.jobs.training.kind import TrainingReview
from syftnode.jobs.wording import counted
from syftnode.node.state import StateFolder, audit, jobs
from syftnode.node.state.jobs import BUDGET, Job
from syftnode.node.state.users import OWNER
from syftnode.protocol.names import listed

ON_BUDGET = "Within the privacy budget"


def _result(job: Job, what: str, is_repeat: bool) -> tuple[str, str]:
    review = job.review
    outputs = listed(f"{each.name} ({counted(math.prod(each.shape), 'value')})" for each in review.outputs)
    words = f"{what[:1].upper()}{what[1:]} of a program{', downloaded again' * is_repeat}: {outputs or 'nothing'}"
    columns = [
        column for each in review.datasets.values() for column in (*each.columns, *["the targets"] * each.targets)
    ]
    words += f". It read {listed(dict.fromkeys(columns))}" * bool(columns)
    for name, each in review.datasets.items():
        words += f", in {each.rows_read:,} of the {each.rows:,} rows of {name}" * (each.rows_read < each.rows)
    if job.waived or any(each.gravity == "grave" for each in review.all_warnings()):
        words += ". A grave warning said that it is, or may be, about single people"
    return "repeat" if is_repeat else "result", words


def _query(review: QueryReview) -> str:
    """A query that was filed before format 7 has no sentence."""
    (reading,) = review.datasets.values()
    subject = "the targets" if reading.targets else listed(reading.columns) or "rows"
    sentence = review.sentence or f"{review.outputs[0].name.capitalize()} of {subject}"
    return f"{sentence} (epsilon {review.epsilon:g})"


def _training(review: TrainingReview, what: str, number: int, is_repeat: bool) -> tuple[str, str]:
    job = review.job
    noise = f", with noise (epsilon {job.dp.epsilon:.4g} for the whole job)" if job.dp else ", with no noise"
    if job.trains and what.startswith("an update"):
        return "round", f"Training round {number:,} of {job.rounds:,}{', sent again' * is_repeat}: {what}{noise}"
    return "evaluation", f"An evaluation{f' after round {number:,}' * (job.trains and number > 0)}: {what}{noise}"


def described(job: Job, what: str, number: int | None, is_repeat: bool) -> tuple[str, str]:
    """The kind of release, and its sentence. `what` is the step's own account, and `number` that of its round."""
    review = job.review if job.kind_name in KINDS else None
    if isinstance(review, QueryReview):
        return "query", _query(review)
    if isinstance(review, AnalysisReview):
        noise = f" With noise (epsilon {review.epsilon:g})." if review.epsilon is not None else ""
        masked = " This node's sums were masked, so that only their total over the sites can be read." * review.secure
        return "analysis", f"{review.sentence}{noise}{masked}"
    if isinstance(review, BoostingReview):
        return "analysis", f"Boosted trees. {' '.join(review.sentences)}"
    if isinstance(review, TrainingReview):
        return _training(review, what, number or 0, is_repeat)
    if review and number is None:
        return _result(job, what, is_repeat)
    return "round", f"Round {number or 1:,} of a {job.kind_name} job{', sent again' * is_repeat}: {what}"


def study_titles(state: StateFolder, only: str | None = None) -> dict[str, str]:
    """By id. A title is read as bytes, since JSON can hold half a character, which SQLite cannot give as text."""
    which = "id = ?" if only else f"kind = '{STUDY.name}' AND +study IS ?"
    rows = state.rows(f"SELECT id, CAST(json_extract(review, '$.title') AS BLOB) FROM requests WHERE {which}", only)
    return {study: (title or b"").decode(errors="backslashreplace") for study, title in rows}


class Permission(NamedTuple):
    decider: str
    """The person whose word it rests on, or "budget"."""
    words: str


def _people(names: list[str]) -> str:
    return " and ".join("the owner" if name == OWNER.name else name for name in dict.fromkeys(names))


def _approvers(state: StateFolder, request: str, by: str | None) -> tuple[list[str], list[str]]:
    """Who had approved the request by that time, and who had waived a hold of it."""
    approvers, waivers, is_held = list[str](), list[str](), False
    for entry in audit.landmarks(state, request):
        if by is None or entry["time"] <= by:
            if entry["action"] == "approve request":
                (waivers if is_held else approvers).append(entry["actor"])
            is_held = entry["action"] == "hold release"
    return approvers, waivers


def _within_study(state: StateFolder, study: str, by: str | None) -> Permission:
    approvers, _ = _approvers(state, study, by)
    amendments = state.rows(f"SELECT id FROM requests WHERE kind = '{STUDY.name}' AND +study = ?", study)
    amenders = [name for (amendment,) in amendments for name in _approvers(state, amendment, by)[0]]
    words = f"Within the study, which {_people(approvers)} approved"
    if others := [name for name in amenders if name not in approvers]:
        words += f", with amendments that {_people(others)} approved"
    return Permission(approvers[-1] if approvers else jobs.by_study(study), words)


def permission(state: StateFolder, job: Job, decided_by: str | None, by: str | None = None) -> Permission:
    """`by` is the time of the release, if that is past."""
    if decided_by is None:
        return Permission("unknown", "Not recorded")
    if decided_by == BUDGET:
        return Permission(BUDGET, ON_BUDGET)
    approvers, waivers = _approvers(state, job.id, by)
    if job.study and (decided_by == jobs.by_study(job.study) or (waivers and not approvers)):
        decider, words = _within_study(state, job.study, by)
    else:
        decider, words = decided_by, f"Approved by {_people(approvers or [decided_by])}"
    if waivers and (decided_by in waivers or decided_by == jobs.by_study(job.study)):
        return Permission(waivers[-1], f"{words}. It was held, and {_people(waivers)} waived the hold")
    is_forewarned = bool(job.waived and not waivers and job.kind_name in KINDS and job.kind.keeps_result)
    return Permission(decider, words + ", after a preview had warned of it" * is_forewarned)
