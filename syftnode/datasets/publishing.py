"""Works out what users are told of a dataset. That is a release too: a level that few people have could name one."""

import dataclasses
import secrets
from typing import Any, NamedTuple

import msgspec
import numpy as np

from syftnode.datasets.arrays import Array, as_matrix
from syftnode.datasets.contents import NO_LEVEL, Column, Contents
from syftnode.datasets.labels import (
    MAX_LISTED,
    MAX_UNUSABLE_SHARE,
    Labels,
    common_labels,
    count_labels,
    list_labels,
    placeholder,
)
from syftnode.datasets.schema import Field
from syftnode.protocol.errors import DatasetError


class Published(NamedTuple):
    about: dict[str, Any]
    rare_labels: dict[str, str]
    """The true name behind each placeholder among the classes. It is as private as the rows."""


def _are_rare(contents: Contents, column: Column, min_cell: int) -> np.ndarray:
    """For each level, whether too few people have it for its name to be shown."""
    if min_cell == 1 or not column.levels:
        return np.zeros(len(column.levels), bool)
    by_person = count_labels(Array.of(column.values), contents.people_of_rows)[0]
    by_person.pop(NO_LEVEL, None)
    contents.scratch.release()
    return ~np.isin(np.arange(len(column.levels)), list(common_labels(by_person, min_cell)))


def _rare_share(column: Column, rare: np.ndarray) -> float:
    return float(rare[column.values[column.values != NO_LEVEL]].mean())


def rare_levels_last(contents: Contents, min_cell: int) -> Contents:
    """Left in alphabetical order, their neighbours would nearly give them away."""
    renumbered = []
    for column in contents.kept.values():
        if (rare := _are_rare(contents, column, min_cell)).any():
            if column.name in contents.target_names and rare.sum() > min_cell and _rare_share(column, rare) > 0.5:
                raise DatasetError(
                    f"the target {column.name!r} has {len(rare):,} different labels in {contents.rows:,} rows, so it "
                    "looks like an identifier or free text and not like classes; name another column with --target"
                )
            order = np.argsort(rare, kind="stable")
            values = np.append(np.argsort(order), NO_LEVEL).astype(np.int32)[column.values]
            values = contents.scratch.keep(values) if values.ndim == 1 else values
            levels = tuple(column.levels[at] for at in order)
            renumbered.append(dataclasses.replace(column, values=values, levels=levels, rare=int(rare.sum())))
    return contents.with_columns(*renumbered)


def gap_places(array: Array, min_cell: int) -> list[int]:
    """The places in a row where some have no finite number.

    In an image those could outline one person's, so there they are the places that many share, or else just the first.
    """
    if array.dtype.kind != "f":
        return []
    by_place: Any = 0
    for block in array.blocks():
        if (missing := ~np.isfinite(as_matrix(block))).any():
            by_place = by_place + missing.sum(0)
    if not np.any(by_place):
        return []
    return np.flatnonzero(by_place >= (min_cell if len(array.shape) > 2 else 1))[:MAX_LISTED].tolist() or [0]


def _extremes(contents: Contents, min_cell: int) -> list[list[int]]:
    """For data of integers, such as tokens, each column's lowest and highest common value; or one pair for all."""
    data = contents.data
    is_tokens = data.dtype.name in ("int32", "int64") and len(data.shape) <= 2
    listed = list_labels(data, min_cell, contents.people_of_rows) if is_tokens else None
    return [[column[0], column[-1]] if column else [0, 0] for column in listed.columns] if listed else []


def _field(contents: Contents, column: Column, places: dict[str, list[int]], labels: Labels | None) -> Field:
    """Nothing is told of a number's values, unless it is a target with labels."""
    part, levels = contents.part_of(column), column.levels[: len(column.levels) - column.rare]
    gaps, targets = bool(places.get(part or "") or column.missing), contents.target_names
    if (
        column.type == "number"
        and not part
        and labels
        and column.name in targets
        and len(labels.columns) == len(targets)
    ):
        return Field(column.name, column.type, gaps, labels.columns[targets.index(column.name)])
    return Field(column.name, column.type, gaps, levels, bool(column.rare), part)


def publish_labels(contents: Contents, min_cell: int) -> Published:
    """The classes, the labels and the extremes."""
    classes, rare_labels = list(contents.classes), {}
    if classes:
        column, tag = contents.columns[contents.target_names[0]], secrets.token_hex(5)
        rare = _are_rare(contents, column, min_cell)
        for number, at in enumerate(np.flatnonzero(rare), 1):
            rare_labels[placeholder(number, tag)], classes[at] = classes[at], placeholder(number, tag)
        labels: Labels | None = Labels((tuple(range(len(classes))),), _rare_share(column, rare) <= MAX_UNUSABLE_SHARE)
    else:
        are_columns = not any(contents.columns[name].is_array for name in contents.target_names)
        labels = list_labels(contents.targets, min_cell, contents.people_of_rows, gaps=are_columns)
    return Published({"classes": classes, "labels": labels, "extremes": _extremes(contents, min_cell)}, rare_labels)


def layouts(contents: Contents) -> dict[str, dict[str, Any]]:
    return {part: {"dtype": array.dtype.name, "shape": list(array.shape)} for part, array in contents.parts.items()}


def publish(contents: Contents, min_cell: int) -> Published:
    """For contents whose rare levels are last."""
    arrays = (each for each in contents.kept.values() if each.is_array)
    places = {str(contents.part_of(each)): gap_places(each.values, min_cell) for each in arrays}
    unusable = {name for name, column in contents.kept.items() if column.missing or column.infinite}
    gaps = {
        part: places.get(part) or [at for at, name in enumerate(names) if name in unusable]
        for part, names in (("data", contents.data_columns), ("targets", contents.target_names))
    }
    labels, rare_labels = publish_labels(contents, min_cell)
    about = {
        "columns": list(contents.data_columns),
        "targets": list(contents.target_names),
        "people": contents.people and len(contents.people.ids),
        "tensors": layouts(contents),
        "schema": msgspec.to_builtins(
            [_field(contents, each, places, labels["labels"]) for each in contents.kept.values()]
        ),
        "gaps": gaps,
    }
    return Published(about | labels, rare_labels)
