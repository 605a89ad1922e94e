"""Lists of requests for the console. They read a few facts of each review, which can be megabytes long."""

import json
from collections.abc import Sequence
from typing import Any

from syftnode.jobs.registry import KINDS
from syftnode.node.state import StateFolder, curves, jobs

_REASON_CHARACTERS = 200
_POINTS = 500  # of a curve: about one for each pixel


def statuses(state: StateFolder) -> dict[str, int]:
    """How many requests have each."""
    rows = state.rows(f"SELECT status, count(*) FROM requests WHERE {jobs.listed_kinds()} GROUP BY status")
    return dict(map(tuple, rows))


def filed(state: StateFolder, wanted: Sequence[str], limit: int) -> list[dict[str, Any]]:
    """The newest first."""
    rows = state.rows(
        f"""SELECT id, status, user_name AS user, filed, substr(reason, 1, {_REASON_CHARACTERS}) AS reason,
            (SELECT json_group_array(key) FROM json_each(review, '$.datasets')) AS datasets,
            json_array_length(review, '$.warnings') AS warnings, kind
        FROM requests WHERE {jobs.listed_kinds()} AND (?1 = '[]' OR status IN (SELECT value FROM json_each(?1)))
        ORDER BY rowid DESC LIMIT ?2""",
        json.dumps(wanted),
        limit,
    )
    return [{**row, "datasets": json.loads(row["datasets"]), "kind": KINDS[row["kind"]].label} for row in rows]


def jobs_with_curves(state: StateFolder, limit: int) -> list[dict[str, Any]]:
    """The newest of the jobs that have run a round."""
    rows = state.rows(
        f"""SELECT id, status, user_name AS user, filed, substr(reason, 1, {_REASON_CHARACTERS}) AS reason, rounds_used,
            (SELECT key FROM json_each(review, '$.datasets')) AS dataset,
            json_extract(review, '$.job.rounds') AS rounds,
            json_extract(review, '$.job.trains') AS trains,
            json_extract(review, '$.job.threshold') NOTNULL AS secure,
            json_extract(review, '$.job.dp.epsilon') AS epsilon
        FROM requests WHERE id IN (SELECT job FROM rounds) ORDER BY rowid DESC LIMIT ?""",
        limit,
    )
    return [
        {
            **row,
            "trains": bool(row["trains"]),
            "secure": bool(row["secure"]),
            "points": curves.of_job(state, row["id"], _POINTS),
        }
        for row in rows
    ]


def revision(state: StateFolder) -> int:
    """A number that grows with every change that the console shows: all but a curve's are in the audit log."""
    query = "SELECT coalesce((SELECT max(number) FROM audit), 0) + coalesce((SELECT max(rowid) FROM rounds), 0)"
    return state.rows(query)[0][0]
