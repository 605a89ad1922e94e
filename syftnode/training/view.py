"""A site's rows in the order of columns and classes that the model has. Each site works this out from the names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch

from syftnode.datasets.labels import Labels, is_placeholder
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.names import fold, fold_label

NO_CLASS = -1


def shown(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:80]) for name in names[:10]) + (", ..." if len(names) > 10 else "")


def _column_order(site: str, own: Sequence[str], wanted: Sequence[str], allow_extra: bool) -> tuple[int, ...] | None:
    places, keys = {fold(name): index for index, name in enumerate(own)}, dict.fromkeys(map(fold, wanted))
    if len(places) != len(own):
        raise DatasetError(f"a column is named twice at site {site!r}; ask its owner to rename one")
    if len(keys) != len(wanted):
        raise DatasetError("a column is named twice in columns=[...]; remove one")
    missing = [name for name in wanted if fold(name) not in places]
    extra = [] if allow_extra and wanted else [name for name in own if fold(name) not in keys]
    if missing or extra:
        faults = [f"{verb} {shown(names)}" for verb, names in (("lacks", missing), ("also has", extra)) if names]
        raise DatasetError(
            f"the columns of site {site!r} do not match: it {' and '.join(faults)}; "
            "name the numeric columns that all sites have, or ask its owner to rename them"
        )
    order = tuple(places[key] for key in keys)
    return None if order == tuple(range(len(own))) else order


def _class_numbers(site: str, own: Sequence[str], labels: Sequence[str]) -> tuple[int, ...] | None:
    places = {fold_label(label): place for place, label in enumerate(labels)}
    if len(places) != len(labels):
        raise DatasetError("a class is named twice in classes=[...]; remove one")
    if unknown := [name for name in own if fold_label(name) not in places and not is_placeholder(name)]:
        raise DatasetError(f"site {site!r} has classes that the model has no output for: {shown(unknown)}")
    numbers = tuple(places.get(fold_label(name), NO_CLASS) for name in own)
    return None if numbers == tuple(range(len(own))) else numbers


def are_numbers(classes: Sequence[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in classes)


def with_rare_names(own: Sequence[str], rare: Mapping[str, str], wanted: Sequence[str], as_one: bool) -> list[str]:
    """A site's classes, with each rare one under its true name if the model has an output by that name.

    With `as_one`, the others all take the first placeholder, since one person could change each one's number for many.
    """
    names, hidden = set(map(fold_label, wanted)), [name for name in own if name in rare]
    given = dict.fromkeys(hidden, hidden[0]) if hidden and as_one else {}
    given |= {name: rare[name] for name in hidden if fold_label(rare[name]) in names}
    return [given.get(name, name) for name in own]


Names = tuple[Sequence[str], Sequence[str]]
"""The names of the columns, and of the classes. Either is empty if there are none."""


@dataclass(frozen=True)
class SiteView:
    """Maps a site's columns and classes to the model's. A field is None if nothing needs to change."""

    columns: tuple[int, ...] | None = None
    """For each of the model's inputs, the site's column."""
    classes: tuple[int, ...] | None = None
    """For each of the site's classes, the model's."""
    labels: tuple[int, ...] | None = None
    """Where the site's targets are whole numbers, the one that each of the model's classes stands for."""

    @classmethod
    def match(cls, site: str, own: Names, model: Names, allow_extra: bool = True) -> Self:
        columns, classes = _column_order(site, own[0], model[0], allow_extra), _class_numbers(site, own[1], model[1])
        if own[1] or not model[1]:
            return cls(columns, classes)
        if not are_numbers(model[1]):
            raise DatasetError(f"the targets of site {site!r} are numbers, so classes must be whole numbers too")
        return cls(columns, labels=tuple(map(int, model[1])))

    @property
    def renumbers(self) -> bool:
        return self.classes is not None or self.labels is not None

    def renumbered(self, targets: torch.Tensor) -> torch.Tensor:
        """The targets in the model's numbering. A label that the model has no class for becomes `NO_CLASS`."""
        if self.classes is not None:
            return torch.tensor(self.classes, device=targets.device)[targets.long()]
        if self.labels is not None:
            ordered, places = torch.tensor(self.labels, device=targets.device).sort()
            nearest = torch.searchsorted(ordered, targets.long().contiguous()).clamp(max=len(ordered) - 1)
            return torch.where(ordered[nearest] == targets, places[nearest], NO_CLASS)
        return targets

    def ordered(self, data: torch.Tensor) -> torch.Tensor:
        return data if self.columns is None else data[:, list(self.columns)]

    def model_labels(self, site: str, classes: Sequence[str], labels: Labels | None) -> Labels | None:
        """The site's listed labels, in the model's numbering. `classes` are the site's own."""
        if classes and labels:
            numbers = set(self.classes or range(len(classes)))
            matched = tuple(sorted(numbers - {NO_CLASS}))
            return Labels((matched,), NO_CLASS not in numbers or labels.mostly_listed)
        if self.labels is None:
            return labels
        if labels is None:
            raise DatasetError(f"the targets of site {site!r} are not whole numbers, so leave out classes")
        places = {label: place for place, label in enumerate(self.labels)}
        if unknown := [str(label) for label in labels.values if label not in places]:
            raise DatasetError(f"site {site!r} has labels that are not among the classes: {shown(unknown)}")
        return labels._replace(columns=tuple(tuple(sorted(places[each] for each in own)) for own in labels.columns))
