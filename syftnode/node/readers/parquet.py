"""Parquet files as a Sheet, through pyarrow. Rows are numbered from 1, and a null is a missing value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from syftnode.node.readers.blocks import BLOCK_CELLS, MIN_BLOCK_ROWS
from syftnode.node.readers.limits import MAX_COLUMNS, check_unpacked
from syftnode.node.readers.sheet import Row, Sheet, spell
from syftnode.protocol.errors import DatasetError, LimitError, SyftError

# The columns in which pandas and Dask keep an index that has no name.
INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")


def open_parquet(path: Path) -> Sheet:
    if find_spec("pyarrow") is None:
        raise DatasetError(
            "reading Parquet needs pyarrow; install syftnode with its [parquet] extra, or save it as CSV"
        )
    with _opened(path) as file:
        names, about = file.schema_arrow.names, file.metadata
        if len(names) > MAX_COLUMNS:
            raise LimitError(f"the file has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}; use a .npz file")
        groups = [about.row_group(number) for number in range(about.num_row_groups)]
        rows = sum(group.num_rows for group in groups)
        # A run of equal values takes no room in the file even before it is compressed, so the cells count too.
        check_unpacked(max(sum(group.total_byte_size for group in groups), 4 * rows * len(names)))
    kept = [position for position, name in enumerate(names) if not INDEX.fullmatch(name)]
    if not rows or not kept:
        raise DatasetError("the file is empty; it needs at least one row and one column")
    return Sheet(partial(_rows, path, kept), decimal_mark=None, names=tuple(names[position] for position in kept))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as source, ParquetFile(source, page_checksum_verification=True) as file:
            yield file
    except SyftError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError):  # Their messages may quote the file.
        raise DatasetError("the file is damaged, encrypted or not Parquet; export it again") from None


def _rows(path: Path, kept: list[int]) -> Iterator[Row]:
    number = 0
    with _opened(path) as file:
        for batch in file.iter_batches(max(MIN_BLOCK_ROWS, BLOCK_CELLS // len(kept)), use_threads=False):
            for cells in zip(*(_cells(batch.column(position)) for position in kept), strict=True):
                number += 1
                yield number, list(cells)
        if number != file.metadata.num_rows:
            raise ValueError("rows are missing")


def _cells(column: Any) -> list[str]:
    import pyarrow
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if types.is_nested(kind) or types.is_duration(kind) or "binary" in str(kind) or "extension" in str(kind):
        return [""] * len(column)  # Neither a number nor a label: it is left out, and cannot be the target.
    if types.is_floating(kind):
        column = column.cast(pyarrow.float64())  # so that the digits give back the very same float32
    cells = column.cast(pyarrow.large_string()).fill_null("").to_pylist()
    return list(map(spell, cells)) if types.is_floating(kind) or types.is_decimal(kind) else cells
