"""Finds in the audit log where a decision came to be needed, and makes an event of it.

An event has only ids, the node's own words, and names that the owner chose.
"""

import json
from typing import Any, NamedTuple

from syftnode.jobs.study.kind import STUDY
from syftnode.node import owner_urls
from syftnode.node.state import StateFolder, datasets
from syftnode.node.state.jobs import NODE

FORMAT_VERSION = 1

_FILED = "file request"
_REQUEST, _DATASET = "json_extract(details, '$.request')", "json_extract(details, '$.dataset')"

# A job that a study or a budget allows is filed and allowed in one transaction, so it is never seen pending.
_NEEDS = f"""SELECT number, time, action, {_REQUEST}, {_DATASET} FROM audit WHERE number > ? AND number <= ? AND (
    (action = '{_FILED}' OR instr(details, '"status": "pending"'))
        AND EXISTS (SELECT 1 FROM requests WHERE id = {_REQUEST} AND status = 'pending')
    OR action = 'set policy' AND actor = '{NODE}' AND json_extract(details, '$.paused')
) ORDER BY number"""


class Need(NamedTuple):
    """An entry of the log that left a request pending, or a dataset's budget paused."""

    number: int
    time: str
    action: str
    request: str | None
    dataset: str | None

    @property
    def subject(self) -> tuple[str | None, str | None]:
        return self.request, self.dataset


def last_entry(state: StateFolder) -> int:
    return state.rows("SELECT ifnull(max(number), 0) FROM audit")[0][0]


def _before(state: StateFolder, need: Need, wanted: str, condition: str, *parameters: Any) -> Any:
    query = f"SELECT {wanted} FROM audit WHERE number < ? AND {condition} ORDER BY number DESC LIMIT 1"
    row = state.row(query, need.number, *parameters)
    return row and row[0]


def _was_paused(state: StateFolder, need: Need) -> bool:
    has_policy = f"action IN ('set policy', 'add dataset', 'update dataset') AND {_DATASET} = ?"
    return bool(_before(state, need, "json_extract(details, '$.paused')", has_policy, need.dataset))


def needs(state: StateFolder, after: int, through: int) -> list[Need]:
    """Among the entries with these numbers."""
    found = (Need(*row) for row in state.rows(_NEEDS, after, through))
    return [need for need in found if need.request or not _was_paused(state, need)]


def _job(state: StateFolder, job_id: str | None) -> Any:
    read = "(SELECT json_group_array(key) FROM json_each(review, '$.datasets')) AS datasets"
    return state.row(f"SELECT id, kind, user_name, study, status, {read} FROM requests WHERE id = ?", job_id)


def _name(need: Need, job: Any) -> str:
    if job["kind"] != STUDY.name:
        return "request" if need.action == _FILED else "hold"
    if need.action != _FILED:
        return "paused_study"
    return "amendment" if job["study"] else "study"


def event(state: StateFolder, need: Need) -> dict[str, Any] | None:
    """None if no decision is needed any longer. A paused budget's request is the job whose failure paused it."""
    if need.request:
        job = _job(state, need.request)
        if job["status"] != "pending":
            return None
        name, read = _name(need, job), json.loads(job["datasets"])
    else:
        dataset = datasets.hosted(state).get(need.dataset or "")
        if not (dataset and dataset.policy.paused):
            return None
        job = _job(state, _before(state, need, _REQUEST, "action = 'fail round'"))
        name, read = "paused_budget", [dataset.name]
    return {
        "format": FORMAT_VERSION,
        "event": name,
        "entry": need.number,
        "time": need.time,
        "node": state.setting("id"),
        "request": job and job["id"],
        "kind": job and job["kind"],
        "user": job and job["user_name"],
        "datasets": read,
        "study": job and job["study"],
        "console": owner_urls.console(state, with_token=False),
    }
