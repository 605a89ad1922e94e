"""Prints lists, as a table or as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from syftnode.protocol.text import printable


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row of cells."""
    cells = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def print_rows(rows: Sequence[dict[str, Any]], as_json: bool, columns: Sequence[str], when_empty: str) -> None:
    """JSON has every field; the table has these columns."""
    if as_json:
        print(json.dumps(rows, indent=2))
    elif not rows:
        print(when_empty)
    else:
        table = [[column.upper() for column in columns], *([str(row[column]) for column in columns] for row in rows)]
        print("\n".join(aligned(table)))
