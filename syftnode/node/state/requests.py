"""Requests for private values. A request's program never changes, so an approval covers exactly what was shown.

pending -> approved -> running -> done | failed
The owner can deny a request until it is done, and its requester can withdraw it at any time.
"""

import hashlib
import json
import secrets
from pathlib import Path
from typing import IO, Any, NamedTuple

from syftnode.node.state import audit, restored
from syftnode.node.state.folder import StateFolder, even_on_a_full_disk
from syftnode.node.state.users import OWNER, User
from syftnode.protocol import limits
from syftnode.protocol.errors import (
    GetNotPermittedError,
    LimitError,
    ObjectNotFoundError,
    RequestDeniedError,
    RequestFailedError,
    StateError,
)

_OPEN = ("pending", "approved", "running", "active")
_NODE = "node"


class Job(NamedTuple):
    """All that the owner may see."""

    id: str
    user: int
    user_name: str
    reason: str
    filed: str
    status: str
    note: str | None
    error: str | None
    review: dict[str, Any]
    digest: str
    program_file: str | None
    result_file: str | None
    size: int
    collected: bool
    rounds_used: int
    last_round: str | None
    by_budget: bool
    reserved: bool

    @property
    def is_job(self) -> bool:
        """Whether it is for rounds of training or an evaluation, which `training.py` describes."""
        return "job" in self.review

    @property
    def is_joint(self) -> bool:
        """Whether it is this node's part in a program on shares, which `joint.py` describes."""
        return "joint" in self.review


def digest_of(file: IO[bytes]) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _request(row: Any) -> Job:
    return Job(**{**row, "review": json.loads(row["review"])})


def everything(state: StateFolder) -> list[Job]:
    return [_request(row) for row in state.rows("SELECT * FROM requests ORDER BY rowid")]


def get(state: StateFolder, request_id: str, user: User | None = None) -> Job:
    """Another user's request is as good as none."""
    row = state.row("SELECT * FROM requests WHERE id = ?", request_id)
    if row is None or (user is not None and row["user"] != user.number):
        where = "`syftnode requests list` shows them" if user is None else "node.requests has yours"
        raise ObjectNotFoundError(f"there is no request {request_id[:40]!r}; {where}")
    return _request(row)


def change(state: StateFolder, request_id: str, actor: str, action: str, **columns: Any) -> None:
    with state.transaction() as db:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        db.execute(f"UPDATE requests SET {assignments} WHERE id = ?", (*columns.values(), request_id))
        audit.record(state, actor, action, request=request_id)


# The requester's side


def as_requester_sees(state: StateFolder, user: User, request_id: str | None) -> list[tuple[Any, ...]]:
    query = "SELECT id, status, reason, filed, note FROM requests WHERE user = ?1 AND (?2 ISNULL OR id = ?2)"
    rows = [tuple(row) for row in state.rows(f"{query} ORDER BY rowid", user.number, request_id)]
    if request_id is not None and not rows:
        get(state, request_id, user)
    return rows


def check_room(state: StateFolder, user: User) -> None:
    (pending,) = state.rows("SELECT count(*) FROM requests WHERE user = ? AND status = 'pending'", user.number)[0]
    if pending >= limits.PENDING_REQUESTS:
        raise LimitError(f"{pending} of your requests await the owner, which is the limit; wait, or withdraw() some")


def file(
    state: StateFolder,
    user: User,
    reason: str,
    program: Path,
    review: dict[str, Any],
    size: int,
    request_id: str | None = None,
) -> str:
    """`size` is the disk that it takes, with any result."""
    request_id = request_id or secrets.token_hex(5)
    with program.open("rb") as opened:
        digest = digest_of(opened)
    row = (request_id, user.number, user.name, reason, audit.now(), json.dumps(review), digest, program.name)
    with state.transaction() as db:
        check_room(state, user)
        columns = "id, user, user_name, reason, filed, review, digest, program_file, size, status"
        db.execute(f"INSERT INTO requests ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending')", (*row, size))
        facts = {"datasets": list(review["datasets"]), "bytes": review["bytes"], "program": digest}
        audit.record(state, user.name, "file request", request=request_id, reason=reason, **facts)
    return request_id


def withdraw(state: StateFolder, user: User, request_id: str) -> None:
    with state.transaction():
        if get(state, request_id, user).status != "withdrawn":
            gone = {"program_file": None, "result_file": None, "size": 0}
            change(state, request_id, user.name, "withdraw request", status="withdrawn", **gone)


def collect(state: StateFolder, user: User, request_id: str, as_share: bool) -> tuple[Any, str, str]:
    """The outputs' description, the program's file and the result's. The first collection is logged beforehand."""
    request = get(state, request_id, user)
    if request.is_job:
        raise GetNotPermittedError(f"request {request.id} is a training job, whose results go to fit() or evaluate()")
    if request.is_joint != as_share:
        way = f"sy.JointRequest({request.id!r}, *its nodes)" if request.is_joint else f"node.requests[{request.id!r}]"
        raise GetNotPermittedError(f"request {request.id} is {'' if request.is_joint else 'not '}joint; use {way}")
    if request.status == "denied":
        said = f": {request.note!r}" if request.note else ""
        raise RequestDeniedError(f"the owner denied request {request.id}{said}; talk to them, or ask for less")
    if request.status == "withdrawn":
        raise RequestDeniedError(f"request {request.id} was withdrawn; file it again")
    if request.status == "failed":
        raise RequestFailedError(
            f"request {request.id} failed when it ran. The cause could reveal private values, so only the owner "
            "sees it; rehearse on the dataset's .mock, or ask them"
        )
    if request.status != "done" or not request.program_file or not request.result_file:
        raise GetNotPermittedError(f"request {request.id} is {request.status}, so it has no result; wait with result()")
    if not request.collected:
        change(state, request_id, user.name, "collect result", collected=True)
    return request.review["outputs"], request.program_file, request.result_file


# The owner's side


def approve(state: StateFolder, request_id: str) -> None:
    with state.transaction():
        request = get(state, request_id)
        if request.status != "pending":
            raise StateError(f"request {request_id} is {request.status}, and only a pending one can be approved")
        restored.refuse_waiting(state, request.review["datasets"])
        change(state, request_id, OWNER.name, "approve request", status="active" if request.is_job else "approved")


@even_on_a_full_disk
def deny(state: StateFolder, request_id: str, note: str | None) -> None:
    with state.transaction():
        status = get(state, request_id).status
        if status not in _OPEN:
            raise StateError(f"request {request_id} is {status}, so it can no longer be denied")
        change(state, request_id, OWNER.name, "deny request", status="denied", note=note)


def deny_all_of(state: StateFolder, user_number: int) -> None:
    for (request_id,) in state.rows(f"SELECT id FROM requests WHERE user = ? AND status IN {_OPEN}", user_number):
        deny(state, request_id, None)


# The node's side


def to_run(state: StateFolder) -> list[str]:
    return [
        row[0] for row in state.rows("SELECT id FROM requests WHERE status IN ('approved', 'running') ORDER BY rowid")
    ]


def _if_still_wanted(state: StateFolder, request_id: str, action: str, **columns: Any) -> Job:
    with state.transaction():
        request = get(state, request_id)
        if request.status not in ("approved", "running"):
            raise RequestDeniedError(f"request {request_id} was {request.status} meanwhile")
        change(state, request_id, _NODE, action, **columns)
    return request


def begin(state: StateFolder, request_id: str) -> Job:
    return _if_still_wanted(state, request_id, "start job", status="running")


def finish(state: StateFolder, request_id: str, result: Path) -> None:
    _if_still_wanted(state, request_id, "finish job", status="done", result_file=result.name)


def fail(state: StateFolder, request_id: str, error: str) -> None:
    _if_still_wanted(state, request_id, "fail job", status="failed", error=error)
