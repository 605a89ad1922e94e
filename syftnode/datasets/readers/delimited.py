"""CSV and its relatives.

Arrow parses the file, a block of lines at a time, for as long as each line is one whole row. It can neither pad a short
row nor notice an unclosed quotation mark, so from the first block with anything else, `csv` does.
"""

import contextlib
import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from syftnode.datasets.inference.cells import NUMBERS
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.readers.export import Export
from syftnode.datasets.readers.header import find_header, kinds_in
from syftnode.datasets.readers.layout import Body, first_rows
from syftnode.datasets.readers.limits import MAX_LINE_CHARACTERS
from syftnode.datasets.readers.sheet import SAMPLE_ROWS, Row
from syftnode.datasets.scratch import Scratch
from syftnode.protocol.errors import DatasetError, LimitError

SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data")

# In order of preference. The comma is last because it also turns up inside the numbers that the others separate.
SEPARATORS = "\t;|,"
_SPACES, _WIDE_SPACES = r"\s+", r"\s{2,}"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_GROUPED_NUMBER = re.compile(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?")

# A few rows of a very wide table say enough about its separator.
_SAMPLE_CHARACTERS = 200_000
BLOCK_CHARACTERS = 1 << 23


def _checked(line: str) -> str:
    if len(line) > MAX_LINE_CHARACTERS:
        raise LimitError(f"a line is over the limit of {MAX_LINE_CHARACTERS:,} characters; use a .npz file")
    return line


def _lines(file: IO[str]) -> Iterator[str]:
    while line := _checked(file.readline(MAX_LINE_CHARACTERS + 1)):
        if "\0" in line:
            raise UnicodeError
        yield line


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if len(separator) > 1:
        return (re.split(separator, line.strip()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(lines: Iterable[str], separator: str, first: int = 1) -> Iterator[Row]:
    number = first - 1
    try:
        for number, cells in enumerate(_split(lines, separator, strict=True), first):
            if any(map(str.strip, cells)) and not (number == 1 and _SEPARATOR_LINE.fullmatch(separator.join(cells))):
                yield number, cells
    except csv.Error:
        raise DatasetError(
            f"row {number + 1} has a misplaced or unclosed quotation mark; correct it, or export the file again"
        ) from None


def _sample(file: IO[str]) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in islice(filter(str.strip, _lines(file)), SAMPLE_ROWS):
        lines.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(lines) >= 10:
            break
    return lines


def _find_separator(lines: list[str]) -> str:
    """The separator that Excel's `sep=` line declares, or else the one that gives the most numeric cells."""
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])) and declared[1] in SEPARATORS:
        return declared[1]

    def numbers(rows: list[list[str]]) -> list[int]:
        return [int(np.isin(kinds, NUMBERS).sum()) for kinds in kinds_in(rows)]

    found = {}
    for separator in (each for each in SEPARATORS if any(each in line for line in lines)):
        rows: list[list[str]] = []
        with contextlib.suppress(csv.Error):  # The wrong separator can make a cell of any length.
            rows.extend(_split(lines, separator))
        if rows and (width := median_high(map(len, rows))) > 1:
            found[separator] = rows, width
    if len(found) > 1:
        return max(found, key=lambda each: (sum(numbers(found[each][0])), sum(len(r) > 1 for r in found[each][0])))
    if found or not lines or any(_GROUPED_NUMBER.fullmatch(line.strip()) for line in lines[1:2]):
        return next(iter(found), ",")
    for spaces in (_SPACES, _WIDE_SPACES):
        rows = list(_split(lines, spaces))
        if len(set(map(len, rows[1:] or rows))) == 1 and median_high(numbers(rows)) > 1:
            return spaces
    if median_high(numbers(list(_split(lines, _SPACES)))) > 1:
        raise DatasetError(
            "the columns seem to be separated by spaces, but not every row has as many; give --separator"
        )
    return ","


def _parsed_by_arrow(block: str, separator: str, keys: list[str]) -> Any:
    """None unless each line is one whole row."""
    if len(separator) > 1 or "\0" in block or ('"' in block and f'{separator} "' in block) or block[0] == "\ufeff":
        return None
    text = (block if block[-1] == "\n" else block + "\n").encode()
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(text),
            arrow_csv.ReadOptions(column_names=keys, block_size=max(1 << 21, len(keys) << 12)),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    ends = (chunk[-1].as_py() or "" for chunk in table.columns[-1].chunks if len(chunk))
    return table if len(table) == lines and not any("\n" in cell for cell in ends) else None


def _batches(file: IO[str], separator: str, body: Body) -> Iterator[tuple[np.ndarray, Any]]:
    number, keys = body.header.row + 1, body.keys
    for _ in islice(_split(_lines(file), separator), body.header.row):
        pass
    size = max(BLOCK_CHARACTERS, len(keys) << 12)
    while block := file.read(size):
        block += _checked(file.readline(MAX_LINE_CHARACTERS + 1))
        if (table := _parsed_by_arrow(block, separator, keys)) is None:
            lines = chain(_lines(io.StringIO(block)), _lines(file))
            yield from body.batches_of(_whole_rows(lines, separator, number, body))
            return
        for batch in table.to_batches():
            yield np.arange(number, number + len(batch)), batch
            number += len(batch)


def _whole_rows(lines: Iterable[str], separator: str, first: int, body: Body) -> Iterator[Row]:
    """A short row lacks its last values. Between spaces it could lack any, and at the file's end it may be cut off."""
    line, short = "", 0
    number, cells = 0, list[str]()
    for number, cells in _rows((line := each for each in lines), separator, first):  # type: ignore[assignment]
        short += 1 < len(cells) < body.width
        if len(separator) > 1 and len(cells) < body.width and number not in body.skipped:
            raise DatasetError(f"row {number} has too few cells; leave it out with --skip-rows {number}")
        yield number, cells
    if short == 1 and 1 < len(cells) < body.width and line[-1:] != "\n" and number not in body.skipped:
        raise DatasetError(
            f"the file ends within row {number}, so it may be cut off; export it again, or give --skip-rows {number}"
        )


def read_delimited(path: Path, options: ReadOptions, scratch: Scratch) -> Export:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    encoding = options.encoding or "utf-8"
    try:
        with path.open(encoding="utf-8-sig" if re.fullmatch("(?i)utf[-_]?8", encoding) else encoding) as file:
            said = {"tab": "\t", "\\t": "\t", "space": _SPACES, " ": _SPACES}.get(options.separator or "")
            separator = said or options.separator or _find_separator(_sample(file))
            file.seek(0)
            body = Body(find_header(first_rows(_rows(_lines(file), separator), options), options), options, scratch)
            file.seek(0)
            return body.export(
                _batches(file, separator, body), "." if separator in (",", _SPACES, _WIDE_SPACES) else None
            )
    except UnicodeError:
        raise DatasetError(
            f"the file is not {encoding.upper()} text, or holds NUL bytes; name its encoding, as in "
            "--encoding windows-1252 or --encoding utf-16"
        ) from None
