"""Writes a dataset's file and its mock's into the state folder, and reads them back as columns."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from syftnode.datasets import storage
from syftnode.datasets.arrays import Array
from syftnode.datasets.contents import Column, Contents, array_column
from syftnode.datasets.digests import Digests, digests_of
from syftnode.datasets.fingerprints import Fingerprint
from syftnode.datasets.mock import aligned
from syftnode.datasets.publishing import Published, publish, rare_levels_last
from syftnode.datasets.schema import fields_of
from syftnode.datasets.scratch import Scratch
from syftnode.datasets.storage import StoredFile
from syftnode.node.signing import Signer
from syftnode.node.state.folder import StateFolder
from syftnode.protocol.errors import DatasetError
from syftnode.serde import blob_file


class Written(NamedTuple):
    file: str
    contents: Contents
    """With its arrays read from the file, so that no image is decoded twice."""
    digests: Digests
    published: Published
    fingerprint: Fingerprint | None


def opened(state: StateFolder, file: str) -> StoredFile:
    return StoredFile(os.open(state.files / file, os.O_RDONLY))


def _save(
    state: StateFolder,
    stack: contextlib.ExitStack,
    parts: Mapping[str, Array],
    columns: Sequence[Column],
    room: Scratch,
) -> str:
    for array in parts.values():
        if array.dtype.name not in blob_file.DTYPES:
            raise DatasetError(f"{array.dtype.name} cannot be hosted; use one of {', '.join(blob_file.DTYPES)}")
    path = stack.enter_context(state.adding_file(".safetensors"))
    with state.writing(path) as draft, draft.open("wb") as file:
        storage.write(file, parts, columns, room)
    return path.name


def write(
    state: StateFolder, stack: contextlib.ExitStack, contents: Contents, min_cell: int, fingerprint: bool
) -> Written:
    """The file is removed when the stack closes, unless the database names it by then."""
    ordered = rare_levels_last(contents, min_cell)
    parts = dict(ordered.parts)
    if contents.people:
        parts["people"] = storage.keyed_people(contents.people, Signer(state).derive("people"))
    columns = [each for each in ordered.kept.values() if each.values is not None and not ordered.part_of(each)]
    name = _save(state, stack, parts, columns, contents.scratch)

    file, arrays = opened(state, name), (each for each in contents.kept.values() if each.is_array)
    stored = [dataclasses.replace(each, values=file.array(str(contents.part_of(each)))) for each in arrays]
    ordered = ordered.with_columns(*stored)
    contents = contents.with_columns(*stored)
    rows = Fingerprint.of(contents, file.mapped("people") if contents.people else None) if fingerprint else None
    return Written(name, ordered, digests_of(contents, min_cell), publish(ordered, min_cell), rows)


def write_mock(state: StateFolder, stack: contextlib.ExitStack, mock: Contents, real: Written) -> str:
    parts, columns = aligned(mock, real.contents, opened(state, real.file), fields_of(real.published.about))
    return _save(state, stack, parts, columns, mock.scratch)


def read(state: StateFolder, name: str, about: Mapping[str, Any]) -> Contents:
    """What a file of any format holds. `about` needs only the "columns" and "classes" of its dataset."""
    file = opened(state, name)
    data = file.mapped("data")
    columns = {
        name: file.column(name) or Column(name, "number", data[:, at]) for at, name in enumerate(about["columns"])
    }
    data_name, targets = None, tuple(about.get("targets", [unnamed_targets(about)] * ("targets" in file)))
    fields = fields_of(about) if "schema" in about else {}
    for field in fields.values():
        if field.part and field.part in file and field.name not in targets:
            columns[field.name] = array_column(field.name, file.array(field.part))
            data_name = field.name if field.part == "data" else data_name
        elif not field.part and (column := file.column(field.name)):
            columns[field.name] = column
    if not fields and not columns:
        data_name, columns["data"] = "data", array_column("data", file.array("data"))
    for target in set(targets) - columns.keys():
        values = file.mapped("targets")
        if about["classes"]:
            places = np.nan_to_num(values, nan=-1).astype(np.int32)
            columns[target] = Column(target, "category", places, int((places < 0).sum()), tuple(about["classes"]))
        else:
            columns[target] = array_column(target, file.array("targets"))
    return Contents(len(data), columns, data_name, targets)


def unnamed_targets(about: Mapping[str, Any]) -> str:
    """What the targets of a dataset are called, if it was stored before their column's name was."""
    return "(targets)" if "targets" in map(str.casefold, about["columns"]) else "targets"
