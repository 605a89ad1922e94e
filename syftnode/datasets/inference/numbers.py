"""Numbers from text. Arrow parses them; what is left here is to refuse a spelling that could mean two things."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from syftnode.datasets.arrow import from_numpy, to_numpy
from syftnode.datasets.inference.cells import (
    GAPS,
    GROUPING,
    NUMBERS,
    PATTERNS,
    Distinct,
    Kind,
    Problem,
    blanked,
    in_ascii,
    matches,
    trimmed,
    without,
)

# A column of notes or codes may hold a few numbers. With more than this share, it is taken to be numeric.
NUMERIC_SHARE = 0.1
HEAD_ROWS = 64
_MOST_BANDS = 12  # such as "<30" and ">30", or "10 mg" and "20 mg"

_FOR_THE_COLUMN = "or give the column to --category or --drop"
_FAULTS = {
    Kind.DECORATED: (
        "the number comes with a unit, a bracket or a sign such as < or %; say what such cells mean with "
        f"--unit COLUMN=UNIT, --replace OLD=NEW or --missing TEXT, {_FOR_THE_COLUMN}"
    ),
    Kind.TEXT: (
        "the value is not a number, in a column of numbers; say what it means with --missing TEXT or "
        f"--replace OLD=NEW, leave out a second header or a note with --skip-rows, {_FOR_THE_COLUMN}"
    ),
}

# By decimal mark: the kinds that show it to be the column's, that group thousands with it, and that could do either.
_SHOWS = {".": [Kind.POINT, Kind.GROUPED_BY_COMMAS], ",": [Kind.COMMA, Kind.GROUPED_BY_POINTS]}
_GROUPS = {".": Kind.GROUPED_BY_POINTS, ",": Kind.GROUPED_BY_COMMAS}
_UNCLEAR = {".": Kind.POINT_OR_THOUSANDS, ",": Kind.COMMA_OR_THOUSANDS}
_IS_UNCLEAR = {mark: re.compile(PATTERNS[kind]).fullmatch for mark, kind in _UNCLEAR.items()}
_OTHER = {".": ",", ",": "."}


class Numbers(NamedTuple):
    values: np.ndarray
    shown: str | None = None
    """The decimal mark that its cells show, if any does."""
    unclear: tuple[str, Problem] | None = None
    """A mark that was read as decimal and could group thousands. It is a problem unless other columns settle it."""
    problems: tuple[Problem, ...] = ()


def _unclear(name: str, mark: str, rows: np.ndarray) -> list[Problem]:
    return Problem.where(
        name,
        rows,
        f"the {mark!r} before the last three digits could be a decimal mark or a thousands separator; "
        "name the file's decimal mark with --decimal . or --decimal ,",
    )


def cast_all(cells: Any, to: Any, prepare: Any = lambda cells: cells) -> Any:
    """The cells as that Arrow type, or None unless every one is a gap or is spelled as Arrow expects."""
    for clean in (lambda part: part, lambda part: without(part, GAPS), trimmed):
        try:
            pc.cast(prepare(clean(cells[:HEAD_ROWS])), to)  # Arrow is slow to fail on a long column.
            return pc.cast(prepare(clean(cells)), to)
        except pa.ArrowInvalid:
            pass
    return None


def _with_points(cells: Any) -> Any:
    return pc.replace_substring(pc.replace_substring(cells, ".", "x"), ",", ".")


def plain_numbers(name: str, cells: Any, head: list[str], decimal: str | None) -> Numbers | None:
    """The quick way, for a column with one decimal mark and nothing else but digits. `head` is its first cells."""
    mark = decimal or ("," if any("," in cell for cell in head) else ".")
    parsed = cast_all(cells, pa.float64(), _with_points) if mark == "," else cast_all(cells, pa.float64())
    if parsed is None:
        return None
    values = to_numpy(parsed, np.float64, np.nan)
    if decimal or any(mark in cell[:-1] and not _IS_UNCLEAR[mark](cell) for cell in head):
        return Numbers(values, mark)
    if not any(mark.encode() in bytes(chunk.buffers()[2] or b"") for chunk in cells.chunks):
        return Numbers(values)
    cells = trimmed(cells)
    unclear = matches(cells, PATTERNS[_UNCLEAR[mark]])
    if (to_numpy(pc.match_substring(cells, mark), bool) & ~unclear).any():
        return Numbers(values, mark)
    return Numbers(values, None, next(((mark, each) for each in _unclear(name, mark, unclear)), None))


def is_numeric(distinct: Distinct, kinds: np.ndarray, is_target: bool) -> bool:
    """Bands such as `<30` and `>30` are levels. Among plain numbers, or if they are many, they are faults."""
    counts = np.bincount(kinds, distinct.counts, len(Kind))
    numbers, bands = counts[NUMBERS].sum(), (kinds == Kind.DECORATED).sum()
    are_bands = is_target or bands <= min(_MOST_BANDS, counts[Kind.DECORATED] / 3)
    if numbers or not are_bands:
        numbers += counts[Kind.DECORATED]
    return bool(numbers > NUMERIC_SHARE * (numbers + counts[Kind.TEXT]) or not counts[Kind.MISSING + 1 :].any())


def spelled_numbers(name: str, distinct: Distinct, kinds: np.ndarray, decimal: str | None) -> Numbers:
    """A wrong guess at a mark is out by a factor of 1,000. So the one in 1,234 groups thousands only if the owner says
    so, or this very column has a number like 1,234.5 or 1,234,567.
    """

    def rows(*wanted: Kind) -> np.ndarray:
        return distinct.spread(np.isin(kinds, wanted), False)

    present = set(np.unique(kinds).tolist())
    problems = [each for kind in present & _FAULTS.keys() for each in Problem.where(name, rows(kind), _FAULTS[kind])]
    if Kind.BOOLEAN in present and len(present.intersection(NUMBERS)) > 1:
        cause = "the column mixes truth values with numbers; give --replace TRUE=1 and --replace FALSE=0"
        problems += Problem.where(name, rows(Kind.BOOLEAN), cause)

    shown = [mark for mark, showing in _SHOWS.items() if present.intersection(showing)]
    doubtful = [mark for mark, kind in _UNCLEAR.items() if kind in present and _GROUPS[mark] not in present]
    mark = decimal or min([*shown, *doubtful, "."][:2], key=lambda each: rows(*_SHOWS[each]).sum() == 0)
    if _OTHER[mark] in shown:
        names = {".": "point", ",": "comma"}
        cause = f"the number has a decimal {names[_OTHER[mark]]}, and the column's mark is a {names[mark]}; correct "
        problems += Problem.where(name, rows(*_SHOWS[_OTHER[mark]]), cause + "it with --replace OLD=NEW or --decimal")
    elif _OTHER[mark] in doubtful and not decimal:
        problems += _unclear(name, _OTHER[mark], rows(_UNCLEAR[_OTHER[mark]]))
    if problems:
        return Numbers(np.full(len(distinct.places), np.nan), problems=tuple(problems))

    cells = blanked(in_ascii(distinct.cells), from_numpy(np.isin(kinds, (Kind.MISSING, Kind.BOOLEAN))))
    cells = pc.replace_substring(pc.replace_substring_regex(cells, f"[{GROUPING}{_OTHER[mark]}]", ""), mark, ".")
    values = to_numpy(pc.cast(cells, pa.float64()), np.float64, np.nan)
    if Kind.BOOLEAN in present:
        values = np.where(kinds == Kind.BOOLEAN, matches(distinct.cells, "true"), values)
    if shown or decimal or not doubtful:
        return Numbers(distinct.spread(values, np.nan), mark if shown else None)
    return Numbers(distinct.spread(values, np.nan), None, (mark, *_unclear(name, mark, rows(_UNCLEAR[mark]))))  # type: ignore[arg-type]
