"""A site's rows in the order of columns and classes that the model has. Each site works this out from the names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold, fold_label


def shown(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:80]) for name in names[:10]) + (", ..." if len(names) > 10 else "")


def _column_order(site: str, own: Sequence[str], wanted: Sequence[str], allow_extra: bool) -> tuple[int, ...] | None:
    places, keys = {fold(name): index for index, name in enumerate(own)}, dict.fromkeys(map(fold, wanted))
    if len(places) != len(own) or len(keys) != len(wanted):
        raise DatasetError(f"a column is named twice, at site {site!r} or among those asked for; rename one")
    missing = [name for name in wanted if fold(name) not in places]
    extra = [] if allow_extra and wanted else [name for name in own if fold(name) not in keys]
    if missing or extra:
        faults = [f"{verb} {shown(names)}" for verb, names in (("lacks", missing), ("also has", extra)) if names]
        raise DatasetError(
            f"the columns of site {site!r} do not match: it {' and '.join(faults)}; "
            "name the columns that all sites have, or ask its owner to rename them"
        )
    order = tuple(places[key] for key in keys)
    return None if order == tuple(range(len(own))) else order


def _class_numbers(site: str, own: Sequence[str], labels: Sequence[str]) -> tuple[int, ...] | None:
    places = {fold_label(label): place for place, label in enumerate(labels)}
    if len(places) != len(labels):
        raise DatasetError("a class is named twice among those asked for")
    if unknown := [name for name in own if fold_label(name) not in places]:
        raise DatasetError(f"site {site!r} has classes that the model has no output for: {shown(unknown)}")
    numbers = tuple(places[fold_label(name)] for name in own)
    return None if numbers == tuple(range(len(own))) else numbers


Names = tuple[Sequence[str], Sequence[str]]
"""Of columns, and of classes. Either is empty where there are none."""


@dataclass(frozen=True)
class SiteView:
    """None stands for an order that is right as it is."""

    columns: tuple[int, ...] | None = None
    """For each of the model's inputs, the site's column."""
    classes: tuple[int, ...] | None = None
    """For each of the site's classes, the model's."""

    @classmethod
    def match(cls, site: str, own: Names, model: Names, allow_extra: bool = True) -> Self:
        return cls(_column_order(site, own[0], model[0], allow_extra), _class_numbers(site, own[1], model[1]))

    def apply(self, data: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if self.columns is not None:
            data = data[:, list(self.columns)]
        if self.classes is not None:
            targets = torch.tensor(self.classes, device=targets.device)[targets.long()]
        return data, targets
