"""The stored jobs, of every kind. A job's program never changes, so an approval covers exactly what was shown.

A job's status says what happened to it. What its requester did afterwards is stored apart, and so is what left.

    pending --> approved --> running --> done | failed           a kind with no steps
            '-> active <--> abandoned --> done | ended | failed   a kind with steps

The owner can end an open job (denied, or stopped once it was allowed), and so can its requester (withdrawn), and the
removal of its dataset (stale). An analysis that is held goes back to pending, and so does a study that is paused.
"""

import functools
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from syftnode.jobs.kind import Caution, Group, Kind, Review, Terms
from syftnode.jobs.registry import KINDS
from syftnode.node.state import audit
from syftnode.node.state.folder import StateFolder
from syftnode.node.state.users import User
from syftnode.protocol.errors import ObjectNotFoundError, VersionError

NODE, BUDGET = "node", "budget"  # who acts, when it is no person


class Status(NamedTuple):
    is_open: bool
    for_requester: str


STATUSES = {
    "pending": Status(True, "pending"),
    "approved": Status(True, "approved"),  # and waiting its turn
    "running": Status(True, "running"),
    "active": Status(True, "active"),  # Its requester may ask for its steps.
    "abandoned": Status(True, "abandoned"),  # It was active, and its requester has gone. They can take it up again.
    "done": Status(False, "done"),
    "ended": Status(False, "done"),  # Its requester closed it before it had released all its rounds.
    "failed": Status(False, "failed"),
    "denied": Status(False, "denied"),
    "stopped": Status(False, "denied"),  # The owner took back its approval.
    "withdrawn": Status(False, "withdrawn"),
    "expired": Status(False, "expired"),  # A study's last day has passed.
    "stale": Status(False, "stale"),  # A dataset that it reads was removed or replaced.
}
OPEN = tuple(name for name, status in STATUSES.items() if status.is_open)


def by_study(study: str | None) -> str:
    """Who has decided, if that study has. No person can have this name."""
    return f"study #{study}"


def _for_requester(status: str, withdrawn: str | None) -> str:
    return "withdrawn" if withdrawn else STATUSES[status].for_requester


@dataclass(frozen=True)
class Job:
    """A row of the table `requests`. The owner may see all of it."""

    id: str
    kind_name: str
    user: int
    user_name: str
    reason: str
    filed: str
    status: str
    decided_by: str | None
    decided: str | None
    ended_by: str | None
    ended: str | None
    withdrawn: str | None
    note: str | None
    error: str | None
    stored_review: str
    digest: str
    program_file: str | None
    result_file: str | None
    size: int
    rounds_used: int
    last_round: str | None
    reserved: bool
    study: str | None
    outside: str | None
    stored_held: str
    stored_waived: str
    holds: int
    evaluations_used: int
    stored_measured: str | None
    stored_shown: str

    @property
    def kind(self) -> Kind:
        if self.kind_name not in KINDS:
            raise VersionError(f"request {self.id} was filed under a later release of syftnode; upgrade the node")
        return KINDS[self.kind_name]

    @functools.cached_property
    def review(self) -> Review:
        return msgspec.convert(json.loads(self.stored_review), self.kind.review)

    @functools.cached_property
    def terms(self) -> Terms:
        return self.review.terms()

    @property
    def held(self) -> list[str]:
        """Why it awaits the owner, although it had been allowed."""
        return json.loads(self.stored_held)

    @property
    def to_waive(self) -> list[str]:
        """What an approval would now set aside: why it is held, and what a preview has found."""
        found = [each.text for each in self.measured or () if each.text not in self.waived]
        return list(dict.fromkeys(self.held + found))

    @property
    def unshown(self) -> list[str]:
        """Those of them that no command has printed yet."""
        return [reason for reason in self.to_waive if reason not in json.loads(self.stored_shown)]

    @property
    def waived(self) -> list[str]:
        return json.loads(self.stored_waived)

    @property
    def measured(self) -> list[Caution] | None:
        """What was found of how many people its result depends on, once that has been measured."""
        return msgspec.json.decode(self.stored_measured or "null", type=list[Caution] | None)

    @property
    def is_by_study(self) -> bool:
        return self.decided_by == by_study(self.study)

    @property
    def is_within_study(self) -> bool:
        """Whether its approval rests on its study, although the owner may have allowed a hold."""
        return self.is_by_study or bool(self.study and not self.outside and not self.terms.cost)

    @property
    def is_undecided(self) -> bool:
        """A paused study is pending too, and had been approved."""
        return self.status == "pending" and not (self.kind.standing and self.held)

    @property
    def group(self) -> Group:
        assert self.terms.group is not None
        return self.terms.group

    @property
    def requester(self) -> User:
        return User(self.user, self.user_name)

    @property
    def status_for_requester(self) -> str:
        return _for_requester(self.status, self.withdrawn)

    @property
    def status_for_peers(self) -> str:
        """The other members of its group are not told what has become of this node's datasets."""
        return "failed" if self.status == "stale" else self.status_for_requester

    @property
    def is_open(self) -> bool:
        return STATUSES[self.status].is_open


def listed_kinds() -> str:
    """A condition in SQL, for the jobs that lists of requests show."""
    return f"kind IN ({', '.join(repr(name) for name, kind in KINDS.items() if not kind.immediate)})"


def select(state: StateFolder, condition: str, *parameters: Any) -> list[Job]:
    """Oldest first."""
    renamed = {
        "kind": "kind_name",
        **{name: f"stored_{name}" for name in ("review", "held", "waived", "measured", "shown")},
    }
    rows = state.rows(f"SELECT * FROM requests WHERE {condition} ORDER BY rowid", *parameters)
    return [Job(**{renamed.get(column, column): value for column, value in dict(row).items()}) for row in rows]


def listed(state: StateFolder) -> list[Job]:
    return select(state, listed_kinds())


def with_status(state: StateFolder, *statuses: str) -> dict[str, str]:
    """Each such job's status, by its id, oldest first. It reads no review, which can be megabytes long."""
    query = f"SELECT id, status FROM requests WHERE status IN ({', '.join('?' * len(statuses))}) ORDER BY rowid"
    return dict(map(tuple, state.rows(query, *statuses)))


def for_requesters(state: StateFolder, ids: Iterable[str]) -> dict[str, str]:
    """The status of each of these jobs, as its requester sees it."""
    query = "SELECT id, status, withdrawn FROM requests WHERE id IN (SELECT value FROM json_each(?))"
    return {row[0]: _for_requester(*row[1:]) for row in state.rows(query, json.dumps(list(ids)))}


def get(state: StateFolder, job_id: str, user: User | None = None) -> Job:
    """Given a user, another user's job is reported as missing."""
    for job in select(state, "id = ?", job_id):
        if user is None or job.user == user.number:
            return job
    where = "`syftnode requests list` shows them" if user is None else "node.requests has yours"
    raise ObjectNotFoundError(f"there is no request {job_id[:40]!r}; {where}")


def insert(state: StateFolder, review: Review, **columns: Any) -> None:
    columns |= {"review": json.dumps(msgspec.to_builtins(review)), "filed": audit.now(), "status": "pending"}
    with state.transaction() as db:
        db.execute(
            f"INSERT INTO requests ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", [*columns.values()]
        )


def change(state: StateFolder, job_id: str, actor: str, action: str, **columns: Any) -> None:
    """It is logged as the actor's action. A status that is not open is stored with who ended the job, and when."""
    if "status" in columns and columns["status"] not in OPEN:
        columns |= {"ended": audit.now(), "ended_by": actor}
    with state.transaction() as db:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        db.execute(f"UPDATE requests SET {assignments} WHERE id = ?", (*columns.values(), job_id))
        told = {name: columns[name] for name in ("status", "note") if columns.get(name)}
        audit.record(state, actor, action, request=job_id, **told)


def stop_unadmitted(state: StateFolder, dataset: str, admits: Callable[[str], bool], actor: str) -> None:
    """Call it in the transaction that changes who can see the dataset."""
    for job in select(state, f"status IN {OPEN}"):
        if dataset in job.review.datasets and not admits(job.user_name):
            decision = {"decided_by": actor, "decided": audit.now()} if job.is_undecided else {}
            note = "you are no longer among the dataset's users"
            change(
                state, job.id, actor, "deny request", status="denied" if decision else "stopped", note=note, **decision
            )


def mark_stale(state: StateFolder) -> None:
    """Call it in the transaction that removes or replaces a dataset."""
    gone = """EXISTS (SELECT 1 FROM json_each(review, '$.datasets')
        WHERE json_extract(value, '$.version') NOT IN (SELECT file FROM datasets)
        AND NOT (kind IN (SELECT value FROM json_each(?)) AND key IN (SELECT name FROM datasets)))"""
    standing = json.dumps([name for name, kind in KINDS.items() if kind.standing])
    for (job_id,) in state.rows(f"SELECT id FROM requests WHERE status IN {OPEN} AND {gone}", standing):
        change(state, job_id, NODE, "mark stale", status="stale")
