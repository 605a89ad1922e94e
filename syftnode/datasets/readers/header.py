"""Finds the row that names a sheet's columns. A record must never be taken for it, since users see the names."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import multimode

import numpy as np

from syftnode.datasets.arrow import strings
from syftnode.datasets.inference.cells import GAPS, NUMBERS, Kind, kinds_of
from syftnode.datasets.inference.dates import share_of_dates
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.readers.export import column_names
from syftnode.datasets.readers.limits import check_shape
from syftnode.datasets.readers.sheet import Row
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold

_WAYS_OUT = "name the columns with --names A,B,..., or give the header's row with --header N"
_JUDGED_COLUMNS = 300


@dataclass(frozen=True)
class Header:
    row: int
    """The number of the last row above the records."""
    names: tuple[str, ...]
    """One for each cell of a row; empty for a column without a name."""


def kinds_in(rows: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """The kind of each row's first cells."""
    rows = [row[:_JUDGED_COLUMNS] for row in rows]
    kinds = kinds_of(strings(cell.strip() for row in rows for cell in row))
    return np.split(kinds, np.cumsum([len(row) for row in rows[:-1]], dtype=int))


def _extent(cells: Sequence[str]) -> int:
    """The width of a row without its trailing empty cells."""
    return next(width for width in range(len(cells), 0, -1) if cells[width - 1].strip())


def _are_steps(cells: Sequence[str]) -> bool:
    """Whether these numbers could name columns, as years or days do."""
    steps = {int(b) - int(a) for a, b in pairwise(cells)} if all(each.strip().isdecimal() for each in cells) else {0}
    return len(cells) >= 3 and len(steps) == 1 and min(steps) > 0


def _is_record(cells: Sequence[str], kinds: np.ndarray, below: Sequence[Row], kinds_below: list[np.ndarray]) -> bool:
    numbers = [cells[at] for at in np.flatnonzero(np.isin(kinds, NUMBERS)).tolist()]
    words = [cells[at].strip() for at in np.flatnonzero(kinds >= Kind.DECORATED).tolist()]
    has_gap = any(cell.strip() in GAPS and cell.strip().lower() != "na" for cell in cells)  # Na is sodium.
    if has_gap or not words or (numbers and not _are_steps(numbers)):
        return True
    numeric = [np.isin(each, NUMBERS) for each in kinds_below]
    over_numbers = (
        kinds[at] == Kind.TEXT for at in range(len(kinds)) if any(each[at : at + 1].any() for each in numeric)
    )
    if any(over_numbers) or numbers:
        return False
    recurs = any(
        fold(cell) == fold(other[at])
        for _, other in below
        if list(other) != list(cells)
        for at, cell in enumerate(cells[: min(len(other), _JUDGED_COLUMNS)])
        if cell.strip()
    )
    return recurs or share_of_dates(strings(words)) > 0 or any("@" in word for word in words)


def _has_row_labels(records: Sequence[Row]) -> bool:
    """R leaves those out of the header. Only if they count the rows can that be told from a stray separator."""
    labels = [cells[0].strip() for _, cells in records]
    return len(labels) > 2 and any(labels == [str(first + at) for at in range(len(labels))] for first in (0, 1))


def _place(sample: Sequence[Row], kinds: list[np.ndarray]) -> int:
    """The first row that is as wide as most. Narrower rows above it are titles and notes."""
    has_numbers = [np.isin(each, NUMBERS).any() for each in kinds]
    records = [row for row, flag in zip(sample, has_numbers, strict=True) if flag] or sample
    width = max(multimode(_extent(cells) for _, cells in records))
    at = next(at for at, (_, cells) in enumerate(sample) if _extent(cells) >= width or kinds[at][0] in NUMBERS)
    if (
        at
        and has_numbers[at]
        and not has_numbers[at - 1]
        and _extent(sample[at - 1][1]) == width - 1
        and _has_row_labels(sample[at:])
    ):
        return at - 1
    while at + 1 < len(sample) and _extent(sample[at + 1][1]) > _extent(sample[at][1]) and not has_numbers[at + 1]:
        if kinds[at][0] in NUMBERS or (len(sample[at][1]) == len(sample[at + 1][1]) and not any(has_numbers)):
            break
        at += 1
    return at


def _unquoted(cells: Sequence[str]) -> Sequence[str]:
    return [cell[1:-1] for cell in cells] if all(len(c) > 2 and c[0] == c[-1] == "'" for c in cells) else cells


def find_header(sample: Sequence[Row], options: ReadOptions) -> Header:
    """`sample` is the first rows that are not blank."""
    if not sample:
        raise DatasetError("the file is empty; it needs a header and at least one row")
    check_shape(0, max(len(cells) for _, cells in sample))
    kinds = kinds_in([cells for _, cells in sample])
    if options.header is not None:
        at = next((at for at, (number, _) in enumerate(sample) if number == options.header), -1)
        if at < 0:
            raise DatasetError(f"row {options.header} is blank or too far down to be the header; correct --header")
    else:
        at = _place(sample, kinds)
    number, cells = sample[at]
    records = [cells for _, cells in sample[at + 1 :]] or [cells]
    usual = min(multimode(map(len, records)))

    if options.names:
        names = column_names(options.names, "--names")
        if len(names) < max(multimode(map(_extent, records))) or len(names) > max(usual, len(cells)):
            raise DatasetError(f"the rows have {usual} cells, and --names gives {len(names)}; name each column")
        if options.header is None and list(map(fold, cells[: len(names)])) != list(map(fold, names)):
            # A first row that is narrower than the names, and has no number, is a title.
            titles = (not np.isin(kinds[up], NUMBERS).any() and _extent(sample[up][1]) == 1 for up in range(at))
            number = number - 1 if all(titles) else 0
        return Header(number, (*names, *[""] * (usual - len(names))))

    if options.header is None and _is_record(cells, kinds[at], sample[at + 1 :], kinds[at + 1 :]):
        raise DatasetError(
            f"there is no header: row {number} holds values, and no row above it names all the columns; {_WAYS_OUT}"
        )
    names = column_names(_unquoted(cells), f"row {number}")
    if usual == len(cells) + 1 and any(each[-1].strip() for each in records) and _has_row_labels(sample[at + 1 :]):
        return Header(number, ("", *names))
    return Header(number, (*names, *[""] * (usual - len(names))))
