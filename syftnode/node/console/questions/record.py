"""The record of releases, and the audit log."""

import datetime
import os
import secrets
import threading
import weakref
from typing import IO, Any, NamedTuple

from syftnode.node.console.handlers import Caller, handler
from syftnode.node.record import checking, exports, filters, listing
from syftnode.node.state import audit
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, ObjectNotFoundError

_AUDIT_ENTRIES = 500  # keeps an answer within a frame
_RELEASES = 200  # likewise


class SearchAudit(NamedTuple):
    words: str
    before: int | None  # an entry's number
    limit: int


class CheckAudit(NamedTuple):
    pass


class ListReleases(NamedTuple):
    user: str | None
    dataset: str | None
    study: str | None
    since: str | None
    until: str | None
    zone: str | None
    before: int | None  # a release's number
    limit: int


class ExportReleases(NamedTuple):
    user: str | None
    dataset: str | None
    study: str | None
    since: str | None
    until: str | None
    zone: str | None
    form: str  # "csv" or "report"


class ReadExport(NamedTuple):
    export: str
    offset: int


class _Export:
    """A connection's latest, which stays until it has been read, the next is made or the connection ends."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.id = ""
        self.file: IO[bytes] | None = None

    def close(self) -> None:
        if self.file:
            self.file.close()
        self.file = None

    __del__ = close  # It may be finished after its connection has ended.


_EXPORTS = weakref.WeakKeyDictionary[Caller, _Export]()


def _export_of(caller: Caller) -> _Export:
    if (export := _EXPORTS.setdefault(caller, new := _Export())) is new:
        caller.cleanup.callback(export.close)
    return export


@handler(for_stewards=True)
def search_audit(caller: Caller, asked: SearchAudit) -> list[dict[str, Any]]:
    return audit.search(caller.state, asked.words, asked.before, min(asked.limit, _AUDIT_ENTRIES))


@handler(for_stewards=True)
def check_audit(caller: Caller, _: CheckAudit) -> dict[str, Any]:
    return checking.check(caller.state).head._asdict()


def _filters(caller: Caller, asked: ListReleases | ExportReleases, known: filters.Choices) -> filters.Filters:
    return filters.resolve(
        caller.state, filters.Asked(*(getattr(asked, name) for name in filters.Asked._fields)), known
    )


@handler(for_stewards=True)
def list_releases(caller: Caller, asked: ListReleases) -> dict[str, Any]:
    chosen = _filters(caller, asked, known := filters.choices(caller.state))
    return {
        "releases": listing.newest(caller.state, chosen, asked.before, min(asked.limit, _RELEASES)),
        "count": listing.count(caller.state, chosen),
        "gaps": listing.gaps(caller.state, chosen.zone),
        "users": known.users,
        "datasets": known.datasets,
        "studies": [{"id": study, "title": title} for study, title in known.studies.items()],
    }


@handler(for_stewards=True)
def export_releases(caller: Caller, asked: ExportReleases) -> dict[str, Any]:
    chosen = _filters(caller, asked, filters.choices(caller.state))
    export = _export_of(caller)
    if not export.lock.acquire(blocking=False):
        raise LimitError("another export is being made on this connection; wait for it")
    try:
        export.close()
        export.file, export.id = exports.export(caller.state, chosen, asked.form), secrets.token_hex(8)
        name = f"releases-{datetime.datetime.now(chosen.zone).date()}.{exports.SUFFIXES[asked.form]}"
        return {"id": export.id, "name": name, "bytes": os.fstat(export.file.fileno()).st_size}
    finally:
        export.lock.release()


@handler(for_stewards=True)
def read_export(caller: Caller, asked: ReadExport) -> bytes:
    export = _export_of(caller)
    with export.lock:
        if export.file is None or export.id != asked.export:
            raise ObjectNotFoundError("that export has been read or replaced; export the record again")
        size = os.fstat(export.file.fileno()).st_size
        piece = os.pread(export.file.fileno(), limits.CHUNK_BYTES, min(asked.offset, size))
        if asked.offset + len(piece) >= size:
            export.close()
    return piece
