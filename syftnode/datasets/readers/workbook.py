"""Workbooks as rows of text, through python-calamine. A cell counts by its stored value, however it is formatted."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from python_calamine import CalamineWorkbook, CellError, PasswordError, SheetTypeEnum, SheetVisibleEnum

from syftnode.datasets.readers.limits import check_unpacked
from syftnode.datasets.readers.sheet import SAMPLE_ROWS, Row, spell
from syftnode.protocol.errors import DatasetError, SyftError
from syftnode.protocol.names import fold

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_LAST_ROW = 2**24  # No spreadsheet program has more.
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*")


def sheet_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    """The rows that are not blank. Each starts at column A and ends at its last filled cell."""
    with path.open("rb") as file, _refusing_damage():
        _check_archive(file)
        with CalamineWorkbook.from_filelike(file) as book:
            return _rows(_the_table(book) if sheet is None else _named(book, sheet))


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (SyftError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except PasswordError:
        raise DatasetError("the workbook has a password; save a copy without one") from None
    except BaseException:  # A panic in Rust is no Exception. Any of the messages may quote a cell.
        raise DatasetError('the file is damaged or is not a workbook; save it again as an "Excel Workbook"') from None


def _check_archive(file: BinaryIO) -> None:
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            check_unpacked(sum(member.file_size for member in archive.infolist()), whole=True)
            if archive.testzip():  # calamine stops before the end of a sheet, where its checksum would be compared.
                raise zipfile.BadZipFile
    else:
        check_unpacked(file.seek(0, 2), whole=True)
    file.seek(0)


def _worksheets(book: Any) -> list[Any]:
    return [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]


def _named(book: Any, wanted: str) -> Any:
    names = [about.name for about in _worksheets(book)]
    matches = [wanted] if wanted in names else [name for name in names if fold(name) == fold(wanted)]
    if len(matches) != 1:
        raise DatasetError(f"no sheet is named {wanted!r}; give --sheet one of these: {', '.join(map(repr, names))}")
    sheet = _load(book, matches[0])
    if not any(_rows(sheet)):
        raise DatasetError(f"the sheet {sheet.name!r} is empty; name another with --sheet")
    return sheet


def _the_table(book: Any) -> Any:
    """The one visible sheet that holds a table. If any holds numbers, the others are taken to be notes."""
    with_numbers, without = [], []
    for about in _worksheets(book):
        if about.visible == SheetVisibleEnum.Visible:
            sheet = _load(book, about.name)
            sample = list(islice(_rows(sheet), SAMPLE_ROWS))
            if any(_NUMBER.fullmatch(cell) for _, cells in sample[1:] for cell in cells):
                with_numbers.append(sheet)
            elif len(sample) > 1:
                without.append(sheet)
    tables = with_numbers or without
    if not tables:
        raise DatasetError("no visible sheet has a header and rows below it; to read a hidden one, give --sheet")
    if len(tables) > 1:
        names = ", ".join(repr(sheet.name) for sheet in tables)
        raise DatasetError(f"several sheets hold a table ({names}); name one with --sheet")
    return tables[0]


def _load(book: Any, name: str) -> Any:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    except Exception as error:
        if "limit exceeded" not in str(error):
            raise
        raise DatasetError(
            f"the sheet {name!r} spans too many cells; delete any that lie far from the table, or save it as CSV"
        ) from None
    if sheet.end and sheet.end[0] >= _LAST_ROW:
        raise ValueError("past the end of a sheet")
    return sheet


def _rows(sheet: Any) -> Iterator[Row]:
    if sheet.start is None:
        return
    margin = [""] * sheet.start[1]  # calamine gives the empty rows above a table, but not the columns before it.
    with _refusing_damage():
        for number, values in enumerate(sheet.iter_rows(preserve_errors=True), start=1):
            if values.count("") == len(values):
                continue
            cells = margin + list(map(cell_text, values))
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield number, cells


def cell_text(value: Any) -> str:
    """A typed cell as a text file would spell it."""
    if type(value) is float:
        return spell(repr(value).removesuffix(".0"))
    if type(value) is str:
        return value
    if type(value) is bool:
        return "TRUE" if value else "FALSE"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return "#N/A" if isinstance(value, CellError) else str(value)
