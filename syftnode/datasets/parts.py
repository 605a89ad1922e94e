"""A dataset's parts as tensors, in a worker or a job process. `storage.py` and `schema.py` say what the parts are."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch

from syftnode.datasets.contents import Column
from syftnode.datasets.frames import Rows, column_of, usable_columns
from syftnode.datasets.made_up import made_up_column, made_up_part, made_up_texts, mock_rows
from syftnode.datasets.row_source import RowSource, Take, taking_from
from syftnode.datasets.schema import COLUMN, About, Field, column_dtype, find_field, part_of, queried_part
from syftnode.datasets.storage import StoredFile
from syftnode.process.devices import CPU
from syftnode.protocol.errors import DatasetError, ObjectNotFoundError
from syftnode.protocol.limits import MIB
from syftnode.serde.tensors import DTYPES

MAPPED_BYTES = 512 * MIB
"""Batches of a larger part are read from its file, so that training on it takes no more memory than this."""


def text_field(about: About, name: str) -> Field:
    """A column that its owner hosts as text. Users are not told of one that is withheld, so it looks absent."""
    try:
        field = find_field(about, name)
    except ObjectNotFoundError as error:
        raise ObjectNotFoundError(f"{error}. Free text is hosted only if its owner names it with --text") from None
    if field.type != "text":
        raise DatasetError(
            f"the column {field.name!r} is hosted as {field.type!r} and not as text, so it cannot be tokenised; "
            "ask its owner to name it with --text, or name it in a VirtualWorker's text=[...]"
        )
    return field


class Parts:
    """Those that are given in memory."""

    def __init__(self, about: About, tensors: Mapping[str, torch.Tensor], device: torch.device = CPU) -> None:
        self.about, self._tensors, self.device = about, dict(tensors), device

    def _load(self, part: str) -> torch.Tensor:
        raise KeyError(part)

    def __getitem__(self, part: str) -> torch.Tensor:
        """All of the part, on the device. It must not be written to."""
        if part in self._tensors:
            return self._tensors[part]
        tensor = self._placed(self._load(part))
        if not part.startswith(COLUMN):  # A column is a copy, which would stay in its user's quota.
            self._tensors[part] = tensor
        return tensor

    def _placed(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.device == CPU else tensor.to(self.device)

    def column(self, column: int | str | None) -> torch.Tensor:
        """The one that a query names. A category's rare levels count as one.

        Each one's number depends on which others there are, so one person could change it for many.
        """
        part, place, field = queried_part(self.about, column)
        values = self[part] if place is None else self[part][:, place]
        return values.clamp(max=len(field.levels)) if field and field.type == "category" else values

    @property
    def people(self) -> np.ndarray | None:
        """For each row, a number that only its person's rows have. None if each row stands for a person."""
        return None

    def typed(self, name: str) -> Column:
        """One of the columns that `usable_columns` lists."""
        field = find_field(self.about, name)
        values = self[part_of(field)].to(CPU, torch.float64).numpy()
        return column_of(field, values)

    def texts(self, name: str) -> Callable[[np.ndarray], list[str | None]]:
        """From rows' places to their texts in that column, with None for a gap."""
        return partial(self._texts, text_field(self.about, name))

    def _texts(self, field: Field, rows: np.ndarray) -> list[str | None]:
        raise KeyError(field.name)

    def table(self, site: str) -> Rows:
        size = self.about["tensors"]["data"]["shape"][0]
        return Rows(site, size, tuple(usable_columns(self.about)), self.typed, self.people)

    def taking(self, part: str) -> Take:
        return taking_from(self[part])

    def rows(self) -> RowSource:
        size = self.about["tensors"]["data"]["shape"][0]
        return RowSource(size, self.taking("data"), self.taking("targets"), self.device, self.people)


class MadeUpParts(Parts):
    def __init__(self, about: About, device: torch.device, rows: int | None = None) -> None:
        super().__init__(about, {}, device)
        self._rows = rows or mock_rows(about)

    def _load(self, part: str) -> torch.Tensor:
        if part.startswith(COLUMN):
            return torch.from_numpy(made_up_column(find_field(self.about, part.removeprefix(COLUMN)), self._rows))
        shape = self._rows, *self.about["tensors"][part]["shape"][1:]
        return torch.from_numpy(made_up_part(self.about, part, self._rows)).expand(shape)

    def _texts(self, field: Field, rows: np.ndarray) -> list[str | None]:
        return made_up_texts(field, rows)


class StoredParts(Parts):
    def __init__(self, about: About, descriptor: int, device: torch.device) -> None:
        """Takes over the descriptor."""
        super().__init__(about, {}, device)
        self._file = StoredFile(descriptor)

    def _load(self, part: str) -> torch.Tensor:
        if part.startswith(COLUMN):
            field = find_field(self.about, part.removeprefix(COLUMN))
            if column := self._file.column(field.name):
                return torch.from_numpy(column.numbers().astype(column_dtype(field), copy=False))
            if field.name in self.about["columns"]:  # It was stored before columns were.
                return self["data"][:, self.about["columns"].index(field.name)].double()
        elif part in self._file:
            shape, stored = self._file.layout(part)
            dtype = DTYPES[stored.name]
            flat = torch.frombuffer(self._file.bytes_of(part), dtype=dtype) if math.prod(shape) else torch.empty(0)
            return flat.to(dtype).view(shape)
        return self._absent(part)

    def _absent(self, part: str) -> torch.Tensor:
        raise KeyError(part)

    def typed(self, name: str) -> Column:
        return self._file.column(name) or super().typed(name)

    def _texts(self, field: Field, rows: np.ndarray) -> list[str | None]:
        return self._file.texts(field.name, rows)

    @property
    def people(self) -> np.ndarray | None:
        return self._file.mapped("people") if "people" in self._file else None

    def _read(self, part: str, rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._file.take(part, rows.numpy())).to(self.device)

    def taking(self, part: str) -> Take:
        return partial(self._read, part) if len(self._file.bytes_of(part)) > MAPPED_BYTES else super().taking(part)


class StoredMock(StoredParts):
    """The owner's mock. What it lacks is made up."""

    def _absent(self, part: str) -> torch.Tensor:
        return MadeUpParts(self.about, CPU, self._file.layout("data")[0][0])[part]

    def _texts(self, field: Field, rows: np.ndarray) -> list[str | None]:
        return made_up_texts(field, rows)
