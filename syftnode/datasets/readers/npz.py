"""NumPy's .npz archives, with the arrays `data` and, optionally, `targets`. Nothing is ever unpickled."""

import lzma
import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from syftnode.datasets.readers.arrays import NAMES, check_rows, table_from_arrays
from syftnode.datasets.readers.limits import check_unpacked
from syftnode.datasets.readers.table import Table
from syftnode.protocol.errors import DatasetError

# What zipfile and numpy raise for a damaged or encrypted archive. Their messages may quote its contents.
DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, SyntaxError, TokenError, ValueError)


def read_npz(path: Path) -> Table:
    return table_from_arrays(*_load(path), saver="numpy.savez(file, data=..., targets=...)")


def _load(path: Path) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """The arrays that make the dataset, and the names of the others."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            wanted = {name: members.pop(name) for name in NAMES if name in members}
            check_unpacked(sum(member.file_size for member in wanted.values()))
            return {name: _array(name, archive, member) for name, member in wanted.items()}, tuple(members)
    except DatasetError:
        raise
    except DAMAGE:
        raise DatasetError("the file is damaged or is not a .npz archive; save it again with numpy.savez") from None


def _array(name: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise DatasetError(
                f"{name!r} holds pickled Python objects, which are never loaded; convert it with .astype(float), "
                "or .astype(str) for labels"
            )
        check_rows(name, shape)
        # numpy allocates what the header claims, so the claim has to fit the size that was checked against the limit.
        if not dtype.itemsize or math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise DatasetError(f"{name!r} is damaged, as its size does not match its shape; save the file again")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
