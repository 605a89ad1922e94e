"""Turn a file's arrays, `data` and optionally `targets`, into a Table. Their dtypes and values are kept."""

import numpy as np

from syftnode.datasets.readers.kinds import CellKind, kind_of
from syftnode.datasets.readers.labels import Classes
from syftnode.datasets.readers.table import Table
from syftnode.protocol.errors import DatasetError

NAMES = ("data", "targets")

# Truth values, and the integer, real and complex types that a tensor can have.
NUMERIC = frozenset("?bBhHiIlLqQefdFD")


def check_rows(name: str, shape: tuple[int, ...]) -> None:
    if not shape or 0 in shape:
        raise DatasetError(f"{name!r} is empty or a single value; save an array with one entry per row")


def table_from_arrays(arrays: dict[str, np.ndarray], spare: tuple[str, ...], saver: str) -> Table:
    """`spare` names the file's other arrays, and `saver` is the call that writes such a file."""
    if "data" not in arrays:
        raise DatasetError(f"there is no array named 'data'; save it with {saver}")
    data, targets = _numbers("data", arrays["data"]), arrays.get("targets")
    if targets is None:
        return Table(data, left_out=spare)
    if len(targets) != len(data):
        raise DatasetError(f"'data' has {len(data):,} rows but 'targets' has {len(targets):,}; give one target per row")
    if targets.dtype.kind not in "US":
        return Table(data, _numbers("targets", targets), left_out=spare)
    indices, classes = _labels(targets)
    return Table(data, indices, classes=classes, left_out=spare)


def _numbers(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.char not in NUMERIC:
        raise DatasetError(
            f"{name!r} has the type {array.dtype.name}, which no tensor has; convert it with .astype(float)"
        )
    if not array.dtype.isnative:
        array = array.byteswap(inplace=True).view(array.dtype.newbyteorder("="))
    return np.ascontiguousarray(array)


def _labels(targets: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    distinct, first, inverse = np.unique(targets.ravel(), return_index=True, return_inverse=True)
    try:
        labels = [label.decode() if isinstance(label, bytes) else label for label in distinct.tolist()]
    except UnicodeDecodeError:
        raise DatasetError("the labels in 'targets' are not UTF-8; save them as str") from None
    if missing := [at for at, label in zip(first, labels, strict=True) if kind_of(label) is CellKind.MISSING]:
        row = np.unravel_index(min(missing), targets.shape)[0]
        raise DatasetError(f"targets[{row}]: the label is missing; fill it in, or remove the row")
    classes = Classes(labels[index] for index in np.argsort(first))
    return classes.encode(labels)[inverse].reshape(targets.shape), classes.names
