"""Prints lists, as a table or as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from syftnode.cli.terminal import printable


def print_rows(rows: Sequence[dict[str, Any]], as_json: bool, columns: Sequence[str], when_empty: str) -> None:
    """JSON has every field; the table has these columns."""
    if as_json:
        print(json.dumps(rows, indent=2))
    elif not rows:
        print(when_empty)
    else:
        table = [[column.upper() for column in columns], *([printable(str(row[c])) for c in columns] for row in rows)]
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        for line in table:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
