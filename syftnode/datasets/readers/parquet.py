"""Parquet files as tables, through pyarrow. Rows are numbered from 1, and a null is a missing value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from syftnode.datasets.readers.blocks import Block, Cells, block_rows
from syftnode.datasets.readers.cells import table_from_blocks
from syftnode.datasets.readers.header import header_of
from syftnode.datasets.readers.limits import MAX_COLUMNS, check_unpacked
from syftnode.datasets.readers.sheet import spell
from syftnode.datasets.readers.table import Table
from syftnode.protocol.errors import DatasetError, LimitError, SyftError

# The columns in which pandas and Dask keep an index that has no name.
INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")


def read_parquet(path: Path, target: str | None) -> Table:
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
    header = header_of(0, [names[position] for position in kept])
    return table_from_blocks(header, partial(_blocks, path, kept), None, target)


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


def _blocks(path: Path, kept: list[int]) -> Iterator[Block]:
    done = 0
    with _opened(path) as file:
        for batch in file.iter_batches(block_rows(len(kept)), use_threads=False):
            if len(batch):
                yield Block(range(done + 1, done + 1 + len(batch)), [_cells(batch.column(at)) for at in kept])
            done += len(batch)
        if done != file.metadata.num_rows or not done:
            raise ValueError("rows are missing")


def _cells(column: Any) -> Cells:
    import pyarrow
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if types.is_nested(kind) or types.is_duration(kind) or "binary" in str(kind) or "extension" in str(kind):
        return [""] * len(column)  # Neither a number nor a label: it is left out, and cannot be the target.
    if types.is_floating(kind) or types.is_integer(kind):
        numbers = column.to_numpy(zero_copy_only=False)  # with NaN for null
        if np.isfinite(numbers).all() and (numbers.dtype != np.uint64 or numbers.max() < 2**63):
            return numbers
    cells = column.cast(pyarrow.large_string()).fill_null("").to_pylist()
    return list(map(spell, cells)) if types.is_decimal(kind) else cells
