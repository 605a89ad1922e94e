"""The rows below the header, a block at a time, so that few cells are in memory at once."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from syftnode.datasets.readers.header import Header
from syftnode.datasets.readers.sheet import Row, Sheet
from syftnode.protocol.errors import DatasetError

# A block fits the processor's cache, unless the table is so wide that the work done per column would dominate.
BLOCK_CELLS = 30_000
MIN_BLOCK_ROWS = 64


Cells = Sequence[str] | np.ndarray
"""Part of one column: its text or, from a format that stores them as such, finite integers or floats."""


class Block(NamedTuple):
    rows: Sequence[int]
    columns: list[Cells]

    def row(self, index: int) -> Row:
        """One row's text."""
        return self.rows[index], ["" if isinstance(cells, np.ndarray) else cells[index] for cells in self.columns]


def block_rows(width: int) -> int:
    return max(MIN_BLOCK_ROWS, BLOCK_CELLS // width)


def read_blocks(sheet: Sheet, header: Header) -> Iterator[Block]:
    rows = _body(sheet, header)
    size = block_rows(len(header.names))
    while batch := list(islice(rows, size)):
        numbers, cells = zip(*batch, strict=True)
        yield Block(numbers, list(zip(*cells, strict=True)))


def _body(sheet: Sheet, header: Header) -> Iterator[Row]:
    width = len(header.names)
    previous = None
    for number, cells in sheet.rows():
        if number <= header.row:
            continue
        if len(cells) != width:
            cells = _padded(number, cells, width)
        if width == 1 and previous is not None and number > previous + 1:
            raise DatasetError(
                f"row {previous + 1} is blank, which in a table of one column is a missing value; fill it or remove it"
            )
        previous = number
        yield number, cells


def _padded(number: int, cells: list[str], width: int) -> list[str]:
    # Even an empty surplus cell is refused: a stray separator may have pushed the row's values into other columns.
    if len(cells) > width:
        raise DatasetError(
            f"row {number} has {len(cells)} cells, but the table has {width} columns; remove the extra cell or "
            "separator, or put quotes around the value that holds it"
        )
    return cells + [""] * (width - len(cells))
