"""Reads an owner's source as typed columns, and names the source in whatever goes wrong."""

import contextlib
import dataclasses
import importlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from syftnode.datasets.arrays import Array
from syftnode.datasets.arrow import from_numpy
from syftnode.datasets.contents import Contents
from syftnode.datasets.inference.columns import type_column
from syftnode.datasets.inference.hints import hints_for
from syftnode.datasets.inference.table import type_table
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.readers import database, delimited, statistical, workbook
from syftnode.datasets.readers.export import Export, kept_table
from syftnode.datasets.readers.layout import export_of_sheet
from syftnode.datasets.readers.limits import check_unpacked
from syftnode.datasets.scratch import Scratch
from syftnode.protocol.errors import DatasetError, LimitError


def _in(module: str, function: str) -> Any:
    """A reader whose module is slow to import."""
    return lambda *given: getattr(importlib.import_module(f"syftnode.datasets.readers.{module}"), function)(*given)


def _read_workbook(path: Path, options: ReadOptions, scratch: Scratch) -> Export:
    return export_of_sheet(workbook.sheet_rows(path, options.sheet), options, scratch)


ARRAYS = {".npz": _in("npz", "read_npz"), ".safetensors": _in("tensor_file", "read_safetensors")}
READERS = {
    **dict.fromkeys(delimited.SUFFIXES, delimited.read_delimited),
    **dict.fromkeys(workbook.SUFFIXES, _read_workbook),
    ".parquet": _in("parquet", "read_parquet"),
    **dict.fromkeys(statistical.SUFFIXES, statistical.read_statistical),
    **ARRAYS,
}


@contextlib.contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DatasetError(f"{source}: cannot be read ({error.strerror}); check the path and its permissions") from None
    except (DatasetError, LimitError) as error:
        problems = str(error).split("\n")
        several = f" has {len(problems)} problems:" + "".join(f"\n  {problem}" for problem in problems)
        raise type(error)(source + (several if len(problems) > 1 else f": {error}")) from None


@contextlib.contextmanager
def _unchanged(file: Path, before: os.stat_result | None) -> Iterator[None]:
    """An export that is still being written would give half a table, or an error about the wrong thing."""
    try:
        yield
    finally:
        if before and ((after := file.stat()).st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise DatasetError("the file changed while it was being read; try again once it is complete")


def _read_file(file: Path, status: os.stat_result, options: ReadOptions, scratch: Scratch) -> Export:
    if not stat.S_ISREG(status.st_mode):
        raise DatasetError("this is a pipe or a device; give the path of a file")
    if (reader := READERS.get(file.suffix.lower())) is None:
        raise DatasetError(f"this kind of file is not supported; save it as one of {', '.join(READERS)}")
    check_unpacked(status.st_size)
    file.open("rb").close()  # Some libraries report a file that may not be read as a damaged one.
    return reader(file, options, scratch)


def _with_ids(export: Export, options: ReadOptions, scratch: Scratch) -> Export:
    """Without the rows that have no identifier."""
    name = export.find(options.id or "", "--id")
    people = type_column(name, export.columns[name], hints_for(export, options)[0][name]).people
    if people is None or (wanted := people.places != len(people)).all():
        return export

    def filtered(values: Any) -> Any:
        def pieces(whole: Any) -> Iterator[tuple[Any, np.ndarray]]:
            start = 0
            for piece in whole:
                yield piece, wanted[start : (start := start + len(piece))]

        if isinstance(values, Array):
            shape = (int(wanted.sum()), *values.shape[1:])
            return Array(shape, values.dtype, lambda: (each[own] for each, own in pieces(values.blocks()) if own.any()))
        batches = (pa.record_batch([each.filter(from_numpy(own))], ["0"]) for each, own in pieces(values.chunks))
        return kept_table(batches, scratch).column(0)

    numbers = np.arange(1, len(export) + 1) if export.row_numbers is None else export.row_numbers
    return dataclasses.replace(
        export,
        columns={name: filtered(values) for name, values in export.columns.items()},
        row_numbers=numbers[wanted],
        notes=(*export.notes, f"Rows with no {name!r} are left out: {int((~wanted).sum()):,}."),
    )


def read_dataset(
    source: str | os.PathLike[str],
    options: ReadOptions = ReadOptions(),  # noqa: B008
    room: Path | None = None,
    *,
    shown: str | None = None,
    on_columns: Callable[[list[str]], None] = lambda _: None,
) -> Contents:
    """`source` is a file, a folder of images or a database's URL. A large table is kept in the folder `room` meanwhile.

    Messages call it `shown`, if not by its path. `on_columns` is told their names, even if they cannot be typed.

    Raises DatasetError if it cannot be read without guessing, and LimitError if it is too large. Arrays are read only
    when their blocks are asked for, and may raise then.
    """
    source, scratch = os.fspath(source), Scratch(room)
    path, status, is_database = Path(source), None, database.is_database(source)
    label = shown or database.shown(source)  # A mistyped URL is taken for a path, and may have a password all the same.
    with _naming(label):
        if options.query and not is_database:
            raise DatasetError("--query is for a database; give its URL, such as postgresql://user@host/name")
        if not is_database and not path.is_dir():
            status = path.stat()
        with _unchanged(path, status):
            if is_database:
                export = database.read_query(source, options, scratch)
            else:
                export = _read_file(path, status, options, scratch) if status else _read_folder(path, options)
        on_columns(list(export.columns))
        if options.skip_missing_id and options.id:
            export = _with_ids(export, options, scratch)
        if options.image and not export.data:
            export = _attach_images(export, Path() if is_database else path.parent, options)
        elif (options.masks or options.size) and not path.is_dir():
            raise DatasetError("--masks and --size are for a folder of images, or for a table with --image")
        contents = type_table(export, options, scratch)

    def guarded(array: Array) -> Array:
        def blocks() -> Iterator[np.ndarray]:
            with _naming(label), _unchanged(path, status):
                yield from array.blocks()

        return dataclasses.replace(array, blocks=blocks)

    arrays = (column for column in contents.columns.values() if column.is_array)
    return contents.with_columns(*(dataclasses.replace(each, values=guarded(each.values)) for each in arrays))


_read_folder, _attach_images = _in("images", "read_folder"), _in("images", "attach_images")
