"""What happens to a job once it has been decided: it runs, fails, or is left, closed or withdrawn."""

from pathlib import Path
from typing import Any

from syftnode.node.approvals import releases
from syftnode.node.state import StateFolder, audit, budgets, datasets, jobs, personal
from syftnode.node.state.jobs import BUDGET, NODE, Job
from syftnode.node.state.users import User
from syftnode.protocol.errors import RequestDeniedError

_NO_FILES = {"program_file": None, "result_file": None, "size": 0}


def _if_still_allowed(state: StateFolder, job_id: str, action: str, **columns: Any) -> Job:
    with state.transaction():
        job = jobs.get(state, job_id)
        if job.status not in ("approved", "running"):
            raise RequestDeniedError(f"request {job_id} became {job.status} meanwhile")
        jobs.change(state, job_id, NODE, action, **columns)
    return job


def begin(state: StateFolder, job_id: str) -> Job:
    return _if_still_allowed(state, job_id, "start job", status="running")


def finish(state: StateFolder, job_id: str, result: Path) -> None:
    _if_still_allowed(state, job_id, "finish job", status="done", result_file=result.name)


def fail(state: StateFolder, job_id: str, error: str) -> None:
    _if_still_allowed(state, job_id, "fail job", status="failed", error=error)


def fail_step(state: StateFolder, job_id: str, error: str, may_depend_on_a_row: bool) -> None:
    """Under differential privacy, a failure that a row could have caused tells the requester one bit that no noise
    covers. So the job ends, and if no owner had looked at it, the budget is paused, so that it cannot be repeated."""
    with state.transaction():
        job = jobs.get(state, job_id)
        ends = may_depend_on_a_row and job.terms.cost is not None and job.is_open
        ending = {"status": "failed", **(_NO_FILES if job.kind.immediate else {})} if ends else {}
        jobs.change(state, job_id, NODE, "fail round", error=error, **ending)
        if ends and job.decided_by == BUDGET and not job.kind.immediate:
            for name in job.review.datasets:
                for each in budgets.sharing(state, datasets.get(state, name)):
                    datasets.set_policy(state, each.name, actor=NODE, paused=True)


def leave(state: StateFolder, job_id: str) -> None:
    """Nobody is connected for the job any longer. What is reserved for it goes back to the budget."""
    with state.transaction() as db:
        db.execute("UPDATE requests SET reserved = 0 WHERE id = ? AND reserved", (job_id,))
        job = jobs.get(state, job_id)
        if job.kind.immediate:  # Nobody can come back for it.
            close(state, job.requester, job_id)
        elif job.status == "active" and job.kind.steps:
            jobs.change(state, job_id, NODE, "abandon job", status="abandoned")


def close(state: StateFolder, user: User, job_id: str) -> None:
    """The requester has finished with a job that has steps. Rounds that were approved and not used are given up."""
    with state.transaction():
        job, released = jobs.get(state, job_id, user), releases.of_job(state, job_id)
        if job.status == "pending":
            jobs.change(state, job_id, user.name, "close job", status="withdrawn", withdrawn=audit.now(), **_NO_FILES)
        elif job.is_open:
            if job.error and released.last_round != job.rounds_used:
                status = "failed"
            else:
                status = "done" if released.rounds >= job.terms.rounds or job.kind.standing else "ended"
            jobs.change(state, job_id, user.name, "close job", status=status, **_NO_FILES)


def withdraw(state: StateFolder, user: User, job_id: str) -> None:
    """The job's program, result and personal layers are deleted. A job that has ended keeps its status."""
    with state.transaction():
        job = jobs.get(state, job_id, user)
        if not job.withdrawn:
            ending = {"status": "withdrawn"} if job.is_open else {}
            jobs.change(state, job_id, user.name, "withdraw request", withdrawn=audit.now(), **ending, **_NO_FILES)
        personal.forget_job(state, job_id)
    state.sweep()
