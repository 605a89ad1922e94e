"""Excel's .xlsx workbooks as a Sheet, through openpyxl. A cell counts by its stored value, however it is formatted."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from syftnode.datasets.readers.kinds import is_number
from syftnode.datasets.readers.limits import check_unpacked
from syftnode.datasets.readers.sheet import SAMPLE_ROWS, Row, Sheet, spell
from syftnode.protocol.errors import DatasetError, SyftError

LAST_ROW = 2**20  # Excel has no more


def open_workbook(path: Path) -> Sheet:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked(sum(member.file_size for member in archive.infolist()))
        # Both the library's warnings and its errors, which are of every kind, may quote a cell.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as workbook,
        ):
            rows = list(_rows(_the_table(workbook)))  # Parsing is slow, so it is done once.
    except (SyftError, MemoryError):
        raise
    except Exception:
        raise DatasetError(
            'the file is damaged, has a password or is not .xlsx; save it again as an "Excel Workbook"'
        ) from None
    width = max(len(cells) for _, cells in rows[:SAMPLE_ROWS])
    return Sheet(lambda: ((number, cells + [""] * (width - len(cells))) for number, cells in rows), decimal_mark=None)


def _the_table(workbook: Any) -> Any:
    """The one visible sheet that holds numbers. Sheets of notes are passed over."""
    tables = [
        sheet
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible"
        and any(is_number(cell) for _, cells in islice(_rows(sheet), SAMPLE_ROWS) for cell in cells)
    ]
    if not tables:
        raise DatasetError("no visible sheet has rows of numbers; the workbook needs a header and numbers below it")
    if len(tables) > 1:
        names = ", ".join(repr(sheet.title) for sheet in tables)
        raise DatasetError(f"several sheets hold numbers ({names}); hide or delete all but the one to be hosted")
    return tables[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state too small a size, and rows past it would be lost.
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if number > LAST_ROW:
            raise ValueError("past the end of a sheet")
        cells = [
            "" if value is None else spell(repr(value)) if type(value) is float else str(value) for value in values
        ]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells
