"""Lists of requests for the console. They find rows by an index, and leave the reviews to `review_cache.py`."""

import json
import sqlite3
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from syftnode.jobs.boosting.kind import BOOSTING
from syftnode.jobs.registry import KINDS
from syftnode.jobs.study.kind import STUDY
from syftnode.jobs.training.kind import EVALUATION, TRAINING
from syftnode.node.approvals import releases
from syftnode.node.console.review_cache import Facts, cache_of, searchable
from syftnode.node.state import StateFolder, curves, datasets, jobs, names
from syftnode.protocol.errors import LimitError

_REASON_CHARACTERS = 200
_SEARCH_CHARACTERS = 200
_POINTS = 500  # of a curve: about one for each pixel
# `kind` is stored after the review, so reading it from the table means reading through that.
_BY_KIND = "requests INDEXED BY requests_by_kind"
_IS_STUDY = f"kind = '{STUDY.name}' AND study IS NULL"
_IS_HELD = "status = 'pending' AND held != '[]'"


class Search(NamedTuple):
    """A request must match every part that is given."""

    words: str | None = None
    user: str | None = None
    dataset: str | None = None
    kind: str | None = None
    held: bool | None = None


def statuses(state: StateFolder) -> dict[str, int]:
    """How many requests have each."""
    rows = state.rows(f"SELECT status, count(*) FROM {_BY_KIND} WHERE {jobs.listed_kinds()} GROUP BY status")
    return dict(map(tuple, rows))


def open_studies(state: StateFolder) -> int:
    return state.rows(f"SELECT count(*) FROM {_BY_KIND} WHERE {_IS_STUDY} AND status IN {jobs.OPEN}")[0][0]


def kind_of(name: str, study: str | None) -> str:
    """What the console calls it. An amendment is stored as a study within another."""
    return "amendment" if name == STUDY.name and study else KINDS[name].label


def _matching(state: StateFolder, rowids: list[int], search: Search, limit: int) -> list[int]:
    if len(search.words or "") > _SEARCH_CHARACTERS:
        raise LimitError(f"a search may have {_SEARCH_CHARACTERS} characters; shorten it")
    if search.held is not None:
        held = {rowid for (rowid,) in state.rows(f"SELECT rowid FROM requests WHERE {_IS_HELD}")}
        rowids = [rowid for rowid in rowids if (rowid in held) == search.held]
    if not any(search._replace(held=None)):
        return rowids[:limit]
    words, user = set(searchable(search.words or "").split()), names.key(search.user or "")

    def matches(facts: Facts) -> bool:
        return (
            all(word in facts.text for word in words)
            and (not search.dataset or search.dataset in facts.datasets)
            and (not search.kind or search.kind == kind_of(facts.kind_name, facts.study))
            and (not user or user == names.key(facts.user))
        )

    return list(islice((rowid for rowid, facts in cache_of(state).facts(state, rowids) if matches(facts)), limit))


def _rows(state: StateFolder, rowids: list[int]) -> list[tuple[dict[str, Any], sqlite3.Row, Facts]]:
    """Of each request, what every list says of it, its present row, and the facts of its review."""
    query = f"""SELECT rowid, id, status, user_name AS user, filed, substr(reason, 1, {_REASON_CHARACTERS}) AS reason,
        kind, held, measured, rounds_used, {_IS_HELD} AS is_held FROM requests WHERE rowid = ?"""
    found = []
    for rowid, facts in cache_of(state).facts(state, rowids):
        (row,) = state.rows(query, rowid)
        described = {
            **{name: row[name] for name in ("id", "status", "user", "filed", "reason")},
            "kind": kind_of(facts.kind_name, facts.study),
            "study": facts.study,
            "title": facts.title[:_REASON_CHARACTERS],
            "is_held": bool(row["is_held"]),
        }
        found.append((described, row, facts))
    return found


def _listed(state: StateFolder, found: list[sqlite3.Row], search: Search, limit: int) -> list[dict[str, Any]]:
    hosted, cache = datasets.hosted(state), cache_of(state)
    return [
        {**described, "datasets": facts.datasets, **cache.warned(state, row, hosted)._asdict()}
        for described, row, facts in _rows(state, _matching(state, [rowid for (rowid,) in found], search, limit))
    ]


def filed(
    state: StateFolder, wanted: Sequence[str], limit: int, study: str | None, search: Search, ids: Sequence[str]
) -> list[dict[str, Any]]:
    """The newest first. Within a study, those that were held and not allowed come before the others."""
    given = {"status": wanted, "id": ids, "study": [] if study is None else [study]}
    given = {column: values for column, values in given.items() if values}
    # With ids or a study, their index is the better one, and the plus keeps SQLite from taking that of the kinds.
    table, plus = ("requests", "+") if ids or study is not None else (_BY_KIND, "")
    conditions = [plus + jobs.listed_kinds(), *(f"{column} IN (SELECT value FROM json_each(?))" for column in given)]
    order = "rowid DESC" if study is None else "held = '[]', rowid DESC"
    query = f"SELECT rowid FROM {table} WHERE {' AND '.join(conditions)} ORDER BY {order}"
    return _listed(state, state.rows(query, *map(json.dumps, given.values())), search, limit)


def studies(state: StateFolder, limit: int, search: Search) -> list[dict[str, Any]]:
    """The open ones first, and then the newest."""
    query = f"SELECT rowid FROM {_BY_KIND} WHERE {_IS_STUDY} ORDER BY status NOT IN {jobs.OPEN}, rowid DESC"
    return _listed(state, state.rows(query), search, limit)


def jobs_with_curves(state: StateFolder, limit: int) -> list[dict[str, Any]]:
    """The jobs that train or score a model and have been allowed: those under way first, and then the newest."""
    found = state.rows(
        f"""SELECT rowid FROM {_BY_KIND} WHERE kind IN {TRAINING.name, EVALUATION.name, BOOSTING.name}
            AND (status IN ('active', 'abandoned', 'done', 'ended', 'failed', 'stopped')
                OR rounds_used OR (decided NOTNULL AND status != 'denied'))
        ORDER BY status NOT IN ('active', 'pending'), rowid DESC LIMIT ?""",
        limit,
    )
    return [
        {
            **described,
            "dataset": next(iter(facts.datasets), ""),
            "rounds": facts.rounds,
            "rounds_used": row["rounds_used"],
            "releases": releases.count(state, row["id"]),
            "trains": facts.kind_name != EVALUATION.name,
            "secure": facts.secure,
            "epsilon": facts.epsilon,
            "points": curves.of_job(state, row["id"], _POINTS),
        }
        for described, row, facts in _rows(state, [rowid for (rowid,) in found])
    ]


def revision(state: StateFolder) -> int:
    """A number that grows with every change that the console shows: all but a curve's are in the audit log."""
    query = "SELECT coalesce((SELECT max(number) FROM audit), 0) + coalesce((SELECT max(rowid) FROM rounds), 0)"
    return state.rows(query)[0][0]
