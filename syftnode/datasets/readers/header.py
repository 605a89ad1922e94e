"""Find the row that names the columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import multimode

from syftnode.datasets.readers.kinds import NUMBERS, CellKind, is_number, kind_of
from syftnode.datasets.readers.limits import MAX_COLUMNS
from syftnode.datasets.readers.sheet import Row
from syftnode.protocol.errors import DatasetError, LimitError
from syftnode.protocol.names import fold, tidy

# What pandas calls a column that it read without a name, and then writes into the next export.
PANDAS_UNNAMED = re.compile(r"unnamed: \d+(\.\d+)?")
NAMES_LISTED = 40


@dataclass(frozen=True)
class Header:
    row: int
    names: tuple[str, ...]
    """One for each cell of a row; empty for a column without a name."""

    @property
    def place(self) -> str:
        return f"row {self.row}" if self.row else "the schema"

    def position(self, name: str) -> int:
        named = {fold(column): position for position, column in enumerate(self.names) if column}
        if fold(name) not in named:
            listed = [repr(self.names[position]) for position in named.values()]
            choices = ", ".join(listed[:NAMES_LISTED]) + (", ..." if len(listed) > NAMES_LISTED else "")
            raise DatasetError(f"no column is named {name!r}; give one of these as the target: {choices}")
        return named[fold(name)]


def find_header(sample: Iterable[Row]) -> Header:
    """The first row that is as wide as the rows of numbers. Narrower rows above it are titles and notes."""
    rows = [_within_limit(row) for row in sample]
    if not rows:
        raise DatasetError("the file is empty; it needs a header and at least one row")
    records = [cells for _, cells in rows if any(map(is_number, cells))]
    if not records:
        raise DatasetError(
            "there are no rows of numbers; the file needs a header and, below it, plain numbers separated by commas, "
            "semicolons or tabs"
        )
    width = max(multimode(map(_extent, records)))
    number, cells = next(row for row in rows if _extent(row[1]) >= width or is_number(row[1][0]))
    kinds = set(map(kind_of, cells))
    if kinds & NUMBERS or not kinds & {CellKind.TEXT, CellKind.DECORATED}:
        raise DatasetError(
            f"there is no header: row {number} holds values, and no row above it names all {width} columns; "
            "add a header in which no name is a number, and put quotes around any value that holds the separator"
        )
    trailing_separators = min(multimode(map(len, records))) - len(cells)
    return header_of(number, [*cells, *[""] * trailing_separators])


def header_of(row: int, cells: Sequence[str]) -> Header:
    """Row 0 stands for a schema."""
    header = Header(row, tuple("" if PANDAS_UNNAMED.fullmatch(fold(cell)) else tidy(cell) for cell in cells))
    _check_distinct(header)
    return header


def _within_limit(row: Row) -> Row:
    number, cells = row
    if len(cells) > MAX_COLUMNS:
        raise LimitError(f"row {number} has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}; use a .npz file")
    return row


def _extent(cells: list[str]) -> int:
    """The width of a row without its trailing empty cells."""
    return next(width for width in range(len(cells), 0, -1) if cells[width - 1].strip())


def _check_distinct(header: Header) -> None:
    keys = list(map(fold, header.names))
    for key, count in Counter(filter(None, keys)).items():
        if count > 1:
            first = keys.index(key)
            raise DatasetError(
                f"{header.place} gives columns {first + 1} and {keys.index(key, first + 1) + 1} the same name, "
                "apart from case and spaces; rename one, and keep the header to one row"
            )
