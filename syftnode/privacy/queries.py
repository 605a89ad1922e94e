"""A count, a mean and a histogram, each at a cost of `epsilon` and no delta.

Each is worked out in exact integers, and OpenDP adds discrete Laplace noise, so rounding gives nothing away. Making a
query checks its arguments, before anything is charged. Running it never fails on account of a column's values or
length.
"""

import importlib.util
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import torch

from syftnode.privacy.accounting import MAX_EPSILON, MIN_EPSILON, dp_library
from syftnode.protocol.checks import check_number, check_whole, is_number, read_message
from syftnode.protocol.errors import TrainingError

MAX_BINS = 10_000
_GRID = 1 << 20
"""A mean rounds each value to one of this many steps on either side of the middle of its bounds."""


def _noised(totals: list[int], sensitivity: int, epsilon: float) -> list[int]:
    """`sensitivity` is the most that one row changes the totals, added up."""
    dp_library("opendp.mod").enable_features("contrib")
    domains = dp_library("opendp.domains")
    space = domains.vector_domain(domains.atom_domain(T="i64")), dp_library("opendp.metrics").l1_distance(T="i64")
    scale = sensitivity / epsilon
    while (measurement := dp_library("opendp.measurements").make_laplace(*space, scale)).map(sensitivity) > epsilon:
        scale = math.nextafter(scale, math.inf)
    return [int(total) for total in measurement(totals)]


def _values(column: torch.Tensor) -> np.ndarray:
    if column.dim() != 1 or column.is_complex():
        raise TrainingError("a query needs a column with one real number for each row")
    values = column.detach().to("cpu", torch.float64).numpy()
    return values[~np.isnan(values)]


def _check_rising(name: str, edges: Sequence[float], most: int) -> None:
    if not (
        isinstance(edges, tuple | list)
        and 2 <= len(edges) <= most
        and all(is_number(edge) and abs(edge) < 1e300 for edge in edges)
        and all(float(low) < float(high) for low, high in pairwise(edges))
    ):
        count = "two" if most == 2 else f"from 2 to {most}"
        raise TrainingError(f"{name} must be {count} finite numbers that rise, chosen without looking at the data")


class _Query(msgspec.Struct, forbid_unknown_fields=True, tag_field="kind", tag=str.lower):
    """A `column` is a number, or None for the targets."""

    epsilon: float

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, MIN_EPSILON, MAX_EPSILON)


class Count(_Query):
    """The number of rows, never below zero."""

    column: int | None = None

    def run(self, data: torch.Tensor) -> int:
        return max(0, _noised([len(data)], 1, self.epsilon)[0])


class Mean(_Query):
    """A noisy sum over a noisy count. Values beyond the bounds, infinities too, count as the bound; NaN is left out."""

    bounds: tuple[float, ...]
    column: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_rising("bounds", self.bounds, 2)

    def run(self, column: torch.Tensor) -> float:
        low, high = map(float, self.bounds)
        shares = (_values(column).clip(low, high) - low) / (high - low)
        steps = np.rint((2 * shares - 1) * _GRID).astype(np.int64)
        total, count = _noised([int(steps.sum()), len(steps) * _GRID], 2 * _GRID, self.epsilon)
        return min(max(low + (total / max(count, _GRID) + 1) / 2 * (high - low), low), high)


class Histogram(_Query):
    """Counts between edges, never below zero. As in numpy, only the last bin holds its upper edge.

    NaN and values beyond the edges are in no bin.
    """

    edges: Sequence[float]
    column: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_rising("bins", self.edges, MAX_BINS + 1)

    @classmethod
    def even(cls, epsilon: float, bins: int, bounds: tuple[float, float]) -> "Histogram":
        check_whole("bins", bins, 1, MAX_BINS)
        _check_rising("bounds", bounds, 2)
        return cls(epsilon, np.linspace(*bounds, bins + 1).tolist())

    def run(self, column: torch.Tensor) -> list[int]:
        counts, _ = np.histogram(_values(column), np.array(self.edges, np.float64))
        return [max(0, count) for count in _noised(counts.tolist(), 1, self.epsilon)]


Query = Count | Mean | Histogram


def read_query(asked: Any, tensors: Mapping[str, Any]) -> Query:
    """A query as it travels, checked against the shapes and dtypes of a dataset's "data" and "targets"."""
    query: Query = read_message(asked, Query, "the query is malformed; see docs/federated.md")  # type: ignore[arg-type]
    if not isinstance(query, Count):
        tensor = tensors.get("targets" if query.column is None else "data")
        if tensor is None or tensor.dtype.is_complex or len(tensor.shape) != (1 if query.column is None else 2):
            raise TrainingError("a query needs a column with one real number for each row")
        if query.column is not None:
            check_whole("the column's number", query.column, 0, tensor.shape[1] - 1)
    if not importlib.util.find_spec("opendp"):
        dp_library("opendp")  # It raises, and says what to install.
    return query


def answer(query: Query, tensors: Mapping[str, Any]) -> Any:
    if isinstance(query, Count):
        return query.run(tensors["data"])
    return query.run(tensors["targets"] if query.column is None else tensors["data"][:, query.column])
