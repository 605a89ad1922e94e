"""The audit log. Each entry's hash covers the one before, so none can be changed or cut from the middle unseen."""

import datetime
import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from syftnode.node.state.audit_words import in_words
from syftnode.node.state.folder import StateFolder
from syftnode.protocol.errors import StateError

_BATCH = 1000  # entries read at once, while nobody else can use the state folder


class Head(NamedTuple):
    """The log's last entry."""

    number: int
    hash: str


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _hash(previous: str, *columns: Any) -> str:
    return hashlib.sha256(json.dumps([previous, *columns]).encode()).hexdigest()


def record(state: StateFolder, actor: str, action: str, **details: Any) -> None:
    """Call it inside the transaction that makes the change, so that neither is stored without the other."""
    with state.transaction() as db:
        number, previous = state.row("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1") or (0, "")
        columns = (number + 1, now(), actor, action, json.dumps(details, sort_keys=True))
        db.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)", (*columns, _hash(previous, *columns)))


def last_by(state: StateFolder, actor: str) -> int | None:
    """The number of the actor's latest entry."""
    return state.rows("SELECT max(number) FROM audit WHERE actor = ?", actor)[0][0]


def _entry(row: Any) -> dict[str, Any]:
    return {**row, "details": json.loads(row["details"])}


def checked(state: StateFolder) -> Iterator[Any]:
    """The log's rows, oldest first, each once the chain has been checked up to it."""
    previous, number = "", -(2**63)
    while rows := state.rows("SELECT * FROM audit WHERE number > ? ORDER BY number LIMIT ?", number, _BATCH):
        for row in rows:
            *columns, stored = row
            previous, number = _hash(previous, *columns), row["number"]
            if previous != stored:
                raise StateError(f"the audit log was altered at or just before entry {number}; restore a back-up")
            yield row


def entries(state: StateFolder) -> list[dict[str, Any]]:
    """The whole log, once its chain has been checked."""
    return [_entry(row) for row in checked(state)]


def hash_at(state: StateFolder, number: int) -> str | None:
    """Before the first entry it is empty, and after the last it is None."""
    row = state.row("SELECT hash FROM audit WHERE number = ?", number)
    return row[0] if row else None if number else ""


def landmarks(state: StateFolder, request: str | None) -> list[dict[str, Any]]:
    """A request's approvals and holds or, given none, added datasets, restores and the upgrade. It is quick."""
    actions = "action IN ('approve request', 'hold release', 'add dataset', 'restore', 'seal record')"
    query = f"SELECT * FROM audit WHERE {actions} AND json_extract(details, '$.request') IS ? ORDER BY number"
    return list(map(_entry, state.rows(query, request)))


def search(state: StateFolder, words: str, before: int | None, limit: int) -> list[dict[str, Any]]:
    """The newest entries, of those numbered below `before`, that hold every one of the words in any case."""
    wanted, found = words.casefold().split(), list[dict[str, Any]]()
    query = "SELECT * FROM audit WHERE number < coalesce(?1, 1 << 62) ORDER BY number DESC LIMIT ?2"
    while len(found) < limit and (rows := state.rows(query, before, _BATCH if wanted else limit)):
        before = rows[-1]["number"]
        for entry in map(_entry, rows):
            details = (f"{name} {value}" for name, value in entry["details"].items() if name != "seal")
            text = " ".join((entry["time"], entry["actor"], entry["action"], in_words(entry), *details)).casefold()
            if all(word in text for word in wanted):
                found.append(entry | {"words": in_words(entry)})
    return found[:limit]
