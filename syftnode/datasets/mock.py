"""A mock that an owner gives: public data with a private dataset's columns, on which scientists rehearse."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from syftnode.datasets.arrays import Array, as_matrix
from syftnode.datasets.contents import NO_LEVEL, Column, Contents
from syftnode.datasets.copies import MAX_COLUMNS, refuse_real_rows
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.schema import Field
from syftnode.datasets.storage import StoredFile
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold, fold_label


class Mock(NamedTuple):
    """What is stored of one. Users' workers get all of it, so it has no level that is not published."""

    parts: dict[str, Array]
    columns: list[Column]


def options_for_mock(options: ReadOptions, real: Contents) -> ReadOptions:
    """Its columns are of the real ones' types, whatever their made-up values look like."""
    columns = [each for each in real.kept.values() if not each.is_array and each.name != options.image]
    formats = {fold(given.partition("=")[0]): given for given in options.date}
    typed = dataclasses.replace(
        options,
        number=tuple(
            each.name
            for each in columns
            if each.name in (*real.data_columns, *real.target_names) and each.type == "number"
        ),
        category=tuple(each.name for each in columns if each.type == "category"),
        date=tuple(formats[fold(each.name)] for each in columns if fold(each.name) in formats),
        drop=(
            *real.left_out,
            *(name for name, each in real.columns.items() if each.withheld or each.type in ("id", "text")),
        ),
        text=(),
    )
    return dataclasses.replace(
        typed, id=None, no_id=True, skip_rows=(), query=None, optional=tuple(typed.typed_columns())
    )


def _renumbered(own: Column, levels: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
    """Its values as places in `levels`, and the levels of its rows that are not among those."""
    places = {fold_label(level): place for place, level in enumerate(levels)}
    numbers = np.array([*(places.get(fold_label(level), NO_LEVEL) for level in own.levels), NO_LEVEL], np.int32)
    used = (own.levels[place] for place in np.unique(own.values) if place != NO_LEVEL)
    return numbers[own.values], [level for level in used if fold_label(level) not in places]


def _target(own: Column | None, real: Column) -> Column:
    if own is None or (own.type == "category") != (real.type == "category") or own.is_array != real.is_array:
        raise DatasetError("the mock must have the same kind of target as the dataset: labels, numbers or none")
    if real.type != "category":
        return dataclasses.replace(own, name=real.name)
    values, unknown = _renumbered(own, real.levels)
    if unknown:
        raise DatasetError(f"the mock has classes that the dataset does not: {unknown[:10]}")
    return dataclasses.replace(real, values=values, missing=own.missing)


def _other(own: Column | None, real: Column, field: Field) -> Column | None:
    """None if the mock lacks it, or has other kinds of values in it. Users then get made-up ones."""
    if own is None or own.type != real.type or own.is_array != real.is_array or real.type in ("text", "id"):
        return None
    if real.is_array and (own.values.shape[1:], own.values.dtype) != (real.values.shape[1:], real.values.dtype):
        return None
    if real.type != "category":
        return dataclasses.replace(own, name=real.name)
    values, unknown = _renumbered(own, real.levels[: len(field.levels)])
    is_fit = not unknown and (field.gaps or not own.missing)
    return dataclasses.replace(real, values=values, missing=own.missing) if is_fit else None


def _matched(mock: Contents, real: Contents, fields: dict[str, Field]) -> Contents:
    own = {fold(name): column for name, column in mock.kept.items()}
    if real.data_name and mock.data_name:
        own[fold(real.data_name)] = mock.columns[mock.data_name]
    if len(mock.target_names) != len(real.target_names):
        raise DatasetError("the mock must have the same kind of target as the dataset: labels, numbers or none")
    own |= {fold(theirs): mock.columns[name] for name, theirs in zip(mock.target_names, real.target_names, strict=True)}
    columns = {}
    for name, column in real.kept.items():
        found = own.get(fold(name))
        if matched := _target(found, column) if name in real.target_names else _other(found, column, fields[name]):
            columns[name] = matched
    known = set(map(fold, [*real.columns, *real.left_out]))
    different = [name for name in real.data_columns if name not in columns]
    if different := sorted([*different, *(name for name in mock.data_columns if fold(name) not in known)]):
        raise DatasetError(f"the mock must have the dataset's columns, and {different[:10]} are not in both")
    if real.data_name and real.data_name not in columns:
        raise DatasetError(
            f"the mock's rows must be {real.data.dtype} of shape {real.data.shape[1:]}, as the dataset's"
        )
    return Contents(mock.rows, columns, real.data_name, real.target_names)


def _refuse_copies(mock: Contents, parts: dict[str, Array], real: Contents, stored: StoredFile) -> None:
    for part, array in parts.items():
        is_labels = part == "targets" and math.prod(array.shape[1:]) <= MAX_COLUMNS  # Those alone match by chance.
        if array.nbytes and not is_labels:
            refuse_real_rows(as_matrix(array.whole()), as_matrix(stored.mapped(part)))
    made_up, private = as_matrix(parts["data"].whole()), as_matrix(stored.mapped("data"))
    if private.shape[1] > MAX_COLUMNS:
        return
    # Rows whose data is common may be identified by their targets, or by their levels and dates.
    if mock.targets is not None and real.targets is not None:
        targets = (as_matrix(each.whole()) for each in (mock.targets, real.targets))
        made_up, private = (np.hstack(pair) for pair in zip((made_up, private), targets, strict=True))
        refuse_real_rows(made_up, private)
    used = {*real.data_columns, *real.target_names}
    if others := tuple(name for name, each in mock.columns.items() if name not in used and not each.is_array):
        rest = (each.matrix(others[:MAX_COLUMNS], np.float32).whole() for each in (mock, real))
        made_up, private = (np.hstack(pair) for pair in zip((made_up, private), rest, strict=True))
        refuse_real_rows(made_up, private, near=False)


def aligned(given: Contents, real: Contents, stored: StoredFile, fields: dict[str, Field]) -> Mock:
    """The mock with the real dataset's column order, numbering of levels and dtypes, so one program runs on both."""
    mock = _matched(given, real, fields)
    parts = mock.parts | {"data": mock.data if real.data_name else mock.matrix(real.data_columns, np.float32)}
    if mock.targets is not None and real.targets is not None:
        shape, dtype = real.targets.shape[1:], real.targets.dtype
        if mock.targets.shape[1:] != shape or not np.can_cast(mock.targets.dtype, dtype, "same_kind"):
            raise DatasetError(f"the mock's targets must be {dtype}, and shaped as the dataset's")
        parts["targets"] = Array.of(mock.targets.whole().astype(dtype))
    _refuse_copies(mock, parts, real, stored)

    def published(column: Column) -> Column:
        listed = tuple(map(str, fields[column.name].levels))
        unlisted = (f"(rare {at})" for at in range(len(listed), len(column.levels)))
        return dataclasses.replace(column, levels=(*listed, *(unlisted if column.name in real.target_names else ())))

    columns = [each for each in mock.columns.values() if not mock.part_of(each)]
    return Mock(parts, [published(each) if each.type == "category" else each for each in columns])
