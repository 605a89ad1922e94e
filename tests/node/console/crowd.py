"""Many requests, made quickly by copying a real one."""

import contextlib
import secrets

from syftnode.node.state import StateFolder, audit


def copies(node, request_id, changes):
    """One copy for each dict of columns to change, oldest first. Gives their ids."""
    ids = []
    with contextlib.closing(StateFolder(node.state)) as state, state.transaction() as db:
        original = dict(state.row("SELECT * FROM requests WHERE id = ?", request_id))
        for columns in changes:
            row = original | {"id": secrets.token_hex(5), "status": "pending", "filed": audit.now()} | columns
            row |= {"decided": None, "decided_by": None, "ended": None, "ended_by": None}
            db.execute(f"INSERT INTO requests ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])
            ids.append(row["id"])
        audit.record(state, "node", "copy requests")  # An open page follows the log.
    return ids


def numbered(node, user, count, word="task"):
    """Pending requests for a mean, whose reasons run from `task 000` at the top of the list. Gives their ids so."""
    original = user.datasets["ward"].data.mean().request("the original")
    node.run("requests", "deny", original.id)
    return copies(node, original.id, [{"reason": f"{word} {at:03}"} for at in reversed(range(count))])[::-1]
