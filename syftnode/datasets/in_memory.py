"""A DataFrame as a dataset, typed as a node would type its export."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch

from syftnode.datasets.contents import Column, Contents
from syftnode.datasets.inference.table import type_table
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.parts import Parts
from syftnode.datasets.publishing import publish
from syftnode.datasets.readers.export import export_of
from syftnode.datasets.schema import COLUMN, column_dtype, find_field
from syftnode.datasets.scratch import Scratch
from syftnode.datasets.storage import keyed_people
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold


class _FrameParts(Parts):
    def __init__(self, contents: Contents) -> None:
        about = publish(contents, 1).about | {"description": None, "tags": ()}
        super().__init__(about, {part: torch.tensor(each.whole()) for part, each in contents.parts.items()})
        self._columns = contents.columns
        self._people = keyed_people(contents.people, b"").whole() if contents.people else None

    def _load(self, part: str) -> torch.Tensor:
        field = find_field(self.about, part.removeprefix(COLUMN))
        return torch.from_numpy(self.typed(field.name).numbers().astype(column_dtype(field)))

    def typed(self, name: str) -> Column:
        return self._columns[name]

    @property
    def people(self) -> np.ndarray | None:
        return self._people


def parts_of(name: str, frame: Any, person: str | None, target: str | None) -> Parts:
    """Its user has the rows, so no number is withheld, and no level is rare."""
    person, target = (
        each if each and fold(each) in map(fold, map(str, frame.columns)) else None for each in (person, target)
    )
    numbers = tuple(
        str(each) for each in frame.select_dtypes(["number", "bool"]) if fold(str(each)) != fold(person or "")
    )
    options, scratch = (
        ReadOptions(id=person, no_id=not person, target=(target,) if target else (), number=numbers),
        Scratch(),
    )
    try:
        bands = [each for each in frame.select_dtypes("category") if hasattr(frame[each].cat.categories, "left")]
        # Arrow keeps the intervals of `pd.cut` as pairs.
        frame = frame.assign(**{each: frame[each].cat.rename_categories(str) for each in bands})
        batches = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False).to_batches()
        contents = type_table(export_of(batches, scratch), options, scratch)
    except (DatasetError, pa.ArrowException, ValueError) as error:
        raise DatasetError(f"the DataFrame {name!r} cannot be a dataset as it is: {error}") from None
    return _FrameParts(contents)
