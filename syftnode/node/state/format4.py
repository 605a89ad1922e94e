"""Fills in format 4 of the state folder: each job's kind, and its true history, from the audit log.

Earlier formats had fewer statuses. A job that the owner stopped read "denied", one that its requester closed read
"done" however it had gone, and a withdrawal overwrote whatever status was there.
"""

import json
from collections import defaultdict
from typing import Any

from syftnode.node.state import jobs
from syftnode.node.state.folder import StateFolder

_RELEASED = {
    "program": "the result",
    "joint": "this node's share of the result",
    "training": "an update of the model",
    "evaluation": "a model's metrics",
}
_ENDINGS = {"finish job": "done", "fail job": "failed", "deny request": "denied", "withdraw request": "withdrawn"}


def _kind(review: dict[str, Any]) -> str:
    if "job" in review:
        return "training" if review["job"]["trains"] else "evaluation"
    return "joint" if "joint" in review else "program"


def _history(row: Any, review: dict[str, Any], log: list[Any]) -> tuple[dict[str, Any], list[list[Any]]]:
    """The job's new columns, and each release's time, round and any doubt. Every round that began counts as one."""
    columns: dict[str, Any] = {}
    released: list[list[Any]] = []
    rounds, has_failed = 0, False
    for place, (time, actor, action) in enumerate(log):
        ending = _ENDINGS.get(action)
        if action in ("approve request", "allow within budget"):
            columns |= {"decided": time, "decided_by": actor if action == "approve request" else jobs.BUDGET}
        elif action in ("begin round", "repeat round"):
            rounds, has_failed = rounds + (action == "begin round"), False
            released.append([time, rounds, ""])
        elif action == "fail round":
            has_failed = True
            for release in released[-1:]:  # The log does not say which of the round's steps failed.
                release[2] = " (unless its round failed first)"
            # Under DP a failed round can end the job, and then nothing but a withdrawal follows in the log.
            is_last = all(later == "withdraw request" for _, _, later in log[place + 1 :])
            ending = "failed" if is_last and review["job"]["dp"] and row["status"] in ("failed", "withdrawn") else None
        elif action == "collect result":
            released.append([time, None, ""])
        elif action == "close job":
            is_whole = len({number for _, number, _ in released}) >= review["job"]["rounds"]
            ending = "failed" if has_failed else "done" if is_whole else "ended"
            ending = ending if "decided" in columns else "withdrawn"
        if ending == "denied":
            ending = "stopped" if "decided" in columns else "denied"
            columns = {"decided": time, "decided_by": actor, **columns}
        if ending == "withdrawn":
            columns["withdrawn"] = time
        if ending and "status" not in columns:
            columns |= {"status": ending, "ended": time, "ended_by": actor}
    return columns, released


def migrate(state: StateFolder) -> None:
    logs, releases = defaultdict[str, list[Any]](list), list[tuple[Any, ...]]()
    for time, actor, action, text in state.rows("SELECT time, actor, action, details FROM audit ORDER BY number"):
        details = json.loads(text)
        if "request" in details:
            logs[details["request"]].append((time, actor, action))
        elif action == "spend budget" and details["on"] == "a query":
            dataset = json.dumps({details["dataset"]: None})
            releases.append((time, None, actor, dataset, "a noised answer", None, None, jobs.BUDGET))
    with state.transaction() as db:
        for (job_id,) in state.rows("SELECT id FROM requests"):
            (row,) = state.rows("SELECT * FROM requests WHERE id = ?", job_id)
            kind = _kind(review := json.loads(row["review"]))
            columns, released = _history(row, review, logs[job_id])
            assignments = "".join(f", {column} = ?" for column in columns)
            db.execute(f"UPDATE requests SET kind = ?{assignments} WHERE id = ?", (kind, *columns.values(), job_id))
            read = json.dumps({name: reading["version"] for name, reading in review["datasets"].items()})
            for time, number, doubt in released:
                size = review["bytes"] if number is None else None
                facts = _RELEASED[kind] + doubt, number, size, columns.get("decided_by")
                releases.append((time, job_id, row["user_name"], read, *facts))
        releases.sort(key=lambda release: release[0])
        db.executemany("INSERT INTO releases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", releases)
        for column in ("collected", "by_budget"):
            db.execute(f"ALTER TABLE requests DROP COLUMN {column}")
        jobs.mark_stale(state)
