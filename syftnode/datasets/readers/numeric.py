"""Convert a surveyed column of numbers, refusing any value that the result's type would distort."""

from collections.abc import Sequence

import numpy as np

from syftnode.datasets.readers.blocks import Cells
from syftnode.datasets.readers.kinds import GROUPING, TO_ASCII, CellKind, respell
from syftnode.datasets.readers.survey import Survey, cell_error

# By decimal mark: from the spellings that `kinds` accepts to the one that Python reads.
PLAIN = {
    ".": str.maketrans("", "", GROUPING + ","),
    ",": str.maketrans(",", ".", GROUPING + "."),
}

# From here on, float64 may already have rounded a whole number.
FLOAT64_EXACT = 2**53


class NumericColumn:
    """Takes a column a block at a time, and gives it back as data or as targets."""

    def __init__(self, survey: Survey, marks_elsewhere: set[str], rows: np.ndarray) -> None:
        survey.check_numbers()
        self._survey = survey
        self._plain = PLAIN[survey.decimal_mark(marks_elsewhere)]
        self._rows = rows
        self._values = np.empty(len(rows), np.int64 if set(survey.counts) == {CellKind.INTEGER} else np.float64)
        self._filled = 0

    def add(self, cells: Cells) -> None:
        start, self._filled = self._filled, self._filled + len(cells)
        self._values[start : self._filled] = cells if isinstance(cells, np.ndarray) else self._parse(cells, start)

    def as_data(self) -> np.ndarray:
        values = self._values.astype(np.float64, copy=False)
        with np.errstate(over="ignore", under="ignore"):
            narrow = values.astype(np.float32)
        self._refuse(np.isinf(narrow), "the value is too large for float32; rescale the column")
        self._refuse((narrow == 0) & (values != 0), "the value is so small that float32 would make it 0; rescale it")
        if self._is_whole() and not self._survey.has_exponents:
            self._refuse(
                (narrow != values) | (np.abs(values) >= FLOAT64_EXACT),
                "float32 would round this whole number, as it is above 16,777,216; remove the column if it holds "
                "record numbers or dates, or else rescale it or use a .npz file",
            )
        return narrow

    def as_targets(self) -> np.ndarray:
        if self._values.dtype == np.int64 or (self._is_whole() and np.abs(self._values).max() < FLOAT64_EXACT):
            return self._values.astype(np.int64)
        return self.as_data()

    def _parse(self, cells: Sequence[str], start: int) -> np.ndarray:
        if CellKind.BOOLEAN in self._survey.counts:
            return np.array([cell.strip().lower() == "true" for cell in cells])
        plain = respell(cells, lambda text: text.translate(TO_ASCII).translate(self._plain))
        if self._values.dtype == np.float64:
            return np.fromiter(map(float, map(str.strip, plain)), np.float64)
        try:
            return np.fromiter(map(int, map(str.strip, plain)), np.int64)
        except (OverflowError, ValueError):  # ValueError: more digits than Python converts
            longest = max(range(len(plain)), key=lambda index: (abs(float(plain[index].strip())), len(plain[index])))
            cause = "the whole number is too long for int64; remove the column if it holds record numbers"
            raise cell_error(self._rows[start + longest], self._survey.name, cause) from None

    def _is_whole(self) -> bool:
        return bool(np.all(self._values == np.rint(self._values)))

    def _refuse(self, faulty: np.ndarray, cause: str) -> None:
        if faulty.any():
            raise cell_error(self._rows[faulty.argmax()], self._survey.name, cause)
