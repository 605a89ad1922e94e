"""What this site measured in each round of a job. It is for the owner alone: no service of a worker reads it.

A row is written for every round whatever its values, and counts toward nobody's disk, so its requester learns nothing.
"""

import math
from typing import Any

import msgspec

from syftnode.jobs.messages import Measures
from syftnode.node.state.folder import StateFolder


def record(state: StateFolder, job_id: str, seconds: float, measures: Measures) -> None:
    """For the round that was last begun. `measures` comes from a job process, so only finite numbers are kept."""
    values = [each if each is not None and math.isfinite(each) else None for each in msgspec.structs.astuple(measures)]
    with state.transaction() as db:
        db.execute(
            "INSERT OR REPLACE INTO rounds SELECT id, rounds_used, ?, ?, ?, ? FROM requests WHERE id = ?",
            (seconds, *values, job_id),
        )


def of_job(state: StateFolder, job_id: str, points: int) -> list[dict[str, Any]]:
    """Its rounds in order. Of more than `points`, evenly spaced ones and the last."""
    last = state.rows("SELECT coalesce(max(round), 0) FROM rounds WHERE job = ?", job_id)[0][0]
    query = "SELECT round, seconds, loss, accuracy, change FROM rounds WHERE job = ? AND (? - round) % ? = 0"
    return [dict(row) for row in state.rows(f"{query} ORDER BY round", job_id, last, max(math.ceil(last / points), 1))]
