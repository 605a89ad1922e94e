"""What a job process shows a steward alone, before they decide: a request's whole program, and its result."""

import asyncio
import tempfile

from syftnode.jobs.messages import TaskName
from syftnode.node.approvals import second_look
from syftnode.node.approvals.processes import JobProcesses
from syftnode.node.state import StateFolder, audit
from syftnode.node.state.jobs import Job
from syftnode.node.state.users import OWNER
from syftnode.protocol.errors import StateError


async def _text(state: StateFolder, processes: JobProcesses, task: TaskName, job: Job, limit: int | None) -> list[str]:
    with tempfile.TemporaryFile(dir=state.files) as file:
        await processes.perform(task, job, file)
        file.seek(0)
        return (await asyncio.to_thread(file.read, limit or -1)).decode(errors="replace").splitlines()


async def whole_program(state: StateFolder, processes: JobProcesses, job: Job, limit: int | None = None) -> list[str]:
    """The listing, unabridged but for `limit`, in bytes."""
    return await _text(state, processes, "listing", job, limit) if job.review.abridged else job.review.program


async def result(
    state: StateFolder, processes: JobProcesses, job: Job, limit: int | None = None, actor: str = OWNER.name
) -> list[str]:
    if job.kind.no_preview:
        raise StateError(f"request {job.id} has no preview, since {job.kind.no_preview}")
    await asyncio.to_thread(audit.record, state, actor, "preview request", request=job.id)
    lines = await _text(state, processes, "preview", job, limit)
    found = await second_look.measured(state, processes, job)
    return [*(f"WARNING: {each.text}" for each in found), *lines]
