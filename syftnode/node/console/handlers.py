"""The answer to each of the owner's questions, from the same functions as the owner's commands."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from syftnode.node import invitations
from syftnode.node.approvals import decisions, request_summary
from syftnode.node.approvals.processes import JobProcesses
from syftnode.node.console import listings, review
from syftnode.node.console import messages as m
from syftnode.node.console.activity import Activity
from syftnode.node.state import StateFolder, audit, budgets, jobs, peers, users
from syftnode.node.state.changes import Changes
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError

_CALM_SECONDS = 0.05  # A page reloads its lists at each change, so a burst of changes is told as one.
_QUIET_SECONDS = 15  # the longest that a wait for a change lasts

# These keep an answer within a frame.
_ROWS = 2000
_JOBS = 100
_AUDIT_ENTRIES = 500
_TEXT_BYTES = 2 * limits.MIB

_PROCESSES = 2  # that preview or print at one time; each may use a job's quota of memory


class Handlers:
    def __init__(self, state: StateFolder, processes: JobProcesses, changes: Changes, activity: Activity) -> None:
        self.activity = activity
        self._state = state
        self._processes = processes
        self._changes = changes
        self._previews = asyncio.Semaphore(_PROCESSES)
        self._waiting: dict[type, Callable[..., Awaitable[Any]]] = {
            m.AwaitChange: self._await_change,
            m.PreviewRequest: lambda request: self._text(request_summary.preview, request),
            m.PrintProgram: lambda request: self._text(request_summary.whole_program, request),
            m.GetActivity: activity.now,
        }
        self._blocking: dict[type, Callable[..., Any]] = {
            m.GetSummary: self._summary,
            m.ListFiled: lambda statuses, limit, study: listings.filed(state, statuses, min(limit, _ROWS), study),
            m.ListStudies: lambda limit: listings.studies(state, min(limit, _ROWS)),
            m.ShowRequest: lambda request: review.show(state, request),
            m.Approve: lambda request, digest: review.approve(state, request, digest),
            m.NarrowStudy: lambda *fields: review.narrow(state, m.NarrowStudy(*fields)),
            m.Deny: self._deny,
            m.ListHosted: lambda: budgets.datasets_listed(state),
            m.ListUsers: lambda: users.invited(state),
            m.Invite: lambda name: invitations.invite(state, name).url(),
            m.Revoke: lambda name: invitations.revoke(state, name),
            m.ListPeers: lambda: peers.listed(state),
            m.ListCurves: lambda limit: listings.jobs_with_curves(state, min(limit, _JOBS)),
            m.SearchAudit: lambda words, before, limit: audit.search(state, words, before, min(limit, _AUDIT_ENTRIES)),
            m.CheckAudit: lambda: audit.check(state)._asdict(),
        }

    async def answer(self, question: Any) -> Any:
        if type(question) in self._waiting:
            return await self._waiting[type(question)](*question)
        return await asyncio.to_thread(self._blocking[type(question)], *question)

    async def _await_change(self, seen: int | None) -> int:
        deadline = time.monotonic() + _QUIET_SECONDS
        while True:
            change = self._changes.next()
            revision = await asyncio.to_thread(listings.revision, self._state)
            if revision != seen or time.monotonic() > deadline:
                return revision
            await asyncio.sleep(_CALM_SECONDS)
            await change.wait()

    def _summary(self) -> dict[str, Any]:
        return {
            "version": version("syftnode"),
            "requests": listings.statuses(self._state),
            "studies": listings.open_studies(self._state),
        }

    def _deny(self, request_id: str, note: str | None) -> None:
        if note and len(note) > limits.REASON_CHARACTERS:
            raise LimitError(f"a note may have {limits.REASON_CHARACTERS:,} characters; shorten it")
        decisions.deny(self._state, request_id, note)

    async def _text(self, write: Callable[..., Awaitable[list[str]]], request_id: str) -> dict[str, Any]:
        request = await asyncio.to_thread(jobs.get, self._state, request_id)
        if self._previews.locked():
            raise LimitError(f"{_PROCESSES} previews are running already; wait, or close the page that asked for them")
        async with self._previews:  # More than is shown is asked for, to learn whether there is more.
            lines = await write(self._state, self._processes, request, 2 * _TEXT_BYTES)
        text = "\n".join(lines).encode()
        return {"text": text[:_TEXT_BYTES].decode(errors="ignore"), "whole": len(text) <= _TEXT_BYTES}
