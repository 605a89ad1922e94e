"""A table's columns as a model's inputs. Sites and the scientist's own DataFrames go through the same code."""

import math
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np

from syftnode.datasets.expressions import Expr
from syftnode.datasets.frames import Frame
from syftnode.protocol.errors import TrainingError
from syftnode.stats.levels import Grouping, Level

MAX_WIDTH = 20_000

Name = Annotated[str, msgspec.Meta(max_length=1000)]
Levels = Annotated[tuple[Level, ...], msgspec.Meta(min_length=1, max_length=2048)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Number(Record, frozen=True, tag="number"):
    """(value - centre) / scale, with `fill` for a value that is missing or infinite."""

    name: Name
    value: Expr
    fill: float | None = None
    centre: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.fill or 0, self.centre, self.scale))) or self.scale <= 0:
            raise TrainingError(f"the feature {self.name[:80]!r} needs a finite fill, centre and scale")

    @property
    def names(self) -> list[str]:
        return [self.name]

    @property
    def fills(self) -> bool:
        return self.fill is not None

    def columns(self, frame: Frame) -> Iterator[np.ndarray]:
        values = frame.numbers(self.value)
        values = np.where(np.isfinite(values), values, np.nan if self.fill is None else self.fill)
        yield (values - self.centre) / self.scale


class OneHot(Record, frozen=True, tag="one-hot"):
    """A column of 0 and 1 for each level from `start`. With `fills`, one more marks the gaps, which are else NaN."""

    name: Name
    value: Expr
    levels: Levels
    fills: bool = False
    start: Annotated[int, msgspec.Meta(ge=0, le=1)] = 0

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.value, self.levels)

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={each}" for each in (*self.grouping.labels[self.start :], *["(missing)"] * self.fills)]

    def columns(self, frame: Frame) -> Iterator[np.ndarray]:
        codes = self.grouping.codes(frame)
        unknown = codes < (-1 if self.fills else 0)
        for code in (*range(self.start, len(self.levels)), *[-1] * self.fills):
            yield np.where(unknown, np.nan, codes == code)


class FeatureSet(Record, frozen=True, tag="features"):
    features: Annotated[tuple[Number | OneHot, ...], msgspec.Meta(min_length=1, max_length=MAX_WIDTH)]

    def __post_init__(self) -> None:
        if not 0 < len(self.names) <= MAX_WIDTH:
            raise TrainingError(f"features may be from 1 to {MAX_WIDTH:,} columns wide; group levels with recode()")

    @property
    def names(self) -> list[str]:
        return [name for each in self.features for name in each.names]

    def matrix(self, frame: Frame, dtype: type) -> np.ndarray:
        matrix: np.ndarray = np.empty((frame.rows.size, len(self.names)), dtype)
        with np.errstate(all="ignore"):
            for at, column in enumerate(column for each in self.features for column in each.columns(frame)):
                matrix[:, at] = column
        return matrix
