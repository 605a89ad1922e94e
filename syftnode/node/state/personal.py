"""The personal layers that training jobs keep at this site. Their requester has only a token for each version."""

from syftnode.jobs.messages import Fetch, Keep
from syftnode.node.state.folder import StateFolder
from syftnode.node.state.jobs import Job


def answer(state: StateFolder, job: Job, call: Keep | Fetch) -> bytes | None:
    """A job reads only what its own requester's jobs have kept, and keeps nothing once it has ended."""
    if isinstance(call, Fetch):
        query = "SELECT data FROM personal JOIN requests ON id = job WHERE (name, part, user) = (?, ?, ?)"
        return found[0] if (found := state.row(query, call.name, call.part, job.user)) else None
    with state.transaction() as db:
        if state.row("SELECT 1 FROM requests WHERE id = ? AND status = 'active'", job.id):
            kept = call.token, *call.spared
            others = f"DELETE FROM personal WHERE (job, model) = (?, ?) AND token NOT IN ({', '.join('?' * len(kept))})"
            db.execute(others, (job.id, call.model, *kept))
            row = call.name, call.part, job.id, call.model, call.token, call.data
            db.execute("REPLACE INTO personal VALUES (?, ?, ?, ?, ?, ?)", row)
    return None


def forget_job(state: StateFolder, job_id: str) -> None:
    with state.transaction() as db:
        db.execute("DELETE FROM personal WHERE job = ?", (job_id,))


def forget_dataset(state: StateFolder, name: str) -> None:
    reads_it = "EXISTS (SELECT 1 FROM json_each(review, '$.datasets') WHERE key = ?)"
    with state.transaction() as db:
        db.execute(
            f"DELETE FROM personal WHERE job IN (SELECT id FROM requests WHERE id = job AND {reads_it})", (name,)
        )
