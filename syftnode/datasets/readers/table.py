"""What every reader returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Table:
    """A dataset in memory. Its arrays are C-contiguous, in native byte order, and have one entry per row."""

    data: np.ndarray
    targets: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    """The name of each column of `data`; empty if the format has no names."""
    classes: tuple[str, ...] = ()
    """The label that each value of `targets` stands for; empty if the targets are numbers."""
    left_out: tuple[str, ...] = ()
    """The names of the file's text columns, or spare arrays, which are in neither `data` nor `targets`."""
