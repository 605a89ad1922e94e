"""What CSV files and workbooks are read into: numbered rows of strings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

Row = tuple[int, list[str]]
"""A row's number, as a spreadsheet would show it, and its cells."""

# The rows that decide the layout: far more than any title and notes above a header.
SAMPLE_ROWS = 100


@dataclass(frozen=True)
class Sheet:
    rows: Callable[[], Iterator[Row]]
    """Starts again from the top at each call, and skips blank rows."""
    decimal_mark: str | None
    """The mark that the format implies, if any. It settles 1.234 when no other number in the sheet does."""


def spell(number: str) -> str:
    """A number that a file stores as such, written so that its decimal point cannot be taken to group thousands."""
    return number + "0" if number[-4:-3] == "." and number[-3:].isdigit() else number
