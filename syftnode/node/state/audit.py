"""The audit log. Each entry's hash covers the one before, so none can be changed or cut from the middle unseen."""

import datetime
import hashlib
import json
from typing import Any

from syftnode.node.state.folder import State
from syftnode.protocol.errors import StateError


def now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _hash(previous: str, *columns: Any) -> str:
    return hashlib.sha256(json.dumps([previous, *columns]).encode()).hexdigest()


def record(state: State, actor: str, action: str, **details: Any) -> None:
    """Call it inside the transaction that makes the change, so that neither is stored without the other."""
    with state.transaction() as db:
        number, previous = state.row("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1") or (0, "")
        columns = (number + 1, now(), actor, action, json.dumps(details, sort_keys=True))
        db.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)", (*columns, _hash(previous, *columns)))


def entries(state: State) -> list[dict[str, Any]]:
    """The whole log, once its chain has been checked."""
    previous, log = "", []
    for row in state.rows("SELECT * FROM audit ORDER BY number"):
        *columns, stored = row
        previous = _hash(previous, *columns)
        if previous != stored:
            raise StateError(f"the audit log was altered at or just before entry {row['number']}; restore a back-up")
        log.append({**row, "details": json.loads(row["details"])})
    return log
