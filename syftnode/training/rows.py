"""A site's rows as a job uses them: its cohort, with the inputs and targets that it names, in the model's order."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from syftnode.datasets.labels import placeholder
from syftnode.datasets.parts import Parts
from syftnode.datasets.row_source import RowSource, Take, taking_from
from syftnode.plans.interpreter import Call
from syftnode.protocol.errors import DatasetError
from syftnode.stats.table import SiteTable
from syftnode.training.features import FeatureSet, OneHot
from syftnode.training.gaps import Gaps, complete_rows, filled
from syftnode.training.packing import ONLY, Form, Packing
from syftnode.training.selection import (
    Array,
    Classes,
    Input,
    Selection,
    Text,
    Values,
    array_part,
    described,
    keyword,
    packing_of,
)
from syftnode.training.spec import TrainingSpec
from syftnode.training.view import NO_CLASS, Names, SiteView, with_rare_names

Tensor = torch.Tensor

_IGNORED = -100
_NEEDED = {"labels": "whole numbers from 0", "binary": "0 or 1"}


class Unusable(DatasetError):
    """Its words are fixed, and tell no more than that the job failed would. So the requester may read them."""


class Rows(NamedTuple):
    source: RowSource
    names: Names = ((), ())
    rare: Mapping[str, str] = {}  # the true name behind each placeholder among the classes
    gaps: Gaps = Gaps()
    packing: Packing | None = None
    in_splits: np.ndarray | None = None
    in_cohort: np.ndarray | None = None
    min_cell: int = 1
    unplaced: np.ndarray | None = None  # the rows with a level that the features do not have


class _Selector:
    def __init__(self, spec: TrainingSpec, selection: Selection, parts: Parts, secret: bytes) -> None:
        self._parts, self._is_private = parts, spec.dp is not None
        self._dtype = np.float64 if selection.double else np.float32
        self.table = SiteTable(parts.table(spec.site), secret)

    def _taking(self, values: np.ndarray) -> Take:
        return taking_from(torch.from_numpy(values).to(self._parts.device))

    def _tokens(self, text: Text) -> Callable[[Tensor], dict[str, Tensor]]:
        read, device = self._parts.texts(text.tokenizing.column), self._parts.device
        return lambda rows: {
            name: each.to(device) for name, each in text.tokenizing.encode(read(rows.numpy()), self._is_private).items()
        }

    def inputs(self, name: str, source: Input) -> Callable[[Tensor], dict[str, Tensor]]:
        if isinstance(source, Text):
            tokens = self._tokens(source)
            return lambda rows: {keyword(name, output): each for output, each in tokens(rows).items()}
        if isinstance(source, FeatureSet):
            take = self._taking(source.matrix(self.table.frame, self._dtype))
        else:
            take = self._parts.taking(array_part(self._parts.about, source.column))
        return lambda rows: {name: take(rows)}

    def targets(self, target: Values | Classes | Array | Text, has_gaps: bool) -> Take:
        frame = self.table.frame
        match target:
            case Values(values, stacked):
                columns = np.stack([frame.numbers(each) for each in values], 1).astype(self._dtype)
                return self._taking(columns if stacked else columns[:, 0])
            case Classes(_, levels):
                codes = target.grouping.codes(frame).astype(np.int64)
                known = np.where(codes < -1, len(levels), codes)
                return self._taking(np.where(codes == -1, np.nan, known) if has_gaps else known % (len(levels) + 1))
            case Array(column):
                return self._parts.taking(array_part(self._parts.about, column))
        tokens = self._tokens(Text(msgspec.structs.replace(target.tokenizing, outputs=("input_ids", "attention_mask"))))
        return lambda rows: (found := tokens(rows))["input_ids"].masked_fill(found["attention_mask"] == 0, _IGNORED)


def rows_of(
    spec: TrainingSpec, parts: Parts, secret: bytes, rare: Mapping[str, str] | None = None, min_cell: int = 1
) -> Rows:
    """`secret` decides who is in a split, and `min_cell` is the fewest people that a cohort may have."""
    selection, about = spec.selection, described(parts.about, spec.selection)
    names, gaps = (about["columns"], about["classes"]), Gaps.published(about["gaps"], about["labels"])
    min_cell = min_cell if spec.chooses_rows else 1
    if selection is None:
        return Rows(parts.rows(), names, rare or {}, gaps, min_cell=min_cell)
    selector, packing = _Selector(spec, selection, parts, secret), packing_of(parts.about, selection)
    inputs = [selector.inputs(name, each) for name, each in selection.inputs.items()]

    def packed(rows: Tensor) -> Tensor:
        return packing.join({name: each for take in inputs for name, each in take(rows).items()})

    targets = selector.targets(selection.target, bool(gaps.targets)) if selection.target else parts.taking("targets")
    table = selector.table
    source = RowSource(table.size, packed if inputs else parts.taking("data"), targets, parts.device, parts.people)
    if isinstance(selection.target, Classes):  # Its last class is for all other labels.
        # The requester names these classes, so none may stand for one of the dataset's rare labels.
        names, rare = (names[0], (*names[1], placeholder(0, "0"))), None
    chosen = table.cohort(selection.splits), table.cohort(selection.cohort)
    features = (f for each in selection.inputs.values() if isinstance(each, FeatureSet) for f in each.features)
    unplaced = np.zeros(table.size, bool)
    for each in features:
        unplaced |= isinstance(each, OneHot) and each.grouping.codes(table.frame) == -2
    return Rows(source, names, rare or {}, gaps, packing, *chosen, min_cell, unplaced & chosen[1])


def _kept(source: RowSource, chosen: np.ndarray | Tensor, is_private: bool) -> RowSource:
    """Under differential privacy the others stay, and count for nothing."""
    chosen = np.asarray(chosen)
    if is_private:
        return replace(source, counted=chosen if source.counted is None else chosen & source.counted)
    return source if chosen.all() else source.select(torch.from_numpy(np.flatnonzero(chosen)))


def _check_size(spec: TrainingSpec, source: RowSource, min_cell: int) -> None:
    people = len(source) if source.people is None else len(np.unique(source.people))
    if people < min_cell and (people or spec.trains):
        few = f"fewer than {min_cell} people" if min_cell > 1 else "no rows"
        purpose = "train on" if spec.trains else "score"
        raise Unusable(f"it has {few} to {purpose}; widen the cohort, or leave the site out with table.at(...)")


def _check_targets(target: Values, source: RowSource) -> None:
    highest = 1 if target.expected == "binary" else torch.inf
    if not source.all_hold(source.targets, lambda t: (t == t.floor()) & (t >= 0) & (t <= highest) | t.isnan()).all():
        raise Unusable(
            f"some targets are not {_NEEDED[target.expected]}, as the loss or the metrics need; list the labels with "
            'classes=[...], or write the target as a condition, such as "grade >= 2"'
        )


def usable(spec: TrainingSpec, rows: Rows, call: Call | None) -> RowSource:
    """Under differential privacy no row may cause an error, so one with no class counts for nothing."""
    source, (columns, classes), is_private = rows.source, rows.names, spec.dp is not None
    own = columns, with_rare_names(classes, rows.rare, spec.classes, as_one=is_private)
    view = SiteView.match(spec.site, own, (spec.columns, spec.classes))
    source = filled(source if view.columns is None else source.with_data(view.ordered), spec.fillna, spec.columns)
    if rows.in_splits is not None and rows.in_cohort is not None:
        source = _kept(_kept(source, rows.in_splits, False), rows.in_cohort[rows.in_splits], is_private)
    if spec.dropna:
        source = _kept(source, complete_rows(source), is_private)
        if rows.gaps.in_labels:
            source = source.with_targets(lambda labels: labels.nan_to_num(0, 0, 0).long())
    if not is_private:
        _check_size(spec, source, rows.min_cell)  # First, since any other refusal tells of the rows' values.
        if len(source) and rows.unplaced is not None and rows.unplaced.any():
            raise Unusable("some rows have a level that the features lack; choose the known levels with where()")
    if view.renumbers:
        source = source.with_targets(view.renumbered)
        known = source.all_hold(source.targets, lambda labels: labels != NO_CLASS)
        if not is_private and not known.all():
            raise Unusable("some rows have a rare label that is not among the model's classes; add it to classes")
        source = _kept(source, known, is_private)
    target = spec.selection and spec.selection.target
    if not is_private and isinstance(target, Values) and target.expected != "numbers":
        _check_targets(target, source)
    if (augment := spec.augment) is None:
        return source
    stored = rows.packing if rows.packing and not rows.packing.is_plain else Packing({ONLY: Form((), torch.float32)})

    def augmented(data: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        parts, targets = augment(stored.split(data), targets, call, is_private)
        return Packing.of(parts, stored.dtype).join(parts), targets

    return replace(source, augment=augmented)
