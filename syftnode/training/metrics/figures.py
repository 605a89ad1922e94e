"""The figures that a coordinator makes of the sums."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from syftnode.training.evaluation import Metrics

if TYPE_CHECKING:
    import pandas

_DEVIATIONS = 3  # A noised count that is fewer deviations than this above zero may be nobody.


@dataclass(frozen=True, eq=False)
class Figures(Metrics):
    """Under noise, `rows` is about the number of people, and the loss is NaN."""

    _: KW_ONLY
    metrics: "dict[str, float | pandas.DataFrame]" = field(default_factory=dict)
    """Each metric that was asked for. It is NaN where it is undefined."""
    by_class: "pandas.DataFrame | None" = None
    """A row for each class, label or target."""
    curves: "dict[str, pandas.DataFrame]" = field(default_factory=dict)
    """The points of "roc" and of "precision_recall", with a column that names their class."""


@dataclass
class Report:
    """The figures while the parts fill them in."""

    classes: list[Any]
    """The name of each class, label or target."""
    columns: list[Any]
    """Those of them that have figures of their own."""
    noise: float = 0.0
    """The deviation of each value of the part that is being read."""
    basics: dict[str, Any] = field(default_factory=dict)
    """The fields of `Metrics`."""
    metrics: dict[str, Any] = field(default_factory=dict)
    by_class: dict[str, np.ndarray] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)

    def enough(self, count: Any, cells: int = 1) -> Any:
        """Whether a sum of so many cells stands out from their noise."""
        return count > _DEVIATIONS * self.noise * math.sqrt(cells)

    def share(self, part: Any, whole: Any, cells: int = 1) -> np.ndarray:
        """From 0 to 1, or NaN if the whole is not `enough`."""
        return np.where(self.enough(whole, cells), np.clip(np.divide(part, whole), 0, 1), np.nan)

    def put(self, name: str, each: np.ndarray, start: int = 0) -> None:
        """A figure for each column, and as the metric the mean of those from `start` on that are defined."""
        defined = each[start:][~np.isnan(each[start:])]
        self.by_class[name], self.metrics[name] = each, float(defined.mean()) if len(defined) else math.nan


def table(data: Any, **labels: Any) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(data, **labels)
