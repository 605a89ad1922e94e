"""Lists of requests for the console. They read a few facts of each review, which can be megabytes long."""

import json
from collections.abc import Sequence
from typing import Any

from syftnode.jobs.registry import KINDS
from syftnode.jobs.study.kind import STUDY
from syftnode.node.state import StateFolder, curves, jobs

_REASON_CHARACTERS = 200
_POINTS = 500  # of a curve: about one for each pixel
_IS_STUDY = f"kind = '{STUDY.name}' AND study IS NULL"


def statuses(state: StateFolder) -> dict[str, int]:
    """How many requests have each."""
    rows = state.rows(f"SELECT status, count(*) FROM requests WHERE {jobs.listed_kinds()} GROUP BY status")
    return dict(map(tuple, rows))


def open_studies(state: StateFolder) -> int:
    return state.rows(f"SELECT count(*) FROM requests WHERE {_IS_STUDY} AND status IN {jobs.OPEN}")[0][0]


def kind_of(name: str, study: str | None) -> str:
    """What the console calls it. An amendment is stored as a study within another."""
    return "amendment" if name == STUDY.name and study else KINDS[name].label


def _listed(state: StateFolder, condition: str, order: str, *parameters: Any) -> list[dict[str, Any]]:
    """The last parameter is the limit. A study that was ended while it was paused is no longer warned of."""
    rows = state.rows(
        f"""SELECT id, status, user_name AS user, filed, substr(reason, 1, {_REASON_CHARACTERS}) AS reason, kind, study,
            substr(coalesce(json_extract(review, '$.title'), json_extract(review, '$.sentence'), ''),
                1, {_REASON_CHARACTERS}) AS title,
            (SELECT json_group_array(key) FROM json_each(review, '$.datasets')) AS datasets,
            status = 'pending' AND held != '[]' AS is_held,
            json_array_length(review, '$.warnings') + (json_extract(review, '$.scope.min_cell') IS 1)
                + json_array_length(held) * (status = 'pending' OR kind != '{STUDY.name}') AS warnings
        FROM requests WHERE {condition} ORDER BY {order} LIMIT ?""",
        *parameters,
    )
    return [
        {
            **row,
            "datasets": json.loads(row["datasets"]),
            "kind": kind_of(row["kind"], row["study"]),
            "is_held": bool(row["is_held"]),
        }
        for row in rows
    ]


def filed(state: StateFolder, wanted: Sequence[str], limit: int, study: str | None) -> list[dict[str, Any]]:
    """The newest first. Within a study, those that were held and not allowed come before the others."""
    condition = f"{jobs.listed_kinds()} AND (?1 = '[]' OR status IN (SELECT value FROM json_each(?1)))"
    if study is None:
        return _listed(state, condition, "rowid DESC", json.dumps(wanted), limit)
    return _listed(state, f"{condition} AND study = ?2", "held = '[]', rowid DESC", json.dumps(wanted), study, limit)


def studies(state: StateFolder, limit: int) -> list[dict[str, Any]]:
    """The open ones first, and then the newest."""
    return _listed(state, _IS_STUDY, f"status NOT IN {jobs.OPEN}, rowid DESC", limit)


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
