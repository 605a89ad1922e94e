"""safetensors files, with the tensors `data` and, optionally, `targets`."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from syftnode.datasets.readers.arrays import NAMES, check_rows, table_from_arrays
from syftnode.datasets.readers.table import Table
from syftnode.protocol.errors import DatasetError

# The types that numpy has. A node reads its files without torch.
DTYPES = frozenset({"BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F16", "F32", "F64", "C64"})
SAVER = "safetensors.torch.save_file({'data': ..., 'targets': ...}, file)"


def read_safetensors(path: Path) -> Table:
    try:
        # Mapping the file would hold it in memory a second time, beside the arrays.
        with safe_open(path, framework="numpy", backend="pread") as file:
            names = file.keys()
            arrays = {name: _array(name, file) for name in NAMES if name in names}
    except SafetensorError:
        raise DatasetError(f"the file is damaged or is not safetensors; save it again with {SAVER}") from None
    return table_from_arrays(arrays, tuple(name for name in names if name not in NAMES), SAVER)


def _array(name: str, file: Any) -> np.ndarray:
    about = file.get_slice(name)
    if about.get_dtype() not in DTYPES:
        raise DatasetError(
            f"{name!r} has the type {about.get_dtype()}, which cannot be hosted; convert it with .float()"
        )
    check_rows(name, tuple(about.get_shape()))
    return file.get_tensor(name)
