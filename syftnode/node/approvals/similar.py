"""Finds the requests that differ from one only in their numbers. Two such results can be subtracted."""

import itertools
from typing import NamedTuple

from syftnode.jobs import outline
from syftnode.jobs.wording import counted
from syftnode.node.approvals import releases, request_history
from syftnode.node.state import StateFolder, jobs
from syftnode.node.state.jobs import Job

_COMPARED = 20  # of the newest, and as many of the newest that were allowed
_SHOWN = 3
_DIFFERENCES = 3
_SAME_OUTLINE = "json_extract(review, '$.outline') = ?1"  # as its index has it
_ALLOWED = "(decided_by NOTNULL AND status != 'denied' OR EXISTS (SELECT 1 FROM releases WHERE job = requests.id))"
_UNLISTED = "They may differ in what is not listed: a long input, weights, the sites, a random number or a name."
_WHY = (
    "Two results can be subtracted. If the people behind them differ by one, the difference is that person's value, "
    "although each result looks harmless alone. Requesters can pool their results."
)
_WHY_WITH_NOISE = "Noised results can be compared and averaged, so their epsilons add up."


class Match(NamedTuple):
    id: str
    identical: bool
    lines: list[str]
    """How the two compare, what became of the other, and then which numbers differ."""
    subtractable: bool = False
    """Both are programs on the same columns, and the other's result has left or still can."""


class Similar(NamedTuple):
    matches: list[Match]
    remarks: list[str]

    def lines(self) -> list[str]:
        return [*(line for each in self.matches for line in each.lines), *self.remarks]


def _has_same_rows(job: Job, other: Job) -> bool:
    return all(each.version == other.review.datasets[name].version for name, each in job.review.datasets.items())


def _has_same_columns(job: Job, other: Job) -> bool:
    return all({*each.columns} == {*other.review.datasets[name].columns} for name, each in job.review.datasets.items())


def _is_gone(state: StateFolder, job: Job) -> bool:
    return not (job.is_open or job.result_file or releases.count(state, job.id))


def _match(state: StateFolder, job: Job, other: Job, differences: list[str], is_earlier: bool) -> Match:
    which = f"{'the earlier' if is_earlier else 'the later'} request {other.id}, from {other.user_name}"
    identical = job.digest == other.digest and not differences and _has_same_rows(job, other)
    if identical:
        verdict = f"It is identical to {which}."
    elif differences:
        verdict = f"It differs only in its numbers from {which}."
    else:
        verdict = f"It reads the same as {which}."
    lines = [verdict, request_history.outcome(state, other).replace("It", "That one", 1), *differences[:_DIFFERENCES]]
    if len(differences) > _DIFFERENCES:
        lines.append("More numbers differ.")
    if not _has_same_rows(job, other):
        lines.append("That one read another version of the data, so the two can differ by just the rows that changed.")
    elif not (identical or differences):
        lines.append(_UNLISTED)
    if differences and job.review.abridged:
        lines.append("Only the beginning and the end of these long programs were compared.")
    if not _has_same_columns(job, other):
        lines.append("That one reads other columns.")
    is_alike = job.kind.keeps_result and not identical and _has_same_columns(job, other)
    return Match(other.id, identical, lines, is_alike and not _is_gone(state, other))


def find(state: StateFolder, job: Job) -> Similar:
    """Among the earlier requests of any user and, while this one waits, the later ones that were allowed."""
    if not job.review.outline:
        return Similar([], [])
    given = job.review.outline, state.rows("SELECT rowid FROM requests WHERE id = ?", job.id)[0][0]

    def newest(condition: str, *more: str) -> list[str]:
        query = f"SELECT id FROM requests WHERE {condition} ORDER BY rowid DESC LIMIT {_COMPARED}"
        return [each for (each,) in state.rows(query, *given, *more)]

    before = f"{_SAME_OUTLINE} AND rowid < ?2"
    earlier = [*newest(before), *newest(f"{before} AND {_ALLOWED}"), *newest(f"digest = ?3 AND +{before}", job.digest)]
    later = newest(f"{_SAME_OUTLINE} AND rowid > ?2 AND {_ALLOWED}") if job.status == "pending" else []
    others, own = [jobs.get(state, each) for each in dict.fromkeys(earlier + later)], job.review.statements()
    differing = {
        each.id: list(itertools.islice(outline.differences(own, each.review.statements()), _DIFFERENCES + 1))
        for each in others
    }

    def rank(other: Job) -> tuple[int, ...]:
        """What has left or still can, on the same columns, and is nearest without being the same."""
        is_gone = _is_gone(state, other)
        is_undecided = other.status == "pending" and not other.decided
        count = len(differing[other.id])
        return is_gone, not _has_same_columns(job, other), is_undecided, job.digest == other.digest, count

    ordered = sorted(others, key=rank)
    shown = ordered[:_SHOWN]
    if (same := next((each for each in ordered if each.digest == job.digest), None)) and same not in shown:
        shown[-1] = same
    matches = [_match(state, job, each, differing[each.id], each.id in earlier) for each in shown]
    more = state.rows(f"SELECT count(*) FROM requests WHERE {before}", *given)[0][0] + len(later) - len(shown)
    remarks = [f"Not listed: {counted(more, 'more request')} of the same form."] * (more > 0)
    if matches and job.terms.cost:
        remarks.append(_WHY_WITH_NOISE)
    if (more > 0 or not all(each.identical for each in matches)) and (not job.terms.cost or job.review.void_noise()):
        remarks.append(_WHY)
    return Similar(matches, remarks)
