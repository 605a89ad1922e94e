"""What one cell holds, judged by its spelling alone."""

import re
from collections.abc import Callable, Sequence
from enum import Enum


class CellKind(Enum):
    """Each kind's value is its pattern. A cell has the first kind that matches all of it."""

    MISSING = r"|na|n/a|n\.a\.|[-+]?nan|null|<na>|\\n|\?+|-+|[.\u2013\u2014]|#(?:n/a|name\?|[a-z/0]+!)"
    INFINITE = r"[-+]?inf(?:inity)?"
    BOOLEAN = r"true|false"
    INTEGER = r"{sign}{digits}"
    POINT_OR_THOUSANDS = r"{sign}{lead}\.\d\d\d"
    COMMA_OR_THOUSANDS = r"{sign}{lead},\d\d\d"
    POINT = r"{sign}(?:{digits}\.\d*|\.\d+){exponent}?"
    COMMA = r"{sign}(?:{digits},\d+|,\d+){exponent}?"
    POWER = r"{sign}\d+{exponent}"
    GROUPED_BY_COMMAS = r"{sign}{lead}(?:,\d\d\d)+(?:\.\d+)?"
    GROUPED_BY_POINTS = r"{sign}{lead}(?:\.\d\d\d)+(?:,\d+)?"
    DECORATED = r"{sign}(?:[<>\u2264\u2265~]=?|[$€£])\s?{loose}|\({loose}\)|{loose}(?:-|\s?[%$€£]|\s[^\s\d]\S{{0,9}})"
    TEXT = r".*"


NUMBERS = frozenset(CellKind) - {CellKind.MISSING, CellKind.INFINITE, CellKind.DECORATED, CellKind.TEXT}

# Spaces and apostrophes group thousands, and never mean anything else in a number.
GROUPING = " \u00a0\u2009\u202f'\u2019"

# Other ways to write the characters of a number: full-width forms, and the typographic minus sign.
TO_ASCII = {ord(char) + 0xFEE0: char for char in "0123456789+-.,"} | {0x2212: "-"}

_PARTS = {
    "sign": "[-+]?",
    "lead": r"[1-9]\d?\d?",
    "digits": rf"(?:\d++|[1-9]\d?\d?(?:[{GROUPING}]\d\d\d)++)",
    "exponent": r"(?:e[-+]?\d+)",
    "loose": r"[-+]?\d[\d.,]*+",
}
_PATTERN = re.compile(
    "|".join(f"(?P<{kind.name}>{kind.value.format(**_PARTS)})" for kind in CellKind),
    re.IGNORECASE | re.ASCII | re.DOTALL,
)
_KINDS: dict[str | None, CellKind] = {kind.name: kind for kind in CellKind}


def kind_of(cell: str) -> CellKind:
    match = _PATTERN.fullmatch(cell.strip() if cell.isascii() else cell.strip().translate(TO_ASCII))
    return _KINDS[match.lastgroup] if match else CellKind.TEXT


def is_number(cell: str) -> bool:
    return kind_of(cell) in NUMBERS


def respell(cells: Sequence[str], change: Callable[[str], str]) -> list[str]:
    """Apply a change of characters to many cells, in one call unless a cell holds the character that joins them."""
    changed = change("\0".join(cells)).split("\0")
    return changed if len(changed) == len(cells) else list(map(change, cells))
