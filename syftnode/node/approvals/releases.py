"""The one function through which anything that a job computed leaves the node."""

import contextlib
import os
from typing import IO, NamedTuple

from syftnode.jobs.kind import StepTerms
from syftnode.node.record import writing
from syftnode.node.state import StateFolder, jobs
from syftnode.node.state.jobs import Job
from syftnode.node.state.users import User
from syftnode.protocol.errors import (
    GetNotPermittedError,
    HeldError,
    ObjectNotFoundError,
    RequestDeniedError,
    RequestFailedError,
    SyftError,
)

_WAYS_OUT = {"denied": "talk to the owner", "pending": "wait for the owner", "abandoned": "ask for the step again"}


class Released(NamedTuple):
    """What has left the node for one job."""

    times: int
    rounds: int
    last_round: int | None
    bytes: int | None
    first: str | None
    last: str | None
    what: str | None


def of_job(state: StateFolder, job_id: str) -> Released:
    columns = "count(*), count(DISTINCT round), max(round), sum(bytes), min(time), max(time)"
    kinds = "SELECT group_concat(what, '; and ') FROM (SELECT DISTINCT what FROM releases WHERE job = ?1)"
    return Released(*state.rows(f"SELECT {columns}, ({kinds}) FROM releases WHERE job = ?1", job_id)[0])


def count(state: StateFolder, job_id: str) -> int:
    """Only the index is read, so a long job can ask at every step."""
    return state.rows("SELECT count(*) FROM releases WHERE job = ?", job_id)[0][0]


def refusal(job: Job) -> SyftError:
    """Why a job gives its requester nothing now."""
    status, said = job.status_for_requester, f": {job.note!r}" if job.note else ""
    if status == "stale":
        kind = ObjectNotFoundError if job.kind.steps else RequestFailedError
        return kind(f"request {job.id} is stale: a dataset that it reads has changed or gone; file it again")
    if status == "pending" and job.held:
        return HeldError(f"job {job.id} would break a disclosure rule, and is held for the owner; wait for them")
    if job.kind.steps:
        denied = RequestDeniedError if status in ("denied", "withdrawn", "failed") else GetNotPermittedError
        return denied(f"job {job.id} is {status}{said}; {_WAYS_OUT.get(status, 'file another')}")
    if status == "denied":
        return RequestDeniedError(f"the owner denied request {job.id}{said}; talk to them, or ask for less")
    if status == "withdrawn":
        return RequestDeniedError(f"request {job.id} was withdrawn; file it again")
    if status == "failed":
        return RequestFailedError(
            f"request {job.id} failed when it ran. The cause could reveal private values, so only the owner "
            "sees it; rehearse on the dataset's .mock, or ask them"
        )
    return GetNotPermittedError(f"request {job.id} is {status}, so it has no result; wait with result()")


def release(
    state: StateFolder, user: User, job_id: str, answer: tuple[StepTerms, IO[bytes]] | None = None
) -> IO[bytes]:
    """A step's answer or, given none, the job's kept result, as a file for the caller to close.

    The job must still be allowed at this moment, and the record is stored for good before the file is returned.
    """
    with contextlib.ExitStack() as on_failure:
        with state.transaction():
            job = jobs.get(state, job_id, user)
            file: IO[bytes]
            if answer and job.status == "active":
                file = on_failure.enter_context(os.fdopen(os.dup(answer[1].fileno()), "rb"))
                what, number, size = answer[0].releases, job.rounds_used, os.fstat(file.fileno()).st_size
                action = "release round"
            elif not answer and job.status == "done" and job.result_file:
                file = on_failure.enter_context((state.files / job.result_file).open("rb"))
                what, number, size = job.kind.result, None, job.review.bytes
                action = "collect again" if count(state, job.id) else "collect result"
            else:
                raise refusal(job)
            if what:
                writing.add_of_job(state, job, action, what, number, size)
        on_failure.pop_all()
    return file
