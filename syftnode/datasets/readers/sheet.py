"""What text files and workbooks are read into: numbered rows of text."""

from collections.abc import Sequence

Row = tuple[int, Sequence[str]]
"""A row's number, as a spreadsheet would show it, and its cells."""

# The rows that decide the layout: far more than any title and notes above a header.
SAMPLE_ROWS = 100


def spell(number: str) -> str:
    """A number that a file stores as such, written so that its decimal point cannot be taken to group thousands."""
    return number + "0" if number[-4:-3] == "." and number[-3:].isdigit() else number
