"""Missing values in training and evaluation. Each is filled or dropped as the scientist says, or the job is refused.

Left alone, one makes a whole update NaN, or under differential privacy silently leaves its row out.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.protocol.checks import is_number
from syftnode.protocol.errors import DatasetError, TrainingError
from syftnode.protocol.messages import Operation
from syftnode.protocol.names import fold
from syftnode.training.view import SiteView, shown

Tensor = torch.Tensor
Fill = float | Mapping[str, float] | None

_ABOUT_GAPS = frozenset({"isnan", "isfinite", "nan_to_num", "nansum", "nanmean", "nanmedian", "nanquantile"})


def looks_for_gaps(operation: Operation) -> bool:
    name, args = operation.name.partition(".")[0].removesuffix("_"), operation.args
    return name in _ABOUT_GAPS or (
        operation.name in ("ne.Tensor", "eq.Tensor") and len(args) == 2 and args[0] == args[1]
    )


def _places(rows: Tensor) -> tuple[int, ...]:
    if not rows.is_floating_point() or rows.sum().isfinite():
        return ()
    return tuple((~rows.isfinite()).any(0).flatten().nonzero().flatten().tolist())


class Gaps(NamedTuple):
    """The places in a row where some have no finite number."""

    data: tuple[int, ...] = ()
    targets: tuple[int, ...] = ()
    in_labels: bool = False
    """Whether the targets are whole numbers, which are floats only so that they can hold NaN."""

    @classmethod
    def published(cls, places: Mapping[str, Sequence[int]], labels: Any) -> Self:
        return cls(tuple(places["data"]), tuple(places["targets"]), bool(places["targets"] and labels))

    @classmethod
    def of(cls, data: Tensor, targets: Tensor | None) -> Self:
        return cls(_places(data), () if targets is None else _places(targets))

    @classmethod
    def union(cls, parts: Iterable["Gaps"]) -> Self:
        data, targets, in_labels = zip(*parts, strict=True)
        return cls(tuple(sorted(set().union(*data))), tuple(sorted(set().union(*targets))), any(in_labels))

    def for_model(self, view: SiteView) -> Self:
        if view.columns is None:
            return self
        return self._replace(data=tuple(at for at, own in enumerate(view.columns) if own in self.data))

    def targets_dtype(self, stored: torch.dtype, dropna: bool) -> torch.dtype:
        return torch.int64 if self.in_labels and dropna else stored

    def unfilled(self, fillna: Fill, columns: Sequence[str]) -> tuple[int, ...]:
        if not isinstance(fillna, Mapping):
            return self.data if fillna is None else ()
        values = fill_values(fillna, columns)
        return tuple(at for at in self.data if values[at].isnan())


def check_fill(fillna: Any) -> None:
    values = fillna.values() if isinstance(fillna, Mapping) else () if fillna is None else (fillna,)
    if not all(is_number(value) and abs(value) <= torch.finfo(torch.float32).max for value in values):
        raise TrainingError("fillna must be a finite number, or a dict of such numbers by column")


def fill_values(fillna: Fill, columns: Sequence[str]) -> Tensor:
    """One for all, or one for each of the model's columns, with NaN for those that are not to be filled."""
    if not isinstance(fillna, Mapping):
        return torch.tensor(fillna, dtype=torch.float64)
    given, known = {fold(name): value for name, value in fillna.items()}, set(map(fold, columns))
    if unknown := [name for name in fillna if fold(name) not in known]:
        raise DatasetError(f"fillna names {shown(unknown)}, which the model's inputs do not have; leave those out")
    return torch.tensor([given.get(fold(name), torch.nan) for name in columns], dtype=torch.float64)


def filled(rows: RowSource, fillna: Fill, columns: Sequence[str]) -> RowSource:
    if fillna is None or not (data := rows.no_rows()[0]).is_floating_point():
        return rows
    values = fill_values(fillna, columns).to(data)
    return rows.with_data(lambda batch: torch.where(batch.isfinite() | values.isnan(), batch, values))


def complete_rows(rows: RowSource) -> Tensor:
    """For each row, whether it has no gap."""
    complete = torch.ones(len(rows), dtype=torch.bool)
    for part, empty in zip((rows.data, rows.targets), rows.no_rows(), strict=True):
        if empty.is_floating_point():
            complete &= rows.all_hold(part, torch.isfinite)
    return complete


def check_target_gaps(gaps: Gaps, loss: object, dropna: bool, are_classes: bool) -> None:
    """Neither a loss by name nor the numbering of classes can take one, so this is known before anything is traced."""
    if gaps.targets and not dropna and (isinstance(loss, str) or are_classes):
        raise refusal((), True, ())


def refusal(data: Sequence[int], targets: bool, columns: Sequence[str]) -> TrainingError:
    if targets:
        return TrainingError(
            "some rows have no target (NaN), or could have none, as with a logarithm; leave them out with "
            "TrainConfig(dropna=True), or mask them in a loss of your own with torch.isnan"
        )
    where = f"in {shown([columns[at] for at in data])}" if columns else "in the data"
    others = ", use other columns with columns=[...]" if columns else ""
    return TrainingError(
        f"there are missing values (NaN or infinity) {where}; leave out those rows with TrainConfig(dropna=True), "
        f"fill them with TrainConfig(fillna=...) or features(impute=...){others}, or replace them in the "
        "transform with torch.nan_to_num"
    )
