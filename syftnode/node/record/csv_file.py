"""The record as CSV: a header, and one row for each release. The last columns of the first row have the statement.

With no release there is no row, so those columns' headings have it, as `name: value`. The signature covers the cells
and not the bytes, so it outlasts a change of line endings, quoting or separator.
"""

import csv
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

import msgspec

from syftnode.node.record.listing import Release, version_text
from syftnode.node.record.statement import UNSIGNED, Statement, changed
from syftnode.protocol.text import printable

COLUMNS = (
    *("number", "time", "zone", "user", "dataset", "version", "kind", "what", "bytes", "steps", "last_step"),
    *("decided_by", "allowed", "study", "study_title", "request", "reason"),
)
_SIGNED = (*Statement._fields, "signature")
HEADER = re.compile(r'"?number"?([,;\t|])"?time"?\1')
# Where a cell begins, or would begin for a spreadsheet that splits at semicolons.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_NUMBER_OR_DATE = re.compile(r"[\d.(][\d\s.,:/%()eE+-]*|(?i:true|false)")
_PATTERNS = {
    "time": r"\d{4}-\d\d-\d\dT[\d:]{8}[+-]\d\d:[\d:]+",
    "number": r"\d+",
    "bytes": r"\d*",
    "version": r"[\w, ]*",
}
_RESAVED = "as a spreadsheet does when it saves a file"


def as_text(text: str | None) -> str:
    """A spreadsheet takes a cell that begins with an apostrophe for text, and neither runs nor converts it."""
    if not text:
        return ""
    text = printable(text.strip())
    return f"'{text}" if _NUMBER_OR_DATE.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def _cells(release: Release, text: Callable[[str | None], str]) -> list[str]:
    """An id has a # before it, since one such as 12e4 would be taken for a number."""
    own = {name: f"#{release[name]}" if release[name] else "" for name in ("study", "request")}
    own |= {name: "" if release[name] is None else str(release[name]) for name in ("number", "bytes", "steps")}
    own |= {"time": release["time"], "last_step": release["last_step"], "version": version_text(release)}
    return [own[name] if name in own else text(release[name]) for name in COLUMNS]


def write(file: IO[str], statement: Statement, releases: Iterable[Release], sign: Callable[[bytes], bytes]) -> None:
    """The file must allow seeking, since the signature is at its start."""
    statement = statement._replace(**{name: as_text(getattr(statement, name)) for name in ("node", "filters")})
    writer, digest, text = csv.writer(file, lineterminator="\n"), hashlib.sha256(), functools.lru_cache(4096)(as_text)
    rows = (_cells(release, text) for release in releases)
    first = next(rows, None)

    def write_top(signature: str) -> None:
        values = (*statement, signature)
        if first:
            writer.writerows([(*COLUMNS, *_SIGNED), (*first, *values)])
        else:
            writer.writerow((*COLUMNS, *(f"{name}: {value}" for name, value in zip(_SIGNED, values, strict=True))))

    write_top(UNSIGNED)
    digest.update(msgspec.json.encode(first) if first else b"")
    for row in rows:
        digest.update(msgspec.json.encode(row))
        writer.writerow(row + [""] * len(_SIGNED))
    file.seek(0)
    write_top(sign(statement.message("csv", digest.digest())).hex())


def _rewritten(row: Sequence[str]) -> str | None:
    """The first column whose cell is not as the node writes them."""
    cells = dict(zip(COLUMNS, row, strict=False))
    padded = (name for name, cell in cells.items() if cell != cell.strip())
    unlike = (name for name, pattern in _PATTERNS.items() if not re.fullmatch(pattern, cells[name]))
    return next(itertools.chain(unlike, padded), None)


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each with its line's number, and with as many cells as the header. Empty ones are left out."""
    reader, width = csv.reader(lines, delimiter=separator), len(COLUMNS) + len(_SIGNED)
    try:
        for row in (each for each in reader if any(map(str.strip, each))):
            if any(row[width:]):
                raise changed(f"line {reader.line_num:,} has more columns than were exported")
            yield reader.line_num, (row + [""] * width)[:width]
    except csv.Error:
        raise changed(f"line {reader.line_num:,} is not valid CSV") from None


def verify(lines: Iterable[str], separator: str) -> Statement:
    rows, size = _rows(lines, separator), len(COLUMNS)
    _, header = next(rows)
    names, _, in_header = zip(*(cell.partition(": ") for cell in header[size:]), strict=True)
    if (*header[:size], *(name.removesuffix(":") for name in names)) != (*COLUMNS, *_SIGNED):
        raise changed("its columns have been renamed, moved, added or removed")
    first = next(rows, None)
    *values, signature = first[1][size:] if first else in_header
    if not signature or (first and any(in_header)):
        raise changed("the signature is not in its first row, so rows have been sorted, added or removed")
    statement, digest, count, hint = Statement(*values), hashlib.sha256(), 0, None
    for count, (line, row) in enumerate(itertools.chain([first] if first else [], rows), 1):
        if count > 1 and any(row[size:]):
            raise changed(f"line {line:,} has text in the columns of the signature")
        digest.update(msgspec.json.encode(row[:size]))
        if not hint and (column := _rewritten(row)):
            hint = f"the column {column!r} has been rewritten in line {line:,}, {_RESAVED}"
    if not hint and statement.releases != str(count):
        hint = f"it has {count:,} releases, and says that {statement.releases[:20]} were exported"
    statement.check("csv", digest.digest(), signature, hint or "a cell, a filter or the order of the rows has changed")
    return statement
