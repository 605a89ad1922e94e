"""Makes a signed export of the record, and checks one."""

import contextlib
import datetime
import io
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from syftnode.node.record import checking, csv_file, listing, report
from syftnode.node.record.filters import Filters
from syftnode.node.record.statement import FORMAT, Statement, changed
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder, audit
from syftnode.protocol.errors import ProtocolError, StateError
from syftnode.protocol.limits import MIB
from syftnode.protocol.text import printable

SUFFIXES = {"csv": "csv", "report": "html"}
_LINE_CHARACTERS = 4 * MIB


def export(state: StateFolder, filters: Filters, form: str) -> IO[bytes]:
    """An unnamed file in UTF-8, for the caller to close. Nothing is signed unless the record agrees with the log."""
    if form not in SUFFIXES:
        raise ProtocolError(f"an export is {' or '.join(map(repr, SUFFIXES))}")
    (entry, chain_hash), through = checking.check(state)
    signer = Signer(state)
    statement = Statement(
        FORMAT,
        printable(state.setting("id") or "unnamed"),
        datetime.datetime.now(filters.zone).isoformat(timespec="seconds"),
        printable(filters.in_words() + f"; days in {filters.zone}" * bool(filters.since or filters.until)),
        str(listing.count(state, filters, through)),
        " ".join(listing.gaps(state, filters.zone)),
        str(entry),
        chain_hash,
        signer.public.hex(),
    )
    releases = listing.oldest_first(state, filters, through)
    try:
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=state.files))
            text = io.TextIOWrapper(file, "utf-8", newline="")
            if form == "csv":
                csv_file.write(text, statement, releases, signer.sign)
            else:
                report.write(text, statement, releases, signer.sign, str(filters.zone))
            text.detach().seek(0)
            on_failure.pop_all()
    except OSError as error:
        raise StateError(f"the export cannot be written ({error.strerror}); free some of the node's disk") from None
    return file


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(_LINE_CHARACTERS):
        if len(line) == _LINE_CHARACTERS:
            raise changed("it has a line that is longer than any that a node writes")
        yield line


def verify(path: Path) -> Statement:
    """What the file says of itself, if all of it is as the key that it names signed it."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = _lines(file)
            first = next(filter(str.strip, lines), "")
            if header := csv_file.HEADER.match(first):
                return csv_file.verify(itertools.chain([first], lines), header[1])
            if first.lower().startswith(report.START):
                return report.verify(itertools.chain([first], lines))
    except OSError as error:
        raise StateError(f"{path} cannot be read ({error.strerror}); give the exported file") from None
    except UnicodeDecodeError:
        raise StateError(
            f"{path} is not text in UTF-8, so it was saved again in another encoding or format, or is no export; "
            "use the file as it was exported"
        ) from None
    raise StateError(
        f"{path} does not begin as an exported record of releases does: its first line is not the header that the "
        "node wrote. Use the CSV file or the report as it was exported"
    )


def check_own(state: StateFolder, statement: Statement) -> None:
    """Raises unless this node signed it, and its log has gone on from the entry that the export names."""
    if statement.key != (own := Signer(state).public.hex()):
        raise StateError(
            f"this file was signed by the key {statement.key[:16]}..., and NOT by this node, whose key is {own[:16]}..."
        )
    checking.check(state)
    if audit.hash_at(state, int(statement.audit_entry)) != statement.audit_hash:
        raise StateError(
            f"this node signed the file, but its audit log does NOT have the entry {statement.audit_entry} that the "
            "file names. The log has been cut or rewritten since, or the node was restored from an earlier back-up"
        )
