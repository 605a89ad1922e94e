"""A mock is public data with a private dataset's columns, on which scientists rehearse."""

import dataclasses

import numpy as np

from syftnode.node.readers import Table
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold, fold_label


def aligned(mock: Table, real: Table) -> Table:
    """The mock with the real dataset's column order, class numbers and dtypes, so that one program runs on both."""
    data, targets = mock.data, mock.targets
    if real.columns or mock.columns:
        places = {fold(name): place for place, name in enumerate(mock.columns)}
        if different := sorted(places.keys() ^ set(map(fold, real.columns))):
            raise DatasetError(f"the mock must have the dataset's columns, and only one of them has {different[:10]}")
        data = data[:, [places[fold(name)] for name in real.columns]]
    if data.shape[1:] != real.data.shape[1:] or data.dtype != real.data.dtype:
        raise DatasetError(
            f"the mock's rows must be {real.data.dtype} of shape {real.data.shape[1:]}, as the dataset's"
        )
    if (targets is None) != (real.targets is None) or bool(mock.classes) != bool(real.classes):
        raise DatasetError("the mock must have the same kind of target as the dataset: labels, numbers or none")
    if targets is not None and real.targets is not None:
        numbers = {fold_label(label): number for number, label in enumerate(real.classes)}
        if unknown := [label for label in mock.classes if fold_label(label) not in numbers]:
            raise DatasetError(f"the mock has classes that the dataset does not: {unknown[:10]}")
        if mock.classes:
            targets = np.array([numbers[fold_label(label)] for label in mock.classes])[targets]
        if targets.shape[1:] != real.targets.shape[1:] or not np.can_cast(
            targets.dtype, real.targets.dtype, "same_kind"
        ):
            raise DatasetError(f"the mock's targets must be {real.targets.dtype}, and shaped as the dataset's")
        targets = targets.astype(real.targets.dtype)
    if np.array_equal(data, real.data, equal_nan=True):
        raise DatasetError("the mock holds the private rows themselves, and a mock is public; give made-up rows")
    return dataclasses.replace(real, data=np.ascontiguousarray(data), targets=targets)
