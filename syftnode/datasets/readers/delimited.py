"""CSV and its relatives as a Sheet."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median_high

from syftnode.datasets.readers.kinds import is_number
from syftnode.datasets.readers.limits import MAX_LINE_CHARACTERS
from syftnode.datasets.readers.sheet import SAMPLE_ROWS, Row, Sheet
from syftnode.protocol.errors import DatasetError, LimitError

# In order of preference. The comma is last because it also turns up inside the numbers that the others separate.
SEPARATORS = "\t;|,"
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
SPACED_NUMBERS = re.compile(r"[-+.,\deE]+( +[-+.,\deE]+)+")

# A few rows of a very wide table say enough about its separator.
SAMPLE_CHARACTERS = 200_000


def open_delimited(path: Path) -> Sheet:
    separator = _find_separator(_sample(path))
    return Sheet(partial(_rows, path, separator), decimal_mark="." if separator == "," else None)


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            while line := file.readline(MAX_LINE_CHARACTERS + 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise LimitError(f"a line is over the limit of {MAX_LINE_CHARACTERS:,} characters; use a .npz file")
                yield line
    except UnicodeDecodeError:
        raise DatasetError('the file is not UTF-8 text; save it as "CSV UTF-8"') from None


def _rows(path: Path, separator: str) -> Iterator[Row]:
    reader = csv.reader(_lines(path), delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            if any(map(str.strip, cells)) and not (number == 1 and SEPARATOR_LINE.fullmatch(separator.join(cells))):
                yield number, cells
    except csv.Error:
        raise DatasetError(
            f"row {number + 1} has a misplaced or unclosed quotation mark, or a cell of more than "
            f"{csv.field_size_limit():,} characters; correct it, or export the file again from a spreadsheet"
        ) from None


def _sample(path: Path) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in islice(filter(str.strip, _lines(path)), SAMPLE_ROWS):
        if "\0" in line:
            raise DatasetError('the file is not UTF-8 text, as it holds NUL bytes; save it as "CSV UTF-8"')
        lines.append(line)
        size += len(line)
        if size > SAMPLE_CHARACTERS and len(lines) >= 10:
            break
    return lines


def _find_separator(lines: list[str]) -> str:
    """The separator that Excel's `sep=` line declares, or else the one that gives the most numeric cells."""
    if lines and (declared := SEPARATOR_LINE.fullmatch(lines[0])) and declared[1] in SEPARATORS:
        return declared[1]
    numbers = {}
    for separator in SEPARATORS:
        rows = _split(lines, separator)
        if rows and median_high(map(len, rows)) > 1:
            numbers[separator] = sum(is_number(cell) for row in rows for cell in row)
    if numbers:
        return max(numbers, key=numbers.__getitem__)
    if any(SPACED_NUMBERS.fullmatch(line.strip()) for line in lines):
        raise DatasetError("the columns seem to be separated by spaces; use commas, semicolons or tabs")
    return ","


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):  # the wrong separator can make a cell of any length
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            rows.append(row)
    return rows
