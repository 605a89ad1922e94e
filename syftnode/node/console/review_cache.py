"""What lists need of each request's review, read once and kept in memory.

A review can be megabytes long, and a page asks for its list again at every change. Only an open study's review ever
changes, so that one is never kept. Requests are known here by their rowid, since none is ever deleted.
"""

import json
import sqlite3
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec

from syftnode.jobs.kind import Caution
from syftnode.jobs.registry import KINDS
from syftnode.node.approvals import request_summary
from syftnode.node.state import StateFolder, jobs
from syftnode.node.state.datasets import Hosted
from syftnode.protocol.names import fold

_BATCH = 100  # Nothing else can use the state folder while one is read.
_GRAVITIES = get_args(get_type_hints(Caution)["gravity"])  # the gravest first
_QUERY = """SELECT rowid, id, status, user_name, reason, kind, study,
        json_extract(review, '$.datasets', '$.title', '$.sentence', '$.sentences',
            '$.job.rounds', '$.job.threshold', '$.job.dp.epsilon') AS found
    FROM requests WHERE rowid IN (SELECT value FROM json_each(?))"""


@dataclass(frozen=True, slots=True)
class Facts:
    user: str
    kind_name: str
    study: str | None
    datasets: tuple[str, ...]
    title: str
    text: str
    """All that a search looks in, as `searchable` gives it."""
    rounds: int
    secure: bool
    epsilon: float | None


class Warned(NamedTuple):
    warnings: int
    gravity: str | None  # of the gravest


def searchable(text: str) -> str:
    """Without letter case, in any script. Turkish pairs its dotted and dotless i otherwise, so those are all one."""
    return fold(text).replace("i\u0307", "i").replace("\u0131", "i")


def _can_change(row: sqlite3.Row) -> bool:
    return KINDS[row["kind"]].standing and row["status"] in jobs.OPEN


def _read(row: sqlite3.Row) -> Facts:
    datasets, title, sentence, sentences, rounds, threshold, epsilon = json.loads(row["found"])
    title = title or sentence or " ".join(sentences or ())
    text = searchable(" ".join([row["id"], row["user_name"], row["reason"], title, *datasets]))
    return Facts(
        row["user_name"], row["kind"], row["study"], tuple(datasets), title, text, rounds or 1, bool(threshold), epsilon
    )


class ReviewCache:
    """Any thread may use it. At worst, two read the same review."""

    def __init__(self) -> None:
        self._facts: dict[int, Facts] = {}
        self._warned: dict[int, tuple[Any, Warned]] = {}

    def facts(self, state: StateFolder, rowids: Sequence[int]) -> Iterator[tuple[int, Facts]]:
        """In the order given. It reads little further than it is consumed."""
        for start in range(0, len(rowids), _BATCH):
            batch, read = rowids[start : start + _BATCH], {}
            if missing := [rowid for rowid in batch if rowid not in self._facts]:
                for row in state.rows(_QUERY, json.dumps(missing)):
                    read[row["rowid"]] = facts = _read(row)
                    if not _can_change(row):
                        self._facts[row["rowid"]] = facts
            yield from ((rowid, read.get(rowid) or self._facts[rowid]) for rowid in batch)

    def warned(self, state: StateFolder, row: sqlite3.Row, hosted: Mapping[str, Hosted]) -> Warned:
        """The warnings on the request's own page, which also rest on how it stands and on its datasets' rules."""
        basis = (
            *(row[name] for name in ("status", "held", "measured")),
            hash(tuple((name, each.file, each.policy) for name, each in hosted.items())),
        )
        known, warned = self._warned.get(row["rowid"], (None, Warned(0, None)))
        if known != basis:
            job = jobs.get(state, row["id"])
            try:
                gravities = [each.gravity for each in request_summary.warnings(job, hosted)]
            except msgspec.ValidationError:  # A request that cannot be read must not hide the others.
                gravities = [_GRAVITIES[0]]
            warned = Warned(len(gravities), min(gravities, key=_GRAVITIES.index, default=None))
            if not _can_change(row) and (job.status, job.stored_held, job.stored_measured) == basis[:3]:
                self._warned[row["rowid"]] = basis, warned
        return warned


_CACHES = weakref.WeakKeyDictionary[StateFolder, ReviewCache]()


def cache_of(state: StateFolder) -> ReviewCache:
    return _CACHES.setdefault(state, ReviewCache())
