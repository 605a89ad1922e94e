"""NumPy's .npz archives. Nothing is ever unpickled."""

import contextlib
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from syftnode.datasets.arrays import Array, block_rows
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.readers.export import Export
from syftnode.datasets.readers.limits import check_unpacked
from syftnode.datasets.readers.named_arrays import export_of_arrays
from syftnode.datasets.scratch import Scratch
from syftnode.protocol.errors import DatasetError, SyftError

# What zipfile and numpy raise for a damaged or encrypted archive. Their messages may quote its contents.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, SyntaxError, TokenError)


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except SyftError:
        raise
    except (*_DAMAGE, ValueError):
        raise DatasetError("the file is damaged or is not a .npz archive; save it again with numpy.savez") from None


def _array(path: Path, member: zipfile.ZipInfo) -> Array:
    name = member.filename.removesuffix(".npy")
    with _archive(path) as archive, archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_by_column, dtype = read_header(file)
        start = file.tell()
        if dtype.hasobject:
            raise DatasetError(
                f"{name!r} holds pickled Python objects, which are never loaded; convert it with .astype(float), "
                "or .astype(str) for labels"
            )
        # The header's claim has to fit the size that is checked against the limit.
        if not dtype.itemsize or math.prod(shape) * dtype.itemsize != member.file_size - start:
            raise DatasetError(f"{name!r} is damaged, as its size does not match its shape; save the file again")
        if is_by_column or dtype.kind in "US":
            check_unpacked(member.file_size, whole=True)
            file.seek(0)
            values = npy.read_array(file, allow_pickle=False)
            return Array.of(values) if shape else Array(shape, dtype, lambda: iter(()))

    def blocks() -> Iterator[np.ndarray]:
        step, row_bytes = block_rows(shape, dtype), math.prod(shape[1:]) * dtype.itemsize
        with _archive(path) as archive, archive.open(member) as file:
            file.read(start)
            for at in range(0, shape[0], step):
                rows = min(step, shape[0] - at)
                block = np.frombuffer(file.read(rows * row_bytes), dtype).reshape(rows, *shape[1:])
                yield block.astype(dtype.newbyteorder("="), copy=False)

    return Array(shape, dtype.newbyteorder("="), blocks)


def read_npz(path: Path, options: ReadOptions, scratch: Scratch) -> Export:
    with _archive(path) as archive:
        members = archive.infolist()
    return export_of_arrays(
        {each.filename.removesuffix(".npy"): partial(_array, path, each) for each in members}, options
    )
