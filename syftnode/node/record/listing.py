"""Reads the record. The steps of one analysis or evaluation are one release, with their count and their total size."""

import datetime
import functools
import json
from collections.abc import Iterator
from typing import Any

from syftnode.node.record.filters import Filters
from syftnode.node.state import StateFolder, audit

_BATCH = 1000  # releases read at once, while nobody else can use the state folder
_END = 1 << 62

Release = dict[str, Any]


@functools.lru_cache(64)
def _local(time: str, zone: datetime.tzinfo) -> str:
    return datetime.datetime.fromisoformat(time).astimezone(zone).isoformat()


_versions = functools.lru_cache(64)(json.loads)


def _release(row: Any, zone: datetime.tzinfo) -> Release:
    number, time, job, user, in_round, size, kind, words, read, decider, allowed, reason, study, title, later = row
    steps, more, last = json.loads(later) if later else (0, 0, time)
    versions = _versions(read or "{}")
    return {
        "number": number,
        "time": _local(time, zone),
        "zone": str(zone),
        "user": user,
        "dataset": ", ".join(versions),
        "version": next(iter(versions.values())) if len(versions) == 1 else None,
        "versions": dict(versions),
        "kind": kind,
        "what": words,
        "bytes": None if size is None else size + (more or 0),
        "steps": steps + 1,
        "last_step": _local(last, zone),
        "round": in_round if kind == "round" else None,
        "decided_by": decider,
        "allowed": allowed,
        "study": study,
        "study_title": title,
        "request": job,
        "reason": reason or None,
    }


def _select(state: StateFolder, filters: Filters, after: int, through: int, order: str, limit: int) -> list[Release]:
    condition, parameters = filters.condition()
    rows = state.rows(
        f"""SELECT number, time, job, user_name, round, bytes, kind, words, versions, decider, allowed, reason, study,
            title, (SELECT json_array(count(*), CAST(total(bytes) AS INTEGER), max(time)) FROM releases AS step
                WHERE step.part_of = releases.number AND +step.number <= ?7 GROUP BY step.part_of)
        FROM releases INDEXED BY releases_listed
        WHERE {condition} AND number > ?6 AND number <= ?8 ORDER BY number {order} LIMIT ?9""",
        *parameters,
        after,
        _END if order == "DESC" else through,
        through,
        limit,
    )
    return [_release(row, filters.zone) for row in rows]


def newest(state: StateFolder, filters: Filters, before: int | None, limit: int) -> list[Release]:
    """Of those numbered below `before`."""
    return _select(state, filters, 0, _END if before is None else min(before, _END) - 1, "DESC", limit)


def oldest_first(state: StateFolder, filters: Filters, through: int = _END) -> Iterator[Release]:
    """As the record was when `through` was its last row."""
    after = 0
    while batch := _select(state, filters, after, through, "ASC", _BATCH):
        yield from batch
        after = batch[-1]["number"]


def count(state: StateFolder, filters: Filters, through: int = _END) -> int:
    condition, parameters = filters.condition()
    query = f"SELECT count(*) FROM releases INDEXED BY releases_listed WHERE {condition} AND +number <= ?6"
    return state.rows(query, *parameters, through)[0][0]


def gaps(state: StateFolder, zone: datetime.tzinfo) -> list[str]:
    """When something may have left that this node's record does not have."""
    return [
        f"This node was restored at {_local(entry['time'], zone)} from a back-up of "
        f"{_local(entry['details']['taken'], zone)}. What left between those times is not in the record."
        if entry["action"] == "restore"
        else f"Until an upgrade at {_local(entry['time'], zone)}, this node did not record public downloads"
        f"{'. Its earliest releases lack repeated downloads and some sizes too' * entry['details']['has_unlogged']}."
        for entry in audit.landmarks(state, None)
        if entry["action"] in ("restore", "seal record")
    ]


def version_text(release: Release) -> str:
    return ", ".join(str(number or "unknown") for number in release["versions"].values())
