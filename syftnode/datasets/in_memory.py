"""A DataFrame as a dataset, typed as a node would type its export."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from syftnode.datasets.contents import Column, Contents
from syftnode.datasets.inference.cells import trimmed
from syftnode.datasets.inference.identifiers import FREE_TEXT, MOSTLY_DISTINCT
from syftnode.datasets.inference.table import type_table
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.parts import Parts
from syftnode.datasets.publishing import publish
from syftnode.datasets.readers.export import export_of
from syftnode.datasets.schema import COLUMN, Field, column_dtype, find_field
from syftnode.datasets.scratch import Scratch
from syftnode.datasets.storage import keyed_people, texts_at
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold

_FREE = (FREE_TEXT.what, MOSTLY_DISTINCT.what)


class _FrameParts(Parts):
    def __init__(self, contents: Contents) -> None:
        about = publish(contents, 1).about | {"description": None, "tags": ()}
        super().__init__(about, {part: torch.tensor(each.whole()) for part, each in contents.parts.items()})
        self._columns = contents.columns
        texts = {name: each.values for name, each in contents.kept.items() if each.type == "text"}
        self._chunks = {name: trimmed(cells).chunks for name, cells in texts.items()}  # as a node stores them
        self._people = keyed_people(contents.people, b"").whole() if contents.people else None

    def _load(self, part: str) -> torch.Tensor:
        field = find_field(self.about, part.removeprefix(COLUMN))
        return torch.from_numpy(self.typed(field.name).numbers().astype(column_dtype(field)))

    def typed(self, name: str) -> Column:
        return self._columns[name]

    def _texts(self, field: Field, rows: np.ndarray) -> list[str | None]:
        return texts_at(self._chunks[field.name], rows)

    @property
    def people(self) -> np.ndarray | None:
        return self._people


def parts_of(name: str, frame: Any, person: str | None, target: str | None, text: Sequence[str] = ()) -> Parts:
    """Its user has the rows, so no number or free text is withheld, and no level is rare."""
    person, target = (
        each if each and fold(each) in map(fold, map(str, frame.columns)) else None for each in (person, target)
    )
    texts = tuple(str(each) for each in frame.columns if fold(str(each)) in map(fold, text))
    named = set(map(fold, (person or "", *texts)))
    numbers = tuple(str(each) for each in frame.select_dtypes(["number", "bool"]) if fold(str(each)) not in named)
    options, scratch = (
        ReadOptions(id=person, no_id=not person, target=(target,) if target else (), number=numbers, text=texts),
        Scratch(),
    )
    try:
        bands = [each for each in frame.select_dtypes("category") if hasattr(frame[each].cat.categories, "left")]
        # Arrow keeps the intervals of `pd.cut` as pairs.
        frame = frame.assign(**{each: frame[each].cat.rename_categories(str) for each in bands})
        batches = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False).to_batches()
        contents = type_table(export_of(batches, scratch), options, scratch)
        if free := [name for name, each in contents.columns.items() if each.withheld in _FREE]:
            contents = type_table(export_of(batches, scratch), replace(options, text=(*texts, *free)), scratch)
    except (DatasetError, pa.ArrowException, ValueError) as error:
        raise DatasetError(f"the DataFrame {name!r} cannot be a dataset as it is: {error}") from None
    return _FrameParts(contents)
