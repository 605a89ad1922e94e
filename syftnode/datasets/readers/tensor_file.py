"""safetensors files."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from syftnode.datasets.arrays import Array
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.readers.export import Export
from syftnode.datasets.readers.named_arrays import export_of_arrays
from syftnode.datasets.scratch import Scratch
from syftnode.protocol.errors import DatasetError
from syftnode.serde.blob_file import DTYPES

_NAMES = {stored: name for name, stored in DTYPES.items()}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError:
        raise DatasetError("the file is damaged or is not safetensors; save it again with save_file") from None


def _array(path: Path, name: str, stored: str, shape: tuple[int, ...]) -> Array:
    if stored not in _NAMES:
        raise DatasetError(f"{name!r} has the type {stored}, which cannot be hosted; convert it with .float()")

    def read(rows: slice) -> np.ndarray:
        with _opened(path) as file:  # for each block, so that its mapped pages do not add up
            return file.get_slice(name)[rows]

    dtype = np.dtype(_NAMES[stored])
    return Array.by_rows(shape, dtype, read) if shape else Array(shape, dtype, lambda: iter(()))


def read_safetensors(path: Path, options: ReadOptions, scratch: Scratch) -> Export:
    with _opened(path) as file:
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        loaders = {n: partial(_array, path, n, each.get_dtype(), tuple(each.get_shape())) for n, each in slices.items()}
    return export_of_arrays(loaders, options)  # type: ignore[arg-type]
