"""A family of metrics, with its own stretch of each pass's vector."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring


class Part(ABC):
    """`add`, `first` and `second` run at a site, and `question` and `read` at the coordinator."""

    length: int
    second_length = 0
    edges: tuple[int, ...] = ()
    """The length of each list of edges in its question."""
    norm = np.inf
    """The largest L2 norm that one person's rows can add, if there is one."""
    share = 1.0
    """Under noise, its claim on the square of a person's norm, against the other parts'."""

    def __init__(self, measuring: "Measuring") -> None:
        self.measuring = measuring

    @property
    def unit(self) -> str:
        """What is counted, in the plural."""
        return "people" if self.measuring.noised else "pixels or tokens" if self.measuring.dense else "rows"

    @cached_property
    def sums(self) -> np.ndarray:
        return np.zeros(self.length)

    @abstractmethod
    def leaves(self) -> list[str]: ...

    @abstractmethod
    def add(self, batch: Batch) -> None: ...

    def first(self) -> np.ndarray:
        return self.sums

    def question(self, first: np.ndarray) -> list[np.ndarray]:
        return []

    def second(self, edges: list[np.ndarray]) -> np.ndarray:
        return np.zeros(0)

    @abstractmethod
    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None: ...

    def count(self, cells: np.ndarray | int, weights: np.ndarray) -> None:
        """Adds each weight to its cell of `sums`."""
        cells, weights = np.broadcast_arrays(cells, weights)
        self.sums += np.bincount(cells.ravel(), weights.ravel(), self.length)
