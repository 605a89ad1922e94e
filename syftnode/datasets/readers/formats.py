"""Choose a file's reader, and name the file in whatever goes wrong."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from syftnode.datasets.readers.cells import table_from_sheet
from syftnode.datasets.readers.delimited import open_delimited
from syftnode.datasets.readers.limits import MAX_BYTES
from syftnode.datasets.readers.npz import read_npz
from syftnode.datasets.readers.parquet import read_parquet
from syftnode.datasets.readers.table import Table
from syftnode.datasets.readers.tensor_file import read_safetensors
from syftnode.datasets.readers.workbook import open_workbook
from syftnode.protocol.errors import DatasetError, LimitError
from syftnode.protocol.limits import GIB

READERS: dict[str, Callable[[Path, str | None], Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), lambda path, target: table_from_sheet(open_delimited(path), target)),
    ".xlsx": lambda path, target: table_from_sheet(open_workbook(path), target),
    ".parquet": read_parquet,
    ".npz": lambda path, _: read_npz(path),
    ".safetensors": lambda path, _: read_safetensors(path),
}


def read_table(path: str | os.PathLike[str], target: str | None = None) -> Table:
    """Read the dataset at `path`, with the column named `target` as its targets.

    Raises DatasetError if the file cannot be read without guessing, and LimitError if it is too large.
    """
    file = Path(path)
    try:
        return _read(file, target)
    except OSError as error:
        raise DatasetError(f"{file}: cannot be read ({error.strerror}); check the path and its permissions") from None
    except (DatasetError, LimitError) as error:
        raise type(error)(f"{file}: {error}") from None


def _read(file: Path, target: str | None) -> Table:
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise DatasetError("this is a folder, pipe or device; give the path of a file")
    reader = READERS.get(file.suffix.lower())
    if reader is None:
        raise DatasetError(f"this kind of file is not supported; save it as one of {', '.join(READERS)}")
    if status.st_size > MAX_BYTES:
        raise LimitError(f"the file has {status.st_size:,} bytes, and the limit is {MAX_BYTES // GIB} GiB; split it")
    file.open("rb").close()  # Some libraries report a file that may not be read as a damaged one.
    with _unchanged(file, status):
        return reader(file, target)


@contextmanager
def _unchanged(file: Path, before: os.stat_result) -> Iterator[None]:
    """An export that is still being written would give half a table, or an error about the wrong thing."""
    try:
        yield
    finally:
        after = file.stat()
        if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise DatasetError("the file changed while it was being read; try again once it is complete")
