"""Several tensors for each row, side by side in one. So what batches, clips or checks rows deals with one tensor."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch

Tensor = torch.Tensor

ONLY = ""
"""The name of a model's input, if it has just one and takes it by position."""


class Form(NamedTuple):
    """The shape and dtype of one row."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, rows: Tensor) -> "Form":
        return cls(tuple(rows.shape[1:]), rows.dtype)

    def zeros(self, rows: int) -> Tensor:
        return torch.zeros(rows, *self.shape, dtype=self.dtype)


class Packing(NamedTuple):
    parts: Mapping[str, Form]
    dtype: torch.dtype = torch.float32
    """One that holds every part's values exactly."""

    @classmethod
    def of(cls, parts: Mapping[str, Tensor], dtype: torch.dtype) -> "Packing":
        wide = any(each.dtype == torch.float64 for each in parts.values())
        return cls({name: Form.of(each) for name, each in parts.items()}, torch.float64 if wide else dtype)

    @property
    def is_plain(self) -> bool:
        return ONLY in self.parts

    @property
    def form(self) -> Form:
        if self.is_plain:
            return self.parts[ONLY]
        return Form((sum(math.prod(each.shape) for each in self.parts.values()),), self.dtype)

    def starts(self) -> dict[str, int]:
        sizes = [math.prod(each.shape) for each in self.parts.values()]
        return {name: sum(sizes[:at]) for at, name in enumerate(self.parts)}

    def join(self, parts: Mapping[str, Tensor]) -> Tensor:
        if self.is_plain:
            return parts[ONLY]
        return torch.cat([parts[name].unsqueeze(-1).flatten(1).to(self.dtype) for name in self.parts], 1)

    def split(self, batch: Tensor) -> dict[str, Tensor]:
        if self.is_plain:
            return {ONLY: batch}
        pieces = batch.split([math.prod(each.shape) for each in self.parts.values()], 1)
        return {
            name: (piece.unflatten(1, form.shape) if form.shape else piece.squeeze(1)).to(form.dtype).contiguous()
            for (name, form), piece in zip(self.parts.items(), pieces, strict=True)
        }
