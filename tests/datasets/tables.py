"""Reading a source in a test, and seeing what came of it."""

import numpy as np

from syftnode.datasets.options import ReadOptions
from syftnode.datasets.reading import read_dataset


def read(source, target=None, **flags):
    """A flag that can be repeated may be given one value."""
    defaults = ReadOptions()
    flags = {
        name: (given,) if type(given) is str and getattr(defaults, name) == () else given
        for name, given in flags.items()
    }
    return read_dataset(source, ReadOptions(target=(target,) if isinstance(target, str) else target or (), **flags))


def data(contents):
    return contents.data.whole().tolist()


def targets(contents):
    return contents.targets.whole().tolist()


def cells(contents, name):
    """A column's values as Python's, with None for each gap."""
    column = contents.columns[name]
    if column.type == "category":
        return [column.levels[place] if place >= 0 else None for place in column.values]
    if column.type == "text":
        return column.values.to_pylist()
    if column.type == "date":
        return [None if np.isnat(each) else str(np.datetime_as_string(each, "auto")) for each in column.values]
    return [None if np.isnan(each) else each for each in column.values.tolist()]


def withheld(contents):
    return [name for name in contents.columns if name not in contents.kept]
