"""NumPy's .npz archives, with the arrays `data` and, optionally, `targets`. Nothing is ever unpickled."""

import lzma
import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from syftnode.node.readers.kinds import Kind, kind_of
from syftnode.node.readers.labels import Classes
from syftnode.node.readers.limits import GIB, MAX_BYTES
from syftnode.node.readers.table import Table
from syftnode.protocol.errors import DatasetError, LimitError

# What zipfile and numpy raise for a damaged or encrypted archive. Their messages may quote its contents.
DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, SyntaxError, TokenError, ValueError)

# Truth values, and the integer, real and complex types that a tensor can have.
NUMERIC = frozenset("?bBhHiIlLqQefdFD")


def read_npz(path: Path) -> Table:
    arrays, spare = _load(path)
    if "data" not in arrays:
        raise DatasetError("there is no array named 'data'; save it with numpy.savez(file, data=..., targets=...)")
    data, targets = _numbers("data", arrays["data"]), arrays.get("targets")
    if targets is None:
        return Table(data, left_out=spare)
    if len(targets) != len(data):
        raise DatasetError(f"'data' has {len(data):,} rows but 'targets' has {len(targets):,}; give one target per row")
    if targets.dtype.kind not in "US":
        return Table(data, _numbers("targets", targets), left_out=spare)
    indices, classes = _labels(targets)
    return Table(data, indices, classes=classes, left_out=spare)


def _load(path: Path) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """The arrays that make the dataset, and the names of the others."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            wanted = {name: members.pop(name) for name in ("data", "targets") if name in members}
            size = sum(member.file_size for member in wanted.values())
            if size > MAX_BYTES:
                raise LimitError(
                    f"the arrays unpack to {size:,} bytes, and the limit is {MAX_BYTES // GIB} GiB; split them"
                )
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
        size = math.prod(shape) * dtype.itemsize
        if not shape or not size:
            raise DatasetError(f"{name!r} is empty or a single value; save an array with one entry per row")
        # numpy allocates what the header claims, so the claim has to fit the size that was checked against the limit.
        if size != member.file_size - file.tell():
            raise DatasetError(f"{name!r} is damaged, as its size does not match its shape; save the file again")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _numbers(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.char not in NUMERIC:
        raise DatasetError(
            f"{name!r} has the type {array.dtype.name}, which no tensor has; convert it with .astype(float)"
        )
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _labels(targets: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    distinct, first, inverse = np.unique(targets.ravel(), return_index=True, return_inverse=True)
    try:
        labels = [label.decode() if isinstance(label, bytes) else label for label in distinct.tolist()]
    except UnicodeDecodeError:
        raise DatasetError("the labels in 'targets' are not UTF-8; save them as str") from None
    if missing := [at for at, label in zip(first, labels, strict=True) if kind_of(label) is Kind.MISSING]:
        row = np.unravel_index(min(missing), targets.shape)[0]
        raise DatasetError(f"targets[{row}]: the label is missing; fill it in, or remove the row")
    classes = Classes(labels[index] for index in np.argsort(first))
    return classes.encode(labels)[inverse].reshape(targets.shape), classes.names
