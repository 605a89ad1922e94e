"""A dataset's schema, as its users see it. `publishing.py` works it out, and it is kept in the dataset's `about`.

`about` is a dict, all of which its users may see:

    schema    a Field for each column            tensors   each stored array's dtype and shape, by its part
    columns   the names of a table's `data`      classes   the names of the targets' levels
    targets   the names of the targets           labels    see `labels.Labels`
    people    how many there are, or None        extremes  of integer data, the lowest and highest common values
    gaps      for "data" and "targets", the places in a row where some have no finite number
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from syftnode.datasets.contents import ColumnType
from syftnode.protocol.checks import check_whole
from syftnode.protocol.errors import GetNotPermittedError, ObjectNotFoundError, TrainingError
from syftnode.protocol.names import fold, listed

About = Mapping[str, Any]

COLUMN = "column:"
"""With a name after it, the part that has one of the columns that are stored in Arrow."""

_FOR_JOBS = ("columns", "classes", "labels", "extremes")


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: ColumnType = "number"
    gaps: bool = False
    levels: tuple[str | int, ...] = ()
    """Those that enough people have. A category's come first in its numbering. Of numbers, only targets have any."""
    rare: bool = False
    """Whether it has other levels too."""
    part: str | None = None
    """The array that holds it, if it is not stored in Arrow."""


def fields_of(about: About) -> dict[str, Field]:
    return {field.name: field for field in msgspec.convert(about["schema"], list[Field])}


def find_field(about: About, name: str) -> Field:
    """Case and stray spaces make no difference."""
    exact = (each for each in about["schema"] if each["name"] == name)
    if found := next(exact, None) or next((each for each in about["schema"] if fold(each["name"]) == fold(name)), None):
        return msgspec.convert(found, Field)
    names = listed(repr(each["name"]) for each in about["schema"])
    raise ObjectNotFoundError(f"the dataset has no column {name[:80]!r}; it has {names}")


def part_of(field: Field) -> str:
    """The part whose tensor has its values."""
    if field.type in ("id", "text"):
        what = "names people, so it is never given out" if field.type == "id" else "is text, which no tensor holds"
        raise GetNotPermittedError(f"the column {field.name!r} {what}")
    return field.part or COLUMN + field.name


def column_dtype(field: Field) -> str:
    return "int64" if field.type == "category" and not field.gaps else "float64"


def part_facts(about: About, part: str) -> dict[str, Any] | None:
    """A part's dtype and shape, if the dataset has it."""
    if not part.startswith(COLUMN):
        return about["tensors"].get(part)
    field = find_field(about, part.removeprefix(COLUMN))
    facts = {"dtype": column_dtype(field), "shape": about["tensors"]["data"]["shape"][:1]}
    return facts if part_of(field) == part else None


def queried_part(about: About, column: int | str | None) -> tuple[str, int | None, Field | None]:
    """The part that has a query's column; and its place in a row if the part has several, or else its Field.

    `column` is a name, a place in `data`, or None for the targets.
    """
    shape, place = about["tensors"]["data"]["shape"], None
    if isinstance(column, int) and len(shape) == 2:
        check_whole("the column's number", column, 0, shape[1] - 1)
        column, place = (about["columns"][column], None) if about["columns"] else (column, column)
    elif column is None and len(about["targets"]) == 1:
        column = about["targets"][0]
    field = find_field(about, column) if isinstance(column, str) else None
    part = part_of(field) if field else "targets" if column is None else "data"
    facts = part_facts(about, part)
    if not facts or "complex" in facts["dtype"] or len(facts["shape"]) != (1 if place is None else 2):
        raise TrainingError("a query needs a column with one real number for each row")
    return part, place, field


def is_table(about: About) -> bool:
    """Whether its `data` is made of named columns."""
    return not any(each.get("part") == "data" for each in about["schema"])


def for_users(about: About) -> dict[str, Any]:
    """The answer to `GetSchema`."""
    shown = ("name", "type", "gaps", "levels", "rare")
    columns = [{fact: getattr(field, fact) for fact in shown} for field in fields_of(about).values()]
    return {
        "columns": columns,
        "table": is_table(about),
        **{fact: about[fact] for fact in ("targets", "people", "gaps")},
    }


def as_stored(about: About) -> dict[str, Any]:
    """With `for_users`, all that a client needs to work out what a job would make of the dataset."""
    tensors = {part: {"dtype": each["dtype"], "shape": list(each["shape"])} for part, each in about["tensors"].items()}
    parts = {field.name: field.part for field in fields_of(about).values() if field.part}
    return {"tensors": tensors, "parts": parts, **{fact: about[fact] for fact in _FOR_JOBS}}


def from_users(answer: Mapping[str, Any]) -> About:
    """The inverse of those two."""
    stored = answer["stored"]
    schema = [{**each, "part": stored["parts"].get(each["name"])} for each in answer["columns"]]
    return {**answer, **stored, "schema": schema}
