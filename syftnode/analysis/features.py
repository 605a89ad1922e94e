"""`table.features(...)`: a table's columns as a model's inputs, prepared with pooled statistics."""

import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch

from syftnode.datasets.expressions import Expr
from syftnode.datasets.frames import OTHER
from syftnode.protocol.errors import AnalysisError, SyftError, VersionError
from syftnode.protocol.names import fold, listed
from syftnode.stats import specs as s
from syftnode.stats.levels import Level
from syftnode.training.features import FeatureSet, Number, OneHot
from syftnode.training.selection import may_have_gaps

if TYPE_CHECKING:
    import pandas as pd

    from syftnode.analysis.table import Names, Table

FORMAT_VERSION = 1
_ROWS = {"mean": "mean", "median": "50%"}  # of `describe`

Impute = str | float | Mapping[str, str | float] | None


class _Versioned(msgspec.Struct):
    version: int = msgspec.field(name="syftnode features")


class _Saved(_Versioned):
    features: FeatureSet
    types: dict[str, str]


class Features:
    """It holds no row: only each column's name, levels, fill, centre and scale."""

    def __init__(self, features: FeatureSet, types: Mapping[str, str]) -> None:
        self._set, self._types = features, dict(types)

    @property
    def names(self) -> list[str]:
        """One for each of the model's inputs, such as "age" and "grade=II"."""
        return self._set.names

    @property
    def width(self) -> int:
        """How many inputs the model needs."""
        return len(self.names)

    def transform(
        self, frame: "pd.DataFrame", *, site: str | None = None, dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        """Local rows with the dataset's columns, prepared as the sites prepare theirs."""
        import pandas as pd

        from syftnode.analysis.local_rows import local_frame

        rows = local_frame(
            pd.DataFrame([frame] if isinstance(frame, pd.Series) else frame),
            self._types,
            site,
            [each.value for each in self._set.features],
        )
        matrix = self._set.matrix(rows, np.float64)
        sources = [each for each in self._set.features for _ in each.names]
        for feature in (sources[at] for at in np.flatnonzero(np.isnan(matrix).any(0))):
            if isinstance(feature, OneHot) and (feature.grouping.codes(rows) == -2).any():
                known = listed(map(repr, feature.levels))
                raise AnalysisError(f"{feature.name!r} has a level that no site has; make it one of {known}")
            raise AnalysisError(f"{feature.name!r} has gaps, which these features do not fill; drop or fill those rows")
        return torch.from_numpy(matrix).to(dtype)

    def to_json(self) -> str:
        """Text that can be stored beside a model's state dict."""
        return msgspec.json.encode(_Saved(FORMAT_VERSION, self._set, self._types)).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "Features":
        """The inverse of `to_json`."""
        try:
            if (is_later := msgspec.json.decode(text, type=_Versioned).version > FORMAT_VERSION) is False:
                saved = msgspec.json.decode(text, type=_Saved)
                is_whole = set(s.columns_in(saved.features)) <= saved.types.keys()
        except (msgspec.DecodeError, SyftError, RecursionError, UnicodeError):
            is_later = is_whole = False
        if is_later:
            raise VersionError("these features were saved by a later release of syftnode; upgrade to load them")
        if not is_whole:
            raise AnalysisError("that is not what Features.save() or to_json() wrote, or it has been changed since")
        return cls(saved.features, saved.types)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON."""
        Path(path).write_text(self.to_json(), "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Features":
        """It needs no node."""
        return cls.from_json(Path(path).read_text("utf-8-sig", "replace"))

    def __repr__(self) -> str:
        return f"Features({listed(self.names)})"


def listed_levels(table: "Table", value: Expr) -> tuple[Level, ...]:
    return tuple(each for each in table._schemas.levels(value) if each != OTHER)


def _rules(impute: Impute, names: list[str]) -> dict[str, Any]:
    if not hasattr(impute, "items"):
        rules = dict.fromkeys(names, impute)
    else:
        given = {fold(str(name)): each for name, each in impute.items()}  # type: ignore[union-attr]
        if unknown := given.keys() - set(map(fold, names)):
            raise AnalysisError(f"impute has {listed(unknown)}, which is not among the columns")
        rules = {name: given.get(fold(name)) for name in names}
    for each in rules.values():
        if not (each is None or each in _ROWS or (isinstance(each, numbers.Real) and math.isfinite(each))):
            raise AnalysisError('impute is "mean", "median" or a number, or a dict of those by column')
    return rules


def _one_hot(table: "Table", name: str, value: Expr, fills: bool, drop_first: bool) -> OneHot:
    if not listed_levels(table, value):
        raise AnalysisError(f"no label of {name!r} is common enough to be listed; group them with recode()")
    has_gaps = any(may_have_gaps(each.schema.fields, (), value) for each in table._sites)
    return OneHot(name, value, table._schemas.levels(value), fills and has_gaps, int(drop_first))


def _number(name: str, value: Expr, rule: Any, standardise: bool, summary: Any) -> Number:
    def statistic(row: str) -> float:
        if not math.isfinite(found := float(summary[name].get(row, math.nan))):
            what = "median" if row == "50%" else row
            raise AnalysisError(f"the sites give no {what} of {name!r} for these rows; leave it out, or give a number")
        return found

    fill = statistic(_ROWS[rule]) if rule in _ROWS else None if rule is None else float(rule)
    if not standardise:
        return Number(name, value, fill)
    centre, deviation = statistic("mean"), statistic("std")
    return Number(name, value, fill, centre, deviation if deviation > 1e-12 * abs(centre) else 1.0)


def feature_set(
    table: "Table",
    columns: "Names",
    impute: Impute = None,
    standardise: bool = False,
    drop_first: bool = False,
    noise: Mapping[str, Any] | None = None,
) -> FeatureSet:
    """`noise` has the keywords of a noised `describe`."""
    from syftnode.analysis.table import as_names

    values = {name: table._parse(name) for name in as_names(columns)}
    if not values:
        raise AnalysisError("name at least one column to be a feature")
    rules, types = _rules(impute, list(values)), {name: table._type(each) for name, each in values.items()}
    for name, value in values.items():
        table._schemas.check_labels(value, table._accepted)
        if types[name] == "date":
            raise AnalysisError(f"{name!r} is a date; make a number of it with assign(), as the days since another")
    measured = [name for name in values if types[name] != "category" and (standardise or rules[name] in _ROWS)]
    if noise and (len(measured) > s.MAX_COLUMNS or "median" in rules.values()):
        raise AnalysisError(f"with epsilon, features take the mean of at most {s.MAX_COLUMNS} columns, and no median")
    summary: dict[str, Any] = {}
    for start in range(0, len(measured), s.MAX_COLUMNS):
        summary |= dict(table.describe(measured[start : start + s.MAX_COLUMNS], **(noise or {})).items())
    return FeatureSet(
        tuple(
            _one_hot(table, name, value, rules[name] is not None, drop_first)
            if types[name] == "category"
            else _number(name, value, rules[name], standardise, summary)
            for name, value in values.items()
        )
    )
