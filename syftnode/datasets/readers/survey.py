"""What a whole column holds: numbers or text, and for numbers, which decimal mark they use."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from syftnode.datasets.readers.blocks import Cells
from syftnode.datasets.readers.kinds import NUMBERS, CellKind, kind_of, respell
from syftnode.protocol.errors import DatasetError

# A column of notes or codes may hold a few numbers. With more than this share, it is taken to be numeric.
NUMERIC_SHARE = 0.1

# A stored float this large is a measurement, which would be written with an exponent, and not a record number.
EXPONENTS_FROM = 1e16

ONES = str.maketrans("23456789", "11111111")

FAULTS = {
    CellKind.MISSING: "the value is missing; fill it in, or remove the row or the column",
    CellKind.INFINITE: "the value is infinite; correct it, or remove the row or the column",
    CellKind.DECORATED: (
        "the number comes with a unit, a bracket or a sign such as < or %; write a plain number, or remove the column"
    ),
    CellKind.TEXT: (
        "the value is not a number, though others in the column are; correct it, remove the row if it is a second "
        "header or a note, or, if the column holds codes, start each with a letter"
    ),
}

# By decimal mark: the kinds that show it to be the column's, that group thousands with it, and that could do either.
SHOWS = {".": {CellKind.POINT, CellKind.GROUPED_BY_COMMAS}, ",": {CellKind.COMMA, CellKind.GROUPED_BY_POINTS}}
GROUPS = {".": CellKind.GROUPED_BY_POINTS, ",": CellKind.GROUPED_BY_COMMAS}
UNCLEAR = {".": CellKind.POINT_OR_THOUSANDS, ",": CellKind.COMMA_OR_THOUSANDS}


def cell_error(row: int, column: str, cause: str) -> DatasetError:
    return DatasetError(f"row {row}, column {column!r}: {cause}")


def _shape(text: str) -> str:
    """Only a leading zero affects a cell's kind. With most other digits made alike, few shapes need classifying."""
    return text.translate(ONES).replace(".0", ".1").replace("10", "11").replace("10", "11")


class Survey:
    """A tally of the kinds of cell in one column. It keeps no values."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.counts: Counter[CellKind] = Counter()
        self.first_row: dict[CellKind, int] = {}
        self.has_exponents = False

    def add(self, rows: Sequence[int], cells: Cells) -> None:
        if isinstance(cells, np.ndarray):
            # A stored float says nothing about decimal marks, and neither does one that is written like 15e-1.
            kind = CellKind.POWER if cells.dtype.kind == "f" else CellKind.INTEGER
            self.counts[kind] += len(cells)
            self.first_row.setdefault(kind, rows[0])
            self.has_exponents |= kind is CellKind.POWER and float(np.abs(cells).max()) >= EXPONENTS_FROM
            return
        shapes = respell(cells, _shape)
        for shape, count in Counter(shapes).items():
            kind = kind_of(shape)
            self.counts[kind] += count
            if kind not in self.first_row:
                self.first_row[kind] = rows[shapes.index(shape)]
            if kind in (CellKind.POINT, CellKind.COMMA, CellKind.POWER) and "e" in shape.lower():
                self.has_exponents = True

    def is_numeric(self, *, is_target: bool) -> bool:
        """Labels such as `<30` and `>30` are classes in a target, and numbers in need of repair elsewhere."""
        numbers = sum(self.counts[kind] for kind in NUMBERS)
        if numbers or not is_target:
            numbers += self.counts[CellKind.DECORATED]
        return numbers > NUMERIC_SHARE * (numbers + self.counts[CellKind.TEXT])

    def check_labels(self) -> None:
        if CellKind.MISSING in self.first_row:
            raise self._error(CellKind.MISSING, FAULTS[CellKind.MISSING])

    def check_numbers(self) -> None:
        for kind in self.first_row:
            if kind in FAULTS:
                raise self._error(kind, FAULTS[kind])
        if CellKind.BOOLEAN in self.first_row and len(self.first_row) > 1:
            raise self._error(CellKind.BOOLEAN, "the column mixes truth values with numbers; use one or the other")

    def marks_shown(self) -> set[str]:
        return {mark for mark, kinds in SHOWS.items() if not kinds.isdisjoint(self.first_row)}

    def decimal_mark(self, elsewhere: set[str]) -> str:
        """The column's decimal mark, given the marks that the rest of the sheet shows.

        A wrong guess is out by a factor of 1,000. So the mark in 1,234 is decimal only if no other decimal mark is in
        use, and groups thousands only if this very column has a number like 1,234.5 or 1,234,567.
        """
        shown = self.marks_shown()
        if len(shown) > 1:
            point, comma = (min(self.first_row[k] for k in SHOWS[mark] if k in self.first_row) for mark in ".,")
            raise DatasetError(
                f"column {self.name!r} has a decimal point in row {point} and a decimal comma in row {comma}; "
                "use one decimal mark throughout"
            )
        marks = shown or elsewhere
        for mark, kind in UNCLEAR.items():
            if kind in self.first_row and marks != {mark} and GROUPS[mark] not in self.first_row:
                raise self._error(
                    kind,
                    f"the {mark!r} before the last three digits could be a decimal mark or a thousands separator; "
                    "save the file comma-separated, with decimal points and no thousands separators",
                )
        return "," if marks == {","} else "."

    def _error(self, kind: CellKind, cause: str) -> DatasetError:
        return cell_error(self.first_row[kind], self.name, cause)
